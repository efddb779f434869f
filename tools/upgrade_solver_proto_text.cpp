#include "caffe/program/upgrade_program.hpp"
#include "caffe/util/upgrade_proto.hpp"

int main(int argc, char** argv) {
  using namespace caffe;
  return RunUpgradeProgram<SolverParameter>(argc, argv,
                                            "Usage: upgrade_solver_proto_text IN OUT\n"
                                            "Rewrites a solver's prototxt in the current form.",
                                            "a solver's prototxt", ReadProtoFromTextFileOrDie,
                                            UpgradeSolverAsNeeded, WriteProtoToTextFile);
}

#include "caffe/program/upgrade_program.hpp"
#include "caffe/util/upgrade_proto.hpp"

int main(int argc, char** argv) {
  using namespace caffe;
  return RunUpgradeProgram<NetParameter>(
      argc, argv,
      "Usage: upgrade_net_proto_text IN OUT\n"
      "Rewrites a net's prototxt in the current form.",
      "a net's prototxt", ReadProtoFromTextFileOrDie,
      [](const string& file, NetParameter* net) { return UpgradeNetAsNeeded(file, net); },
      WriteProtoToTextFile);
}

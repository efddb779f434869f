#include "caffe/program/upgrade_program.hpp"
#include "caffe/util/upgrade_proto.hpp"

int main(int argc, char** argv) {
  using namespace caffe;
  return RunUpgradeProgram<NetParameter>(
      argc, argv,
      "Usage: upgrade_net_proto_binary IN OUT\n"
      "Rewrites a .caffemodel in the current form.",
      "a .caffemodel", ReadProtoFromBinaryFileOrDie,
      [](const string& file, NetParameter* net) { return UpgradeNetAsNeeded(file, net); },
      WriteProtoToBinaryFile);
}

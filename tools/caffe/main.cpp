#include "caffe/base/suggest.hpp"
#include "caffe/util/program.hpp"
#include "commands.hpp"

namespace caffe::cli {

constexpr const char* kCaffeUsage = R"(Usage: caffe COMMAND [FLAGS]

  train          --solver FILE [--weights FILES | --snapshot FILE] [--resume]
  test           --model FILE --weights FILE [--iterations N]
  time           --model FILE [--phase TRAIN|TEST] [--iterations N]
  preview        --model FILE [--phase TRAIN|TEST] [--count N] [--output FILE]
  explain        --model FILE [--phase TRAIN|TEST]
  verify         --model FILE [--weights FILE] [--against WORDS]
  doctor
  device_query   --gpu IDS)";

void DeviceQueryCommand() {
  if (FLAGS_gpu.empty()) FLAGS_gpu = "all";
  LOG(INFO) << "Querying GPUs " << FLAGS_gpu;
  for (const int id : GpusFromFlag()) {
    Caffe::SetDevice(id);
    Caffe::DeviceQuery();
  }
}

static int RunCaffeCommand(const vector<string>& words) {
  const map<string, void (*)()> commands = {
      {"train", TrainCommand},     {"test", TestCommand},
      {"time", TimeCommand},       {"preview", PreviewCommand},
      {"explain", ExplainCommand}, {"verify", VerifyCommand},
      {"doctor", DoctorCommand},   {"device_query", DeviceQueryCommand}};
  if (words.empty()) throw UsageError("a command is missing");
  if (words.size() > 1) {
    throw UsageError("give one command; \"", words[1], "\" follows \"", words[0], '"');
  }
  const auto command = commands.find(words[0]);
  if (command == commands.end()) {
    vector<string> names;
    names.reserve(commands.size());
    for (const auto& entry : commands) names.push_back(entry.first);
    throw UsageError("there is no command \"", words[0], '"', core::Suggestion(words[0], names));
  }
  UseKernelFlags();
  command->second();
  return 0;
}

}  // namespace caffe::cli

int main(int argc, char** argv) {
  return caffe::RunProgram(argc, argv, caffe::cli::kCaffeUsage, caffe::cli::RunCaffeCommand);
}

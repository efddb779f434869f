#include "caffe/net/executor.hpp"
#include "caffe/program/program.hpp"
#include "caffe/train/report/scores.hpp"
#include "commands.hpp"

namespace caffe::cli {

void TestCommand() {
  if (FLAGS_weights.empty()) throw UsageError("--weights is missing: name the weights to score");
  const auto net = LoadModel(TEST);
  const vector<core::NetOutput> outputs =
      core::PrepareScores(net->executor(), core::OutputsOf(*net));
  core::MeanScores scores(core::ModeDevice(), outputs, core::LossesOf(*net));

  LOG(INFO) << "Running for " << FLAGS_iterations << " iterations.";
  for (int batch = 0; batch < FLAGS_iterations; ++batch) {
    net->Run({.lean = true, .key = Caffe::random_key()});
    scores.Add();
    net->executor().CheckLabels(/*wait=*/true);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].detections) continue;
      for (const float value : net->output_blobs()[i]->host_data()) {
        LOG(INFO) << "Batch " << batch << ", " << outputs[i].name << " = " << value;
      }
    }
  }
  LOG(INFO) << "Loss: " << scores.Loss();
  scores.LogClasses(/*each=*/true);
  for (const string& line : scores.Lines()) LOG(INFO) << line;
}

}  // namespace caffe::cli

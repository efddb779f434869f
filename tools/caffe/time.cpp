// `caffe time`. The totals come from passes that run as they do in training. The lines for layers
// and steps come from further passes, in which each step is timed by itself.
#include <sys/resource.h>

#include <array>
#include <iomanip>
#include <numeric>

#include "caffe/diagnosis/explain.hpp"
#include "caffe/diagnosis/fixed_batch.hpp"
#include "commands.hpp"

namespace caffe::cli {

/// The first pass plans and tunes, and the second is captured as a CUDA graph.
constexpr int kWarmUpPasses = 3;
constexpr int kMostProfiledPasses = 50;

/// The milliseconds of each of --iterations passes. No wait comes between them.
static vector<double> TimePasses(Net<float>& net, bool backward) {
  for (int i = 0; i < kWarmUpPasses; ++i) core::RunLeanPass(net, backward);
  vector<Timer> timers(FLAGS_iterations);
  for (Timer& timer : timers) {
    timer.Start();
    core::RunLeanPass(net, backward);
    timer.Stop();
  }
  vector<double> times;
  times.reserve(timers.size());
  for (Timer& timer : timers) times.push_back(timer.MilliSeconds());
  return times;
}

static void LogLayerTimes(const Net<float>& net, const vector<core::StepProfile>& steps) {
  vector<std::array<double, 2>> times(net.layers().size());
  for (const core::StepProfile& step : steps) {
    times.at(step.layer)[step.backward ? 1 : 0] += step.total_ms / step.runs;
  }
  LOG(INFO) << "Average time per layer: ";
  for (size_t i = 0; i < times.size(); ++i) {
    LOG(INFO) << std::setw(10) << net.layer_names()[i] << "\tforward: " << times[i][0] << " ms.";
    if (FLAGS_inference) continue;
    LOG(INFO) << std::setw(10) << net.layer_names()[i] << "\tbackward: " << times[i][1] << " ms.";
  }
}

static void LogTotals(const vector<core::StepProfile>& steps) {
  core::Cost total;
  double product_bytes = 0;
  for (const core::StepProfile& step : steps) {
    total.operations += step.cost.operations;
    total.bytes += step.cost.bytes;
    if (step.cost.operations > 0) product_bytes += step.cost.bytes;
  }
  LOG(INFO) << "A pass has " << total.operations / 1e9 << " GFLOP and " << total.bytes / 1e6
            << " MB of operands, " << product_bytes / 1e6
            << " MB of them in convolutions and inner products.";
}

static void LogPeakMemory() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  LOG(INFO) << "Peak host memory: " << usage.ru_maxrss / 1024 << " MiB";
  // Passes free nothing, so what is in use after them is their peak.
  if (Caffe::mode() == Caffe::GPU) {
    LOG(INFO) << "GPU memory in use: " << (core::GpuBytesInUse() >> 20) << " MiB";
  }
}

void TimeCommand() {
  const auto net = LoadModel(PhaseFromFlags().value_or(TRAIN));
  const bool backward = !FLAGS_inference;
  vector<double> forward_times;
  if (backward) {
    LOG(INFO) << "Performing Forward";
    float loss = 0;
    net->Forward(&loss);
    LOG(INFO) << "Initial loss: " << loss;
    forward_times = TimePasses(*net, /*backward=*/false);
    LOG(INFO) << "Performing Backward";
  } else {
    // Processors draw less power for zeros, and so run them faster than real data.
    for (Blob<float>* input : net->input_blobs()) core::FillWithNoise(*input);
  }
  core::RunLeanPass(*net, backward);

  LOG(INFO) << "*** Benchmark begins ***";
  LOG(INFO) << "Testing for " << FLAGS_iterations << " iterations.";
  const vector<double> times = TimePasses(*net, backward);
  for (size_t i = 0; i < times.size(); ++i) {
    LOG(INFO) << "Iteration: " << i + 1 << (backward ? " forward-backward" : " forward")
              << " time: " << times[i] << " ms.";
  }
  const vector<core::StepProfile> steps =
      core::ProfileSteps(*net, backward, std::min(FLAGS_iterations, kMostProfiledPasses));
  LogLayerTimes(*net, steps);

  const double total = std::reduce(times.begin(), times.end());
  const double forward = backward ? std::reduce(forward_times.begin(), forward_times.end()) : total;
  LOG(INFO) << "Average Forward pass: " << forward / FLAGS_iterations << " ms.";
  if (backward) {
    LOG(INFO) << "Average Backward pass: " << std::max(total - forward, 0.0) / FLAGS_iterations
              << " ms.";
    LOG(INFO) << "Average Forward-Backward: " << total / FLAGS_iterations << " ms.";
  }
  LOG(INFO) << "Total Time: " << total << " ms.";
  LOG(INFO) << "*** Benchmark ends ***";
  LOG(INFO) << "The plan's " << steps.size() << " steps, each timed by itself:";
  for (const string& line : core::TimeTable(*net, steps)) LOG(INFO) << line;
  LogTotals(steps);
  LogPeakMemory();
  TracePass(*net, [&] { core::RunLeanPass(*net, backward); });
}

}  // namespace caffe::cli

// `caffe time`. The totals come from passes that run as they do in training. The lines for layers
// and steps come from further passes, in which each step is timed by itself.
#include <array>
#include <iomanip>
#include <numeric>

#include "caffe/plan/executor.hpp"
#include "commands.hpp"

DEFINE_string(phase, "TRAIN", "time: the phase of the net's state, TRAIN or TEST.");

namespace caffe::cli {

/// The first pass plans and tunes, and the second is captured as a CUDA graph.
constexpr int kWarmUpPasses = 3;

static Phase PhaseFromFlag() {
  Phase phase = TRAIN;
  if (FLAGS_phase.empty() || Phase_Parse(FLAGS_phase, &phase)) return phase;
  throw Error("--phase is \"", FLAGS_phase, "\"; use TRAIN or TEST");
}

static void RunTimedPass(Net<float>& net, bool backward) {
  net.ClearParamDiffs();
  net.Run({.lean = true, .backward = backward, .key = Caffe::random_key()});
}

/// The milliseconds of each of --iterations passes. No wait comes between them.
static vector<double> TimePasses(Net<float>& net, bool backward) {
  for (int i = 0; i < kWarmUpPasses; ++i) RunTimedPass(net, backward);
  vector<Timer> timers(FLAGS_iterations);
  for (Timer& timer : timers) {
    timer.Start();
    RunTimedPass(net, backward);
    timer.Stop();
  }
  vector<double> times;
  times.reserve(timers.size());
  for (Timer& timer : timers) times.push_back(timer.MilliSeconds());
  return times;
}

static vector<core::StepProfile> ProfileSteps(Net<float>& net) {
  core::Profile profile;
  net.executor().set_profile(&profile);
  for (int i = 0; i < FLAGS_iterations; ++i) RunTimedPass(net, /*backward=*/true);
  net.executor().set_profile(nullptr);
  return profile.steps();
}

static void LogLayerTimes(const Net<float>& net, const vector<core::StepProfile>& steps) {
  vector<std::array<double, 2>> times(net.layers().size());
  for (const core::StepProfile& step : steps) {
    times.at(step.layer)[step.backward ? 1 : 0] += step.total_ms / FLAGS_iterations;
  }
  LOG(INFO) << "Average time per layer: ";
  for (size_t i = 0; i < times.size(); ++i) {
    LOG(INFO) << std::setw(10) << net.layer_names()[i] << "\tforward: " << times[i][0] << " ms.";
    LOG(INFO) << std::setw(10) << net.layer_names()[i] << "\tbackward: " << times[i][1] << " ms.";
  }
}

static void LogStepTable(const Net<float>& net, const vector<core::StepProfile>& steps) {
  int layer_width = 0;
  int name_width = 0;
  for (const core::StepProfile& step : steps) {
    layer_width = std::max<int>(layer_width, std::ssize(net.layer_names().at(step.layer)));
    name_width = std::max<int>(name_width, std::ssize(step.name));
  }
  const auto row = [&](const char* pass, const string& layer, const string& name, const auto& ms,
                       const auto& speed, const string& detail) {
    LOG(INFO) << Text(std::left, std::setw(5), pass, std::setw(std::max(layer_width, 5) + 2), layer,
                      std::setw(std::max(name_width, 4)), name, std::right, std::fixed,
                      std::setprecision(4), std::setw(11), ms, std::setprecision(1), std::setw(9),
                      speed, "  ", detail);
  };
  LOG(INFO) << "The plan's " << steps.size() << " steps, each timed by itself:";
  row("pass", "layer", "step", "ms", "GB/s", "detail");
  for (const core::StepProfile& step : steps) {
    const double ms = step.total_ms / step.runs;
    row(step.backward ? "bwd" : "fwd", net.layer_names()[step.layer], step.name, ms,
        ms > 0 ? step.bytes / ms / 1e6 : 0.0, step.detail);
  }
}

void TimeCommand() {
  const auto net = LoadModel(PhaseFromFlag());
  LOG(INFO) << "Performing Forward";
  float loss = 0;
  net->Forward(&loss);
  LOG(INFO) << "Initial loss: " << loss;
  const vector<double> forward_times = TimePasses(*net, /*backward=*/false);
  LOG(INFO) << "Performing Backward";
  RunTimedPass(*net, /*backward=*/true);

  LOG(INFO) << "*** Benchmark begins ***";
  LOG(INFO) << "Testing for " << FLAGS_iterations << " iterations.";
  const vector<double> times = TimePasses(*net, /*backward=*/true);
  for (size_t i = 0; i < times.size(); ++i) {
    LOG(INFO) << "Iteration: " << i + 1 << " forward-backward time: " << times[i] << " ms.";
  }
  const vector<core::StepProfile> steps = ProfileSteps(*net);
  net->executor().CheckLabels(/*wait=*/true);
  LogLayerTimes(*net, steps);

  const double forward = std::reduce(forward_times.begin(), forward_times.end());
  const double total = std::reduce(times.begin(), times.end());
  LOG(INFO) << "Average Forward pass: " << forward / FLAGS_iterations << " ms.";
  LOG(INFO) << "Average Backward pass: " << std::max(total - forward, 0.0) / FLAGS_iterations
            << " ms.";
  LOG(INFO) << "Average Forward-Backward: " << total / FLAGS_iterations << " ms.";
  LOG(INFO) << "Total Time: " << total << " ms.";
  LOG(INFO) << "*** Benchmark ends ***";
  LogStepTable(*net, steps);
}

}  // namespace caffe::cli

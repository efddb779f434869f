// `caffe time`. The totals come from passes that run as they do in training. The lines for layers
// and steps come from further passes, in which each step is timed by itself.
#include <sys/resource.h>

#include <array>
#include <iomanip>
#include <numeric>

#include "caffe/plan/executor.hpp"
#include "commands.hpp"
#include "trace.hpp"

DEFINE_string(phase, "TRAIN", "time: the phase of the net's state, TRAIN or TEST.");
DEFINE_bool(inference, false, "time: only forward passes of the TEST net, on a resident input.");

namespace caffe::cli {

/// The first pass plans and tunes, and the second is captured as a CUDA graph.
constexpr int kWarmUpPasses = 3;
constexpr int kMostProfiledPasses = 50;

static Phase PhaseFromFlag() {
  Phase phase = TRAIN;
  if (!FLAGS_phase.empty() && !Phase_Parse(FLAGS_phase, &phase)) {
    throw Error("--phase is \"", FLAGS_phase, "\"; use TRAIN or TEST");
  }
  if (FLAGS_inference && phase != TEST && FlagIsGiven("phase")) {
    throw Error("--inference runs the TEST phase, but --phase is \"", FLAGS_phase, "\"");
  }
  return FLAGS_inference ? TEST : phase;
}

/// Processors draw less power for zeros, and so run them faster than real data.
static void FillInputsWithNoise(const Net<float>& net) {
  FillerParameter noise;
  noise.set_min(0);
  noise.set_max(1);  // Below 1, so that an input of labels or indices is valid.
  for (Blob<float>* input : net.input_blobs()) FillBlob(FillerKind::kUniform, noise, input);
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

static vector<core::StepProfile> ProfileSteps(Net<float>& net, bool backward) {
  core::Profile profile;
  net.executor().set_profile(&profile);
  for (int i = 0; i < std::min(FLAGS_iterations, kMostProfiledPasses); ++i) {
    RunTimedPass(net, backward);
  }
  net.executor().set_profile(nullptr);
  net.executor().CheckLabels(/*wait=*/true);
  return profile.steps();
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

static void LogStepTable(const Net<float>& net, const vector<core::StepProfile>& steps) {
  int layer_width = 0;
  int name_width = 0;
  for (const core::StepProfile& step : steps) {
    layer_width = std::max<int>(layer_width, std::ssize(net.layer_names().at(step.layer)));
    name_width = std::max<int>(name_width, std::ssize(step.name));
  }
  const auto row = [&](const char* pass, const string& layer, const string& name, const auto& ms,
                       const auto& megabytes, const auto& gigaflops, const auto& bandwidth,
                       const auto& speed, const string& detail) {
    using std::setprecision, std::setw;
    LOG(INFO) << Text(std::left, setw(5), pass, setw(std::max(layer_width, 5) + 2), layer,
                      setw(std::max(name_width, 4)), name, std::right, std::fixed, setprecision(4),
                      setw(11), ms, setprecision(3), setw(11), megabytes, setprecision(4), setw(11),
                      gigaflops, setprecision(1), setw(9), bandwidth, setprecision(3), setw(9),
                      speed, "  ", detail);
  };
  LOG(INFO) << "The plan's " << steps.size() << " steps, each timed by itself:";
  row("pass", "layer", "step", "ms", "MB", "GFLOP", "GB/s", "TFLOP/s", "detail");
  for (const core::StepProfile& step : steps) {
    const double ms = step.total_ms / step.runs;
    const double megabytes = step.cost.bytes / 1e6;
    const double gigaflops = step.cost.operations / 1e9;
    row(step.backward ? "bwd" : "fwd", net.layer_names()[step.layer], step.name, ms, megabytes,
        gigaflops, ms > 0 ? megabytes / ms : 0.0, ms > 0 ? gigaflops / ms : 0.0, step.detail);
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
  const auto net = LoadModel(PhaseFromFlag());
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
    FillInputsWithNoise(*net);
  }
  RunTimedPass(*net, backward);

  LOG(INFO) << "*** Benchmark begins ***";
  LOG(INFO) << "Testing for " << FLAGS_iterations << " iterations.";
  const vector<double> times = TimePasses(*net, backward);
  for (size_t i = 0; i < times.size(); ++i) {
    LOG(INFO) << "Iteration: " << i + 1 << (backward ? " forward-backward" : " forward")
              << " time: " << times[i] << " ms.";
  }
  const vector<core::StepProfile> steps = ProfileSteps(*net, backward);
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
  LogStepTable(*net, steps);
  LogTotals(steps);
  LogPeakMemory();
  TracePass([&] { RunTimedPass(*net, backward); });
}

}  // namespace caffe::cli

#include "progress_bar.hpp"

#include <iomanip>

#include "caffe/base/environment.hpp"
#include "caffe/diagnosis/text_table.hpp"

DEFINE_string(progress, "",
              "What stderr shows: bar, log, or by default auto, which is the bar on a terminal. "
              "Overrides CAFFE_PROGRESS.");

namespace caffe::cli {
namespace {

double InSeconds(std::chrono::duration<double> span) { return span.count(); }

bool ChoiceIsBar(const string& choice) {
  if (choice == "auto") return Console::SuitsStderr();
  if (choice != "bar" && choice != "log") throw Error("\"", choice, "\" is not auto, bar or log");
  if (choice == "bar" && FLAGS_logtostderr) {
    throw Error("with a bar the log goes to files, which logtostderr forbids; drop one of them");
  }
  return choice == "bar";
}

bool WantsProgressBar() {
  if (FLAGS_progress.empty()) {
    return core::FromEnvironment("CAFFE_PROGRESS", ChoiceIsBar("auto"), ChoiceIsBar);
  }
  try {
    return ChoiceIsBar(FLAGS_progress);
  } catch (const Error& error) {
    throw Error("--progress: ", error.what());
  }
}

/// The usual values all come out equally wide.
string ScoreText(double value) {
  const double size = std::abs(value);
  if (size >= 1e6 || (size > 0 && size < 1e-3)) {
    return Text(std::scientific, std::setprecision(2), value);
  }
  return core::Fixed(value, size < 10 ? 4 : size < 1000 ? 2 : 0);
}

string OutputText(const core::Score& output) {
  constexpr size_t kMostValues = 4;
  string text = output.name;
  for (size_t i = 0; i < std::min(output.values.size(), kMostValues); ++i) {
    text += ' ' + ScoreText(output.values[i]);
  }
  return output.values.size() > kMostValues ? text + " ..." : text;
}

}  // namespace

std::unique_ptr<Console> OpenTrainingConsole() {
  if (!WantsProgressBar()) return nullptr;
  // Where a run computes, what it reads and writes, and what `debug_info` has asked for.
  return std::make_unique<Console>(vector<string>{
      "Use CPU.", "Using GPUs ", "GPU ", "Precision: ", "Finetuning from ", "Resuming from",
      "There is no snapshot", "Snapshotting to ", "Moved ", "    [Forward]", "    [Backward]"});
}

ProgressBar::ProgressBar(Console& console) : console_(console) {
  console.NameLogFile();
  console.Show([this](int columns) { return Line(columns); });
}

void ProgressBar::Measure(const Solver<float>& solver) {
  constexpr int kImageAxes = 4;
  const auto& blobs = solver.net()->blobs();
  const std::lock_guard lock(mutex_);
  if (!blobs.empty() && blobs[0]->num_axes() >= kImageAxes) {
    state_.images =
        int64_t{blobs[0]->shape(0)} * solver.param().iter_size() * Caffe::solver_count();
  }
  state_.test_interval = solver.param().test_interval();
}

void ProgressBar::OnStart(int iteration, int end) {
  const std::lock_guard lock(mutex_);
  state_.started = true;
  state_.first = state_.done = iteration;
  state_.end = end;
  state_.start = state_.mark = Clock::now();
}

void ProgressBar::OnStep(int finished, double loss) {
  constexpr int kWarmUp = 2;  // The first step compiles and tunes, and the second is captured.
  constexpr double kMemorySeconds = 10;
  constexpr int kSmoothedLosses = 20;
  const std::lock_guard lock(mutex_);
  State& s = state_;
  if (finished <= s.done) return;
  const Clock::time_point now = Clock::now();
  const double seconds = InSeconds(now - std::exchange(s.mark, now));
  if (s.done - s.first >= kWarmUp) {
    const double steps = finished - s.done;
    const double kept = kMemorySeconds / (kMemorySeconds + seconds);
    s.recent = {s.recent.steps * kept + steps, s.recent.seconds * kept + seconds};
    s.overall = {s.overall.steps + steps, s.overall.seconds + seconds};
  }
  s.done = finished;
  s.losses = std::min(s.losses + 1, kSmoothedLosses);
  s.loss += (loss - s.loss) / s.losses;
}

void ProgressBar::OnTestBatch(int batch, int batches) {
  const std::lock_guard lock(mutex_);
  state_.batch = batch;
  state_.batches = batches;
}

void ProgressBar::OnTested(int iteration, int net, const vector<core::Score>& outputs) {
  {
    const std::lock_guard lock(mutex_);
    const Clock::time_point now = Clock::now();
    const double seconds = InSeconds(now - std::exchange(state_.mark, now));
    state_.test_seconds += seconds - std::exchange(seconds_by_test_net_[net], seconds);
    state_.batches = 0;
  }
  const State s = state();
  console_.Print(Text("Test", net > 0 ? Text(" of net #", net) : "", " at ",
                      std::setw(core::Grouped(s.end).size()), core::Grouped(iteration), ": ",
                      core::Joined(outputs, ", ", OutputText),
                      s.losses > 0 ? Text("; training loss ", ScoreText(s.loss)) : ""));
}

void ProgressBar::Finish() {
  console_.Hide();
  const State s = state();
  string line = s.done < s.end ? Text("Stopped at iteration ", core::Grouped(s.done), " of ",
                                      core::Grouped(s.end))
                               : Text("Done at iteration ", core::Grouped(s.done));
  line += " after " + ClockText(InSeconds(Clock::now() - s.start));
  if (s.overall.seconds > 0) line += ", " + Speed(s, s.overall);
  if (s.losses > 0) line += ", loss " + ScoreText(s.loss);
  console_.Print(line, Console::Tone::kStrong);
}

ProgressBar::State ProgressBar::state() const {
  const std::lock_guard lock(mutex_);
  return state_;
}

string ProgressBar::Speed(const State& state, const Pace& pace) {
  const double rate =
      pace.steps / pace.seconds * static_cast<double>(std::max<int64_t>(state.images, 1));
  return Text(rate < 100 ? core::Fixed(rate, rate < 10 ? 2 : 1) : core::Grouped(std::llround(rate)),
              state.images > 0 ? " images/s" : " iter/s");
}

double ProgressBar::SecondsLeft(const State& state) {
  const double step = state.recent.seconds / state.recent.steps;
  const int every = state.test_interval;
  const bool testing = state.batches > 0;
  const int tests = (every > 0 ? state.end / every - state.done / every : 0) + (testing ? 1 : 0);
  const double spent =
      std::min(InSeconds(Clock::now() - state.mark), testing ? state.test_seconds : step);
  return (state.end - state.done) * step + tests * state.test_seconds - spent;
}

string ProgressBar::Line(int columns) const {
  const State s = state();
  if (!s.started) return string("Setting up ...").substr(0, columns);
  const bool timed = s.recent.seconds > 0;
  const string activity = s.batches > 0 ? Text("testing ", s.batch, '/', s.batches)
                          : timed       ? Speed(s, s.recent)
                                        : "starting";
  constexpr int kActivityColumns = 15;
  return ProgressLine(
      console_, s.done, s.end,
      {Text(std::setw(kActivityColumns), activity), s.losses > 0 ? "loss " + ScoreText(s.loss) : "",
       timed ? ClockText(SecondsLeft(s)) + " left" : ""},
      columns);
}

}  // namespace caffe::cli

#pragma once

#include <chrono>
#include <map>
#include <mutex>

#include "caffe/program/progress.hpp"
#include "caffe/solver.hpp"
#include "caffe/train/report/watcher.hpp"

namespace caffe::cli {

/// The console for `caffe train`, or null if --progress, CAFFE_PROGRESS or else the terminal calls
/// for the log in place of a bar.
std::unique_ptr<Console> OpenTrainingConsole();

/// Shows how far a solver has come on a console's status line, and its tests' results above that.
/// A step only notes its time and loss; the console's thread does the rest.
class ProgressBar : public core::Watcher {
 public:
  /// Starts to draw. `console` must outlive it.
  explicit ProgressBar(Console& console);
  ~ProgressBar() override { console_.Hide(); }

  /// Takes the sizes of the solver's batches, and its interval between tests.
  void Measure(const Solver<float>& solver);
  /// Replaces the bar by a line on the whole run.
  void Finish();

  void OnStart(int iteration, int end) override;
  void OnStep(int finished, double loss) override;
  void OnTestBatch(int batch, int batches) override;
  void OnTested(int iteration, int net, const vector<core::Score>& outputs) override;

 private:
  using Clock = std::chrono::steady_clock;
  struct Pace {
    double steps = 0, seconds = 0;
  };
  struct State {
    /// The images of one iteration on all ranks, or 0 if the net's first blob holds no images.
    int64_t images = 0;
    int test_interval = 0;
    bool started = false;
    int first = 0, done = 0, end = 0;
    Clock::time_point start;
    /// When the last step or test ended.
    Clock::time_point mark;
    Pace recent, overall;
    double loss = 0;
    int losses = 0;
    /// How far the running test is. `batches` is 0 between tests.
    int batch = 0, batches = 0;
    /// How long the last tests of all test nets took together.
    double test_seconds = 0;
  };

  State state() const;
  static string Speed(const State& state, const Pace& pace);
  static double SecondsLeft(const State& state);
  string Line(int columns) const;

  Console& console_;
  mutable std::mutex mutex_;  // Never held while the terminal is written to.
  State state_;
  std::map<int, double> seconds_by_test_net_;
};

}  // namespace caffe::cli

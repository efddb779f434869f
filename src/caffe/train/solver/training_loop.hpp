#pragma once

#include <atomic>
#include <exception>

#include "caffe/solver.hpp"
#include "caffe/train/report/watcher.hpp"
#include "caffe/train/snapshot/snapshots.hpp"
#include "caffe/train/solver/fault_finder.hpp"
#include "caffe/train/solver/loss_tracker.hpp"
#include "caffe/train/solver/statistics_guard.hpp"
#include "caffe/train/solver/tester.hpp"
#include "caffe/train/update/loss_scaler.hpp"
#include "caffe/train/update/weight_average.hpp"

namespace caffe::core {

/// What a program has attached to a solver in order to steer and watch it. It outlasts Init.
struct LoopControls {
  std::atomic<bool> stop_requested = false;
  bool snapshot_on_stop = false;
  std::function<void()> poll_hook;
  /// During Solver::Fit.
  std::function<bool(int pass)> feed;
  std::vector<std::shared_ptr<Watcher>> watchers;
};

/// Runs a solver's iterations, and decides when to display, test, save and stop.
template <typename Dtype>
class TrainingLoop {
 public:
  /// All four must outlive it.
  TrainingLoop(Solver<Dtype>& solver, LoopControls& controls, Tester<Dtype>& tester,
               Snapshots<Dtype>& snapshots);

  // Each does the work of Solver's method of the same name.
  void Solve();
  void Step(int iterations);
  void TestAll();
  void Test(int net_id);
  void Snapshot();

  /// The random seed, the loss scale and the recent losses.
  void SaveTo(SolverState& state);
  void RestoreFrom(const SolverState& state);

  uint64_t seed() const { return seed_; }
  float loss_scale();
  bool with_ranks() const { return replica_ != nullptr; }
  /// Whether the current iteration is a multiple of `interval`.
  bool Due(int interval) const { return interval > 0 && solver_.iter_ % interval == 0; }

 private:
  using Callback = typename Solver<Dtype>::Callback;

  Net<Dtype>& net() const { return *solver_.net_; }
  bool HasUserCallbacks() const;
  /// `observed` says that the program gets control back before the next pass of that net.
  bool MayBeLean(const Net<Dtype>& net, bool observed) const;
  uint64_t TrainKey(int pass) const;

  /// Calls `work`, and throws what has gone wrong in it once the ranks and the disk are done.
  void RunToEnd(const std::function<void()>& work);
  /// Throws the Error that names the layer at fault. If `together`, all ranks must call it.
  [[noreturn]] void ExplainDivergence(const Divergence& divergence, bool together);

  void BeginSteps(int iterations);
  void Train(int iterations);
  /// Whether there is a batch for the next iteration.
  bool FeedFirstPass();
  void DisplayFinalLoss();
  void Iterate(bool display);
  void RunPass(int index, Updater* then);
  Updater* PrepareUpdate();
  /// Follows the passes of an iteration whose update was not part of the last pass.
  void UpdateSeparately(bool display);
  /// Whether ranks average their gradients in the last pass of an iteration.
  bool AveragesInPass() const;
  void CloseIteration(const Updater* updater, bool display);
  void Display();
  void ReportStep();
  void CollectLosses(bool wait);
  /// Waits for the device, and throws if anything so far has gone wrong on it.
  void WaitForDevice();
  /// The same, but only as far as the last loss.
  void WaitForLosses();

  /// Calls `work` while the net has the averages of its weights, if the solver keeps any.
  void WithAverages(const std::function<void()>& work);

  /// What this rank has been asked to do.
  ControlRequests PollRequests();
  void ApplyRequests(const ControlRequests& requests);
  /// Starts a snapshot. If `together`, all ranks must call it, and rank 0 writes.
  void Save(bool together, bool on_gpu);
  /// Saves with all ranks, and waits for the disk only if it has to.
  void SaveInRun();

  Solver<Dtype>& solver_;
  const SolverParameter& param_;
  LoopControls& controls_;
  Tester<Dtype>& tester_;
  Snapshots<Dtype>& snapshots_;

  /// Keys the random numbers of every pass.
  uint64_t seed_ = Caffe::random_key();
  LossTracker losses_;
  LossScaler scaler_;
  FaultFinder<Dtype> fault_finder_;
  /// The writer of `tensorboard_dir`, from the first Step on.
  std::unique_ptr<Watcher> events_;
  StatisticsGuard<Dtype> statistics_;
  /// With `ema_decay`, from the first Step on.
  std::optional<WeightAverage> average_;
  bool averages_in_net_ = false;

  // The rest is about the running Step or Solve.

  int end_iter_ = 0, saved_iter_ = -1, displayed_iter_ = 0;
  bool lean_ = false;
  /// Whether the losses are scaled, as they are in fp16.
  bool scaled_ = false;
  /// Whether this iteration reports to the host right after its forward pass. Those that the host
  /// waits for do, so that it prepares the next while the GPU does the rest.
  bool reports_early_ = false;
  /// Whether the coming tests are the last before the program gets control back.
  bool last_tests_ = false;
  /// Null unless it is one of several ranks.
  Replica* replica_ = nullptr;
  std::vector<Watcher*> watchers_;
  /// What a hook has thrown, kept until the iteration is over on all ranks.
  std::exception_ptr interruption_;
  CPUTimer display_timer_;
};

}  // namespace caffe::core

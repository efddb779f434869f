#pragma once

#include <atomic>
#include <exception>
#include <functional>

#include "caffe/net.hpp"
#include "caffe/solver_factory.hpp"
#include "caffe/util/benchmark.hpp"

namespace caffe {

namespace core {
class Divergence;
template <typename Dtype>
class FaultFinder;
class LossLedger;
class LossScaler;
class MeanScores;
class Replica;
class SnapshotWriter;
class Updater;
class Watcher;
struct GradientVerdict;
struct Wishes;
}  // namespace core

template <typename Dtype>
class NCCL;

/// What a solver can be asked to do between two iterations.
namespace SolverAction {
enum Enum { NONE = 0, STOP = 1, SNAPSHOT = 2 };
}

using ActionCallback = std::function<SolverAction::Enum()>;

/// A setting of a solver is missing or wrong.
class SolverError : public Error {
 public:
  using Error::Error;
};

/// Trains a net, on the device that Caffe::mode() names: `solver_mode` is for the command line.
/// One thread at a time may use a Solver. A loss that is not finite is thrown as an Error.
/// Snapshots are written in the background, and are on disk when Step or Solve returns.
template <typename Dtype>
class Solver {
 public:
  explicit Solver(const SolverParameter& param);
  explicit Solver(const string& file);
  virtual ~Solver();

  /// Checks the settings, and builds the nets afresh.
  void Init(const SolverParameter& param);
  void InitTrainNet();
  void InitTestNets();

  /// Steps up to `max_iter`, then saves and tests. `state_file` may be null.
  virtual void Solve(const char* state_file = nullptr);
  void Solve(const string& state_file) { Solve(state_file.c_str()); }
  /// Trains for some iterations, whatever `max_iter` is. Afterwards every blob can be read, and
  /// the diffs of parameters hold the last update, unless net()->lean() is set.
  void Step(int iterations);
  /// Changes the weights by the gradients in their diffs. It does not advance iter().
  virtual void ApplyUpdate() = 0;

  /// Saves the weights and the solver's state under `snapshot_prefix`, and waits for the disk.
  void Snapshot();
  /// Loads a .solverstate or .solverstate.h5, and the weights that it names.
  void Restore(const char* state_file);
  void Restore(const string& state_file) { Restore(state_file.c_str()); }
  /// Restores the newest whole snapshot under `snapshot_prefix`, and returns its state's path; or
  /// nothing if there is none. With ranks, rank 0 calls it before they Broadcast.
  std::optional<string> Resume();
  /// Throws SolverError if no snapshot can be written under `snapshot_prefix`.
  void CheckSnapshotWritePermissions();
  /// Whether a request to stop brings a snapshot, whatever `snapshot_after_train` says.
  void set_snapshot_on_stop(bool enabled) { snapshot_on_stop_ = enabled; }

  /// The rate of the next update.
  Dtype learning_rate() const;
  /// Makes `rate` the rate of every update from now on; nullopt goes back to `lr_policy`.
  void set_learning_rate(std::optional<Dtype> rate);
  /// Changes the rate that `lr_policy` starts from.
  void set_base_lr(float rate);

  /// Makes the running Step or Solve return after its current iteration, or on all ranks after one
  /// of the next few. Callbacks and other threads may call it.
  void RequestStop() { stop_requested_ = true; }
  /// `ask` is called after each iteration and before each test batch. If it throws, the exception
  /// leaves Step or Solve, and training can go on from there later.
  void SetActionFunction(ActionCallback ask) { action_request_function_ = std::move(ask); }
  /// A second function that is called at the same moments, and may throw likewise.
  void set_poll_hook(std::function<void()> hook) { poll_hook_ = std::move(hook); }
  SolverAction::Enum GetRequestedAction();

  /// Called before each iteration, and between its last backward pass and its update. A solver
  /// with callbacks keeps every blob for them, unless net()->lean() is set.
  class Callback {
   public:
    virtual ~Callback() = default;

   protected:
    virtual void on_start() = 0;
    virtual void on_gradients_ready() = 0;
    /// For NCCL, whose work the solver builds into its passes.
    virtual core::Replica* replica() { return nullptr; }
    friend class Solver;
  };
  /// The caller keeps ownership.
  void add_callback(Callback* callback) { callbacks_.push_back(callback); }
  void remove_callback(Callback* callback) { std::erase(callbacks_, callback); }
  const vector<Callback*>& callbacks() const { return callbacks_; }
  /// For Doppio's own progress bar and the like.
  void add_watcher(std::shared_ptr<core::Watcher> watcher) {
    watchers_.push_back(std::move(watcher));
  }

  virtual const char* type() const { return ""; }
  const SolverParameter& param() const { return param_; }
  shared_ptr<Net<Dtype>> net() const { return net_; }
  const vector<shared_ptr<Net<Dtype>>>& test_nets() const { return test_nets_; }
  /// How many iterations have been completed.
  int iter() const { return iter_; }
  /// The mean loss of the last `average_loss` iterations of the last Step or Solve.
  Dtype smoothed_loss() const { return smoothed_loss_; }
  /// What losses are multiplied by for the backward pass: 1 but in fp16. Waits for the GPU.
  float loss_scale() const;

 protected:
  void TestAll();
  void Test(int test_net_id = 0);

  /// "<snapshot_prefix>_iter_<iter><extension>"
  string SnapshotFilename(const string& extension) const;
  /// Each saves the weights, and returns the name of the file.
  string SnapshotToBinaryProto();
  string SnapshotToHDF5();
  virtual void SnapshotSolverState(const string& model_filename) = 0;
  virtual void RestoreSolverStateFromBinaryProto(const string& state_file) = 0;
  virtual void RestoreSolverStateFromHDF5(const string& state_file) = 0;
  /// The history of a solver whose snapshots need not go through SnapshotSolverState, or null.
  virtual const vector<shared_ptr<Blob<Dtype>>>* PlainHistory() const { return nullptr; }
  /// All of a state but its weights and history.
  SolverState Progress() const;
  void RestoreProgress(const SolverState& state);

  /// The work that updates the weights at the end of a pass, set up for the current iteration.
  /// Null has ApplyUpdate called after the pass instead.
  virtual core::Updater* FusedUpdate() { return nullptr; }
  /// learning_rate(), which also moves `multistep` on if this iteration reaches a `stepvalue`.
  Dtype AdvanceSchedule();
  /// Logs the rate, if this iteration is one to display.
  void DisplayRate(Dtype rate) const;
  /// Throws SolverError, naming the solver's file if there is one.
  [[noreturn]] void Refuse(const string& reason) const;

  SolverParameter param_;
  int iter_ = 0;
  /// How many times `step` or `multistep` has lowered the rate.
  int current_step_ = 0;
  shared_ptr<Net<Dtype>> net_;
  vector<shared_ptr<Net<Dtype>>> test_nets_;
  vector<Callback*> callbacks_;
  Dtype smoothed_loss_ = 0;
  ActionCallback action_request_function_;
  /// Whether the last Step or Solve ended on request.
  bool requested_early_exit_ = false;

 private:
  friend class SolverRegistry<Dtype>;
  friend class NCCL<Dtype>;

  /// Calls `work`, and throws what has gone wrong in it once the ranks and the disk are done.
  void Guard(const std::function<void()>& work);
  /// Throws the Error that names the layer at fault. If `together`, all ranks must call it.
  [[noreturn]] void Explain(const core::Divergence& divergence, bool together);
  void Train(int iterations);
  void Iterate(bool display);
  void RunPass(int index, bool scaled, core::Updater* then);
  /// What follows the passes of an iteration whose update was not part of the last one.
  void UpdateApart(bool display, bool scaled);
  core::Updater* PrepareUpdate(bool scaled);
  void CloseIteration(const core::GradientVerdict* verdict, bool display);
  void Display();
  /// Each tells the watchers how far training has come.
  void ReportStart();
  void ReportStep();
  /// What this rank has been asked to do.
  core::Wishes PollWishes();
  void Grant(const core::Wishes& wishes);
  void ServeRequests();
  /// Each starts a snapshot. All ranks must call the first, which waits only if it has to.
  void SaveInRun();
  void Save(bool together, bool on_gpu);
  /// Checks `snapshot_best`, and finds the test net that it is about.
  void FindScoredNet();
  void SaveIfBest(const core::MeanScores& scores);
  /// The training net, then the test nets.
  vector<Net<Dtype>*> Nets() const;
  /// As it was before this iteration's tests, which a resumed run goes through again.
  RankState OwnState() const;
  /// Each without what set_base_lr, or a state, has changed.
  float configured_base_lr() const {
    return run_.has_changed_base_lr() ? run_.configured_base_lr() : param_.base_lr();
  }
  SolverParameter ConfiguredParam() const {
    SolverParameter param = param_;
    if (run_.has_changed_base_lr()) param.set_base_lr(run_.configured_base_lr());
    return param;
  }
  /// Finds the NCCL among the callbacks, if there is one.
  void FindReplica();
  bool HasUserCallbacks() const;
  void Collect(bool wait);
  /// Waits for the device, and throws if anything so far has gone wrong on it.
  void Settle();
  bool MayBeLean(const Net<Dtype>& net, bool observed) const;
  uint64_t TrainKey(int pass) const;
  bool Due(int interval) const { return interval > 0 && iter_ % interval == 0; }

  string file_;
  /// Keys the random numbers of every pass.
  uint64_t seed_ = 0;
  std::optional<Dtype> fixed_rate_;
  bool lean_ = false;
  bool observe_tests_ = false;
  /// When the running Step or Solve last saved.
  int saved_iter_ = -1;
  /// Where it is to end.
  int end_iter_ = 0;
  bool snapshot_on_stop_ = false;
  bool swept_ = false;
  int scored_net_ = -1;
  /// The best score and a changed base_lr. Until the next iteration, also the states of all ranks
  /// that a snapshot has gathered or a restore has read.
  RunState run_;
  /// With the iteration that it is of.
  std::optional<std::pair<int, RankState>> before_tests_;
  std::atomic<bool> stop_requested_ = false;
  std::function<void()> poll_hook_;
  /// Null unless the running Step or Solve is one of several ranks'.
  core::Replica* replica_ = nullptr;
  /// What a hook has thrown, kept until the iteration is over on all ranks.
  std::exception_ptr interruption_;
  std::unique_ptr<core::LossLedger> ledger_;
  std::unique_ptr<core::LossScaler> scaler_;
  std::unique_ptr<core::FaultFinder<Dtype>> finder_;
  std::unique_ptr<core::SnapshotWriter> writer_;
  vector<std::shared_ptr<core::Watcher>> watchers_;
  /// The one of them that `tensorboard_dir` asks for, from the first Step on.
  std::shared_ptr<core::Watcher> events_;
  CPUTimer display_timer_;
  int displayed_iter_ = 0;

  DISABLE_COPY_AND_ASSIGN(Solver);
};

CAFFE_EXTERN_CLASS(Solver);

}  // namespace caffe

#pragma once

#include <functional>

#include "caffe/net.hpp"
#include "caffe/solver_factory.hpp"
#include "caffe/util/benchmark.hpp"

namespace caffe {

namespace core {
class Replica;
template <typename Dtype>
class Snapshots;
template <typename Dtype>
class TrainingLoop;
class Updater;
class Watcher;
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
  /// Like Step, for as long as `feed` returns true, or up to `max_iter` if that is set. `feed`
  /// fills the net's inputs before each of an iteration's `iter_size` passes, and may end only at
  /// the first.
  void Fit(const std::function<bool(int pass)>& feed);
  /// Changes the weights by the gradients in their diffs. It does not advance iter().
  virtual void ApplyUpdate() = 0;

  /// Saves the weights and the solver's state under `snapshot_prefix`, and waits for the disk.
  void Snapshot();
  /// Loads a .solverstate or .solverstate.h5, and the weights that it names. Throws FileError if
  /// it was saved by another type of solver, for another net or for other classes.
  void Restore(const char* state_file);
  void Restore(const string& state_file) { Restore(state_file.c_str()); }
  /// Restores the newest whole snapshot of the run that was started last under `snapshot_prefix`,
  /// and returns its state's path; or nothing if there is none. With ranks, rank 0 calls it before
  /// they Broadcast.
  std::optional<string> Resume();
  /// Throws SolverError if no snapshot can be written under `snapshot_prefix`.
  void CheckSnapshotWritePermissions();
  /// Whether a request to stop brings a snapshot, whatever `snapshot_after_train` says.
  void set_snapshot_on_stop(bool enabled);

  /// The rate of the next update.
  Dtype learning_rate() const;
  /// Makes `rate` the rate of every update from now on; nullopt goes back to `lr_policy`.
  void set_learning_rate(std::optional<Dtype> rate);
  /// Changes the rate that `lr_policy` starts from.
  void set_base_lr(float rate);

  /// Makes the running Step or Solve return after its current iteration, or on all ranks after one
  /// of the next few. Callbacks and other threads may call it.
  void RequestStop();
  /// `ask` is called after each iteration and before each test batch. If it throws, the exception
  /// leaves Step or Solve, and training can go on from there later.
  void SetActionFunction(ActionCallback ask) { action_request_function_ = std::move(ask); }
  /// A second function that is called at the same moments, and may throw likewise.
  void set_poll_hook(std::function<void()> hook);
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
    friend class core::TrainingLoop<Dtype>;
  };
  /// The caller keeps ownership.
  void add_callback(Callback* callback) { callbacks_.push_back(callback); }
  void remove_callback(Callback* callback) { std::erase(callbacks_, callback); }
  const vector<Callback*>& callbacks() const { return callbacks_; }
  /// For Doppio's own progress bar and the like.
  void add_watcher(std::shared_ptr<core::Watcher> watcher);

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
  /// The history of a built-in solver, whose snapshots are written in the background. Null has
  /// SnapshotSolverState called instead.
  virtual const vector<shared_ptr<Blob<Dtype>>>* BuiltinHistory() const { return nullptr; }
  /// With `ema_decay`, a blob for each learnable parameter, which the solver saves and restores.
  virtual std::span<const shared_ptr<Blob<Dtype>>> WeightAverages() const { return {}; }
  /// All of a state but its weights and history.
  SolverState Progress() const;
  void RestoreProgress(const SolverState& state);

  /// The work that updates the weights at the end of a pass, set up for the current iteration.
  /// Null has ApplyUpdate called after the pass instead.
  virtual core::Updater* FusedUpdate() { return nullptr; }
  /// Returns learning_rate(), and brings `current_step_` up to this iteration.
  Dtype AdvanceSchedule();
  /// Logs the rate, if this iteration is one to display.
  void DisplayRate(Dtype rate) const;
  /// The prototxt that `param_` came from, for error messages. It may be empty.
  const string& solver_file() const;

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
  // These two call the protected methods that a subclass overrides.
  friend class core::Snapshots<Dtype>;
  friend class core::TrainingLoop<Dtype>;
  struct Parts;

  Solver(const SolverParameter& param, const string& file);
  void set_file(const string& file);
  /// `param_` as it was before set_base_lr, or a restored state, changed it.
  SolverParameter ConfiguredParam() const;
  /// Progress() for the other ranks. It has their places in the data only after a restore.
  SolverState ProgressForRanks() const;
  /// Whether a Step or Solve is running as one of several ranks.
  bool stepping_with_ranks() const;

  const std::unique_ptr<Parts> parts_;

  DISABLE_COPY_AND_ASSIGN(Solver);
};

CAFFE_EXTERN_CLASS(Solver);

}  // namespace caffe

#pragma once

#include "caffe/comm/communicator.hpp"
#include "caffe/solver.hpp"
#include "caffe/train/snapshot/snapshot_folder.hpp"
#include "caffe/train/snapshot/snapshot_writer.hpp"

namespace caffe::core {

/// Saves a solver under its `snapshot_prefix`, and restores it.
template <typename Dtype>
class Snapshots {
 public:
  /// Begins a new run. `solver` must outlive this.
  explicit Snapshots(Solver<Dtype>& solver) : solver_(solver) {}

  // On rank 0, these two throw SettingError if a snapshot could not be written.

  /// The first call also removes the temporaries of killed runs.
  void CheckFolder();
  void CheckNames(int iteration) const;
  bool checked_folder() const { return checked_folder_; }

  /// Call it before training. Should the run be killed before its first snapshot, Resume will then
  /// not take an earlier run's for its.
  void NoteStart();

  // A snapshot is taken by these three in turn. Only a rank that writes calls the first and last.

  /// Copies the weights and history. With `on_gpu` it does not wait for the GPU.
  void Capture(bool on_gpu);
  void GatherRanks(Communicator& ranks);
  void Write();

  /// Each throws what has made the last snapshot fail, once. Poll does not wait.
  void Wait() { writer_.Wait(); }
  void Poll() { writer_.Poll(); }

  /// Each does the work of Solver's method of the same name.
  void Restore(const std::string& state_file);
  std::optional<std::string> Resume();

  /// The run's identity, what it trains, and the ranks' states.
  void SaveTo(RunState& run) const;
  /// `key` seeds the random engine of a rank that the state says nothing of.
  void RestoreFrom(const RunState& run, uint64_t key);

  /// Makes later snapshots of this iteration hold this rank's state as it is now, so that a resumed
  /// run repeats the iteration's tests.
  void MarkStartOfTests() { before_tests_.emplace(solver_.iter(), OwnState()); }
  void BeginSteps() {
    ForgetRanks();
    before_tests_.reset();
  }
  /// Whether it holds the states of all ranks, gathered for a snapshot or read from one.
  bool has_rank_states() const { return !ranks_.rank().empty(); }
  /// Call it when the ranks move on from those states.
  void ForgetRanks() { ranks_.Clear(); }

 private:
  const std::string& prefix() const { return solver_.param().snapshot_prefix(); }
  bool hdf5() const { return solver_.param().snapshot_format() == SolverParameter::HDF5; }
  /// The training net, then the test nets.
  std::vector<Net<Dtype>*> Nets() const;
  RankState OwnState() const;
  /// The type of solver, the learned blobs and the classes.
  RunState DescribeTraining() const;
  void Load(const std::string& state_file);

  Solver<Dtype>& solver_;
  bool checked_folder_ = false;
  /// The state that the run starts from, or an empty path, until NoteStart. Resume needs no note.
  std::optional<std::string> unnoted_start_ = "";
  /// Only `rank` and `rank_count` are set.
  RunState ranks_;
  /// An iteration, and this rank's state before its tests.
  std::optional<std::pair<int, RankState>> before_tests_;
  /// The writer's thread uses it, so it may be changed only after a Wait.
  RunFiles files_;
  SnapshotWriter writer_;
};

}  // namespace caffe::core

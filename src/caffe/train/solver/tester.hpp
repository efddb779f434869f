#pragma once

#include <functional>
#include <span>

#include "caffe/data_position.hpp"
#include "caffe/solver.hpp"
#include "caffe/train/report/scores.hpp"

namespace caffe::core {

/// Runs a solver's test nets, reports their scores, and keeps the best one for `snapshot_best`.
template <typename Dtype>
class Tester {
 public:
  struct Options {
    /// Keys the test's random numbers.
    uint64_t key;
    bool lean;
    /// Null unless several ranks share the test.
    Replica* replica;
    std::span<Watcher* const> watchers;
    /// Called with the number of each of this rank's batches before it runs. True ends the test.
    std::function<bool(int batch)> interrupt;
  };

  /// Throws SettingError if `eval_type` or `snapshot_best` does not suit the test nets.
  explicit Tester(const Solver<Dtype>& solver);

  /// Returns whether the test has given `snapshot_best` its best value so far.
  bool Run(int net_id, const Options& options);
  bool keeps_best() const { return best_net_ >= 0; }
  /// How often the policy `plateau` has lowered the rate.
  int plateaus() const { return best_.plateaus(); }
  bool out_of_patience() const;

  void SaveTo(RunState& run) const { run.MergeFrom(best_); }
  /// Keeps a best score that this solver already has.
  void RestoreFrom(const RunState& run);

 private:
  const std::vector<NetOutput>& ScoredOutputs(int net_id);
  void FindBestOutput();
  /// With `test_whole_set`, takes the net's data layers to their start.
  std::optional<Epoch> RewindWholeSet(int net_id);
  bool RecordIfBest(const MeanScores& scores);
  /// Counts the test towards a plateau, or towards stopping early.
  void Judge(bool best);

  const Solver<Dtype>& solver_;
  /// By net, since a program may build the test nets again.
  std::map<shared_ptr<Net<Dtype>>, std::vector<NetOutput>> outputs_;
  /// With `test_whole_set`, the data of each net that has been tested.
  std::map<shared_ptr<Net<Dtype>>, Epoch> whole_sets_;
  /// The test net that `snapshot_best` is about, or -1.
  int best_net_ = -1;
  bool least_is_best_ = false;
  /// Only the fields about the best score, and about the tests since then, are set.
  RunState best_;
};

}  // namespace caffe::core

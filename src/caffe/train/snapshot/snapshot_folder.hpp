// The snapshots that lie under a prefix, and the runs that they belong to.
//
// A state holds its run's id, which a resumed run keeps, and the time at which the run was last
// started or resumed. When a run needs the names of a snapshot that is not its own, it moves that
// one into a numbered folder under PREFIX_replaced/.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

/// How the paths of all snapshots begin: "PREFIX_iter_".
std::string SnapshotPathStart(const std::string& prefix);

/// The paths of one snapshot.
struct SnapshotFiles {
  /// `stem` is "PREFIX_iter_N".
  SnapshotFiles(const std::string& stem, bool hdf5);

  /// Each logs that the file is being written, and returns its path.
  std::string AnnounceWeights() const;
  std::string AnnounceState() const;

  std::string weights, state;
  bool hdf5;
};

struct ListedSnapshot {
  int iteration;
  /// The state exists, but the weights may not.
  SnapshotFiles files;
  /// Nothing if the state cannot be read.
  std::optional<RunState> run;
};

/// The snapshots of the run that was started last, and those that cannot be read, newest first.
/// States without a run's id, such as BVLC Caffe's, count as one run that precedes all others.
/// For a run that has none yet, it is the snapshot that the run started from, if that is among
/// them. Throws FileError if the folder exists but cannot be listed.
std::vector<ListedSnapshot> SnapshotsOfLastRun(const std::string& prefix);

/// One run's identity. It replaces and deletes no files but that run's.
class RunFiles {
 public:
  /// A new run, which starts now.
  RunFiles();

  void SaveTo(RunState& run) const;
  void RestoreFrom(const RunState& run);
  /// Notes that the run goes on, from now, at the snapshot of this iteration.
  void Restart(int iteration);
  /// Becomes a new run if this one has snapshots of later iterations, so that both keep theirs.
  void BranchIfBehind(const std::string& prefix, int iteration);

  /// Until this run has a snapshot, leaves a note beside other runs' that it was started after
  /// them, from `state` or else afresh.
  void NoteStart(const std::string& prefix, const std::string& state) const;

  /// Moves another run's files out of the way, and calls `write` to put `files` in their place.
  void Publish(const std::string& prefix, int iteration, const SnapshotFiles& files,
               const std::function<void()>& write);
  /// Of the run's snapshots up to iteration `newest`, deletes all but the last `keep` and that of
  /// iteration `best`. Weights without a state are left alone.
  void Prune(const std::string& prefix, int newest, int keep, int best);

 private:
  bool Owns(const ListedSnapshot& snapshot) const;

  uint64_t id_;
  /// In nanoseconds since 1970. It tells apart two jobs that have resumed the same run.
  int64_t start_time_;
  int resumed_at_ = -1;
  /// The states that were written here, for a subclass of Solver whose states hold no id.
  std::set<std::string> written_;
};

}  // namespace caffe::core

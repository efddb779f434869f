// The snapshots that lie under a prefix.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace caffe::core {

/// How the paths of all of them begin: "PREFIX_iter_".
std::string SnapshotPathStart(const std::string& prefix);

/// Each logs that the file is being written, and returns its path, which is `stem` and an ending.
std::string AnnounceWeights(const std::string& stem, bool hdf5);
std::string AnnounceState(const std::string& stem, bool hdf5);

/// Why that snapshot could not take its names, such as a write-protected file; or nothing.
std::string FindNameFault(const std::string& prefix, int iteration, bool hdf5);

/// Warns if the prefix's disk has less room than this.
void WarnOfFullDisk(const std::string& prefix, int64_t bytes);

struct ListedSnapshot {
  int iteration;
  /// Where the weights would be, and where the state is.
  std::string weights, state;
};

/// Of both formats, the latest iteration first. Throws FileError if the folder exists but cannot
/// be listed.
std::vector<ListedSnapshot> ListSnapshots(const std::string& prefix);

/// Of the snapshots up to iteration `newest`, deletes all but the last `keep` and that of `best`.
/// Weights without a state are left alone.
void PruneSnapshots(const std::string& prefix, int newest, int keep, std::optional<int> best);

}  // namespace caffe::core

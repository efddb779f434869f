#include "caffe/train/snapshot/snapshot_folder.hpp"

#include <glog/logging.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <utility>

#include "caffe/error.hpp"
#include "caffe/format/file/file.hpp"

namespace caffe::core {

std::string SnapshotPathStart(const std::string& prefix) { return prefix + "_iter_"; }

static std::string WeightsPath(const std::string& stem, bool hdf5) {
  return stem + (hdf5 ? ".caffemodel.h5" : ".caffemodel");
}

static std::string StatePath(const std::string& stem, bool hdf5) {
  return stem + (hdf5 ? ".solverstate.h5" : ".solverstate");
}

static std::string Announce(const char* part, std::string path, bool hdf5) {
  LOG(INFO) << "Snapshotting " << part << "to " << (hdf5 ? "HDF5" : "binary proto") << " file "
            << path;
  return path;
}

std::string AnnounceWeights(const std::string& stem, bool hdf5) {
  return Announce("", WeightsPath(stem, hdf5), hdf5);
}

std::string AnnounceState(const std::string& stem, bool hdf5) {
  return Announce("solver state ", StatePath(stem, hdf5), hdf5);
}

std::string FindNameFault(const std::string& prefix, int iteration, bool hdf5) {
  const std::string stem = Text(SnapshotPathStart(prefix), iteration);
  for (const std::string& path : {WeightsPath(stem, hdf5), StatePath(stem, hdf5)}) {
    int code = access(path.c_str(), W_OK) == 0 || errno == ENOENT ? 0 : errno;
    if (std::error_code missing; std::filesystem::is_directory(path, missing)) code = EISDIR;
    if (code != 0) return Text("cannot write ", path, ": ", SystemReason(code));
  }
  return "";
}

void WarnOfFullDisk(const std::string& prefix, int64_t bytes) {
  std::error_code unknown;
  const auto disk =
      std::filesystem::space(std::filesystem::path(prefix).parent_path() / ".", unknown);
  LOG_IF(WARNING, !unknown && disk.capacity > 0 && std::cmp_less(disk.available, bytes))
      << "A snapshot needs " << bytes << " bytes, but the disk of " << prefix << " has only "
      << disk.available << " free";
}

std::vector<ListedSnapshot> ListSnapshots(const std::string& prefix) {
  namespace fs = std::filesystem;
  const fs::path start = SnapshotPathStart(prefix);
  const std::string stem = start.filename();
  std::vector<ListedSnapshot> snapshots;
  std::error_code failure;
  for (fs::directory_iterator entry(start.parent_path() / ".", failure);
       entry != fs::directory_iterator(); entry.increment(failure)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with(stem)) continue;
    int iteration = -1;
    std::from_chars(name.data() + stem.size(), name.data() + name.size(), iteration);
    const bool hdf5 = name.ends_with(".h5");
    if (iteration < 0 || name != StatePath(Text(stem, iteration), hdf5)) continue;
    const std::string path = Text(start.string(), iteration);
    snapshots.push_back({iteration, WeightsPath(path, hdf5), StatePath(path, hdf5)});
  }
  if (failure && failure != std::errc::no_such_file_or_directory) {
    throw FileError("cannot list the snapshots of ", prefix, ": ", failure.message());
  }
  std::ranges::sort(snapshots, [&](const ListedSnapshot& a, const ListedSnapshot& b) {
    if (a.iteration != b.iteration) return a.iteration > b.iteration;
    return fs::last_write_time(a.state, failure) > fs::last_write_time(b.state, failure);
  });
  return snapshots;
}

void PruneSnapshots(const std::string& prefix, int newest, int keep, std::optional<int> best) {
  int last_kept = -1;
  for (const ListedSnapshot& snapshot : ListSnapshots(prefix)) {
    std::error_code failure;
    if (snapshot.iteration > newest || snapshot.iteration == last_kept) continue;
    if (keep > 0 && std::filesystem::exists(snapshot.weights, failure)) {
      --keep;
      last_kept = snapshot.iteration;
    } else if (snapshot.iteration != best) {
      // In this order, what a kill leaves over is found the next time.
      for (const std::string& file : {snapshot.weights, snapshot.state}) {
        std::filesystem::remove(file, failure);
        LOG_IF(WARNING, failure) << "Cannot delete " << file << ": " << failure.message();
      }
    }
  }
}

}  // namespace caffe::core

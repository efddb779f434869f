#include "caffe/train/snapshot/snapshot_folder.hpp"

#include <sys/file.h>
#include <sys/stat.h>

#include <charconv>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <random>

#include "caffe/format/file/file.hpp"
#include "caffe/format/file/staged_file.hpp"
#include "caffe/train/snapshot/state_file.hpp"

namespace caffe::core {
namespace {

namespace fs = std::filesystem;

/// Keeps the other runs of a prefix from renaming or deleting its snapshots meanwhile. Where the
/// file system has no locks, it does nothing.
class PrefixLock {
 public:
  /// The lock's file is named like a temporary, so RemoveAbandonedFiles takes one that a kill left.
  explicit PrefixLock(const fs::path& start)
      : path_(start.parent_path() / Text('.', start.filename().string(), "lock.0-0.tmp")) {
    OpenLocked(path_, 0, file_);
  }
  PrefixLock(const PrefixLock&) = delete;
  PrefixLock& operator=(const PrefixLock&) = delete;
  ~PrefixLock() {
    unlink(path_.c_str());
    flock(file_->fd(), LOCK_UN);  // A child that was forked meanwhile would keep it.
  }

 private:
  std::string path_;
  std::optional<OpenFile> file_;
};

int64_t NanosecondsNow() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// Never 0, which stands for none.
uint64_t NewRunId() {
  std::random_device entropy;
  return std::uniform_int_distribution<uint64_t>(1)(entropy);
}

/// Adds those whose paths begin with `start`.
void AddSnapshots(const fs::path& start, std::vector<ListedSnapshot>& snapshots) {
  const std::string stem = start.filename();
  std::error_code failure;
  for (fs::directory_iterator entry(start.parent_path() / ".", failure);
       entry != fs::directory_iterator(); entry.increment(failure)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with(stem)) continue;
    int iteration = -1;
    std::from_chars(name.data() + stem.size(), name.data() + name.size(), iteration);
    const SnapshotFiles files(Text(start.string(), iteration), name.ends_with(".h5"));
    if (iteration < 0 || name != fs::path(files.state).filename()) continue;
    snapshots.push_back({iteration, files, PeekRunState(files.state)});
  }
  if (failure && failure != std::errc::no_such_file_or_directory) {
    throw FileError("cannot list the snapshots ", start.string(), "*: ", failure.message());
  }
}

/// Of all runs and both formats, the latest iteration first. Those that were moved aside count
/// only while there are others, so that deleting PREFIX_iter_* makes a clean start.
std::vector<ListedSnapshot> ListSnapshots(const std::string& prefix) {
  const fs::path start = SnapshotPathStart(prefix);
  std::vector<ListedSnapshot> snapshots;
  AddSnapshots(start, snapshots);
  std::error_code failure;
  for (fs::directory_iterator folder(prefix + "_replaced", failure);
       !snapshots.empty() && folder != fs::directory_iterator(); folder.increment(failure)) {
    if (folder->is_directory(failure)) AddSnapshots(folder->path() / start.filename(), snapshots);
  }
  std::ranges::sort(snapshots, std::greater(), [&](const ListedSnapshot& snapshot) {
    return std::pair(snapshot.iteration, fs::last_write_time(snapshot.files.state, failure));
  });
  return snapshots;
}

/// What RunFiles::NoteStart writes.
struct StartNote {
  static fs::path PathFor(const std::string& prefix) {
    const fs::path start = SnapshotPathStart(prefix);
    return start.parent_path() / Text('.', start.filename().string(), "started");
  }
  explicit StartNote(const std::string& prefix) {
    std::ifstream in(PathFor(prefix));
    std::getline((in >> start_time).ignore(), state, '\0');
  }

  int64_t start_time = 0;
  std::string state;
};

/// Moves a snapshot into the first numbered folder that has room for it.
void MoveAside(const std::string& prefix, const SnapshotFiles& files) {
  // A link stays, since the new file is written to its target.
  const fs::path paths[] = {FollowLinks(files.state), FollowLinks(files.weights)};
  const std::string folders = fs::path(prefix + "_replaced").filename();
  int number = 1;
  const auto aside = [&](const fs::path& path) {
    return path.parent_path() / folders / Text(number) / path.filename();
  };
  std::error_code failure;
  while (fs::exists(aside(paths[0]), failure) || fs::exists(aside(paths[1]), failure)) ++number;
  for (const fs::path& path : paths) {
    if (!fs::is_regular_file(path, failure)) continue;
    fs::create_directories(aside(path).parent_path(), failure);
    if (!failure) fs::rename(path, aside(path), failure);
    if (failure) {
      throw FileError("cannot move ", path.string(), ", which is another run's, to ",
                      aside(path).string(), ": ", failure.message());
    }
    SyncFolderOf(aside(path));
    LOG(INFO) << "Moved " << path.string() << ", which is another run's, to "
              << aside(path).string();
  }
}

}  // namespace

std::string SnapshotPathStart(const std::string& prefix) { return prefix + "_iter_"; }

SnapshotFiles::SnapshotFiles(const std::string& stem, bool hdf5)
    : weights(stem + (hdf5 ? ".caffemodel.h5" : ".caffemodel")),
      state(stem + (hdf5 ? ".solverstate.h5" : ".solverstate")),
      hdf5(hdf5) {}

std::string SnapshotFiles::AnnounceWeights() const {
  LOG(INFO) << "Snapshotting to " << (hdf5 ? "HDF5" : "binary proto") << " file " << weights;
  return weights;
}

std::string SnapshotFiles::AnnounceState() const {
  LOG(INFO) << "Snapshotting solver state to " << (hdf5 ? "HDF5" : "binary proto") << " file "
            << state;
  return state;
}

std::vector<ListedSnapshot> SnapshotsOfLastRun(const std::string& prefix) {
  std::vector<ListedSnapshot> snapshots = ListSnapshots(prefix);
  RunState last;
  for (const ListedSnapshot& each : snapshots) {
    if (each.run && each.run->start_time() > last.start_time()) last = *each.run;
  }
  const StartNote note(prefix);
  std::erase_if(snapshots, [&](const ListedSnapshot& each) {
    if (std::error_code missing; note.start_time > last.start_time())
      return !fs::equivalent(each.files.state, note.state, missing);
    return each.run && each.run->run_id() != last.run_id();
  });
  std::ranges::stable_sort(snapshots, std::greater(), [&](const ListedSnapshot& each) {
    return (each.run ? *each.run : last).start_time();
  });
  return snapshots;
}

RunFiles::RunFiles() : id_(NewRunId()), start_time_(NanosecondsNow()) {}

void RunFiles::SaveTo(RunState& run) const {
  run.set_run_id(id_);
  run.set_start_time(start_time_);
}

void RunFiles::RestoreFrom(const RunState& run) {
  id_ = run.run_id() != 0 ? run.run_id() : NewRunId();
  start_time_ = run.start_time();
}

void RunFiles::Restart(int iteration) {
  // The run may have moved to a host whose clock is behind.
  start_time_ = std::max(NanosecondsNow(), std::min(start_time_, INT64_MAX - 1) + 1);
  resumed_at_ = iteration;
}

void RunFiles::BranchIfBehind(const std::string& prefix, int iteration) {
  const auto is_later = [&](const ListedSnapshot& each) {
    return each.run && each.run->run_id() == id_ && each.iteration > iteration;
  };
  try {
    if (std::ranges::none_of(ListSnapshots(prefix), is_later)) return;
  } catch (const FileError&) {
    // A state can be restored for its weights alone, whatever has become of the prefix's folder.
  }
  id_ = NewRunId();
}

void RunFiles::NoteStart(const std::string& prefix, const std::string& state) const {
  if (!written_.empty() || ListSnapshots(prefix).empty()) return;
  WriteFile(StartNote::PathFor(prefix),
            Text(start_time_, '\n', state.empty() ? "" : fs::absolute(state).string()));
}

bool RunFiles::Owns(const ListedSnapshot& snapshot) const {
  const std::optional<RunState>& run = snapshot.run;
  if (!run || !run->has_run_id()) return written_.contains(snapshot.files.state);
  return run->run_id() == id_ &&
         (run->start_time() == start_time_ || snapshot.iteration <= resumed_at_);
}

void RunFiles::Publish(const std::string& prefix, int iteration, const SnapshotFiles& files,
                       const std::function<void()>& write) {
  const PrefixLock lock(SnapshotPathStart(prefix));
  if (!Owns({iteration, files, PeekRunState(files.state)})) MoveAside(prefix, files);
  write();
  written_.insert(files.state);
  if (std::error_code missing; StartNote(prefix).start_time <= start_time_)
    fs::remove(StartNote::PathFor(prefix), missing);
}

void RunFiles::Prune(const std::string& prefix, int newest, int keep, int best) {
  const PrefixLock lock(SnapshotPathStart(prefix));
  int last_kept = -1;
  for (const ListedSnapshot& snapshot : ListSnapshots(prefix)) {
    std::error_code failure;
    if (snapshot.iteration > newest || snapshot.iteration == last_kept || !Owns(snapshot)) continue;
    if (keep > 0 && fs::exists(snapshot.files.weights, failure)) {
      --keep;
      last_kept = snapshot.iteration;
    } else if (snapshot.iteration != best) {
      // In this order, what a kill leaves over is found the next time.
      for (const std::string& file : {snapshot.files.weights, snapshot.files.state}) {
        fs::remove(file, failure);
        LOG_IF(WARNING, failure) << "Cannot delete " << file << ": " << failure.message();
      }
      written_.erase(snapshot.files.state);
    }
  }
}

}  // namespace caffe::core

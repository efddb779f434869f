#include "caffe/format/file/staged_file.hpp"

#include <fnmatch.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <atomic>
#include <filesystem>
#include <map>
#include <mutex>
#include <vector>

#include "caffe/error.hpp"
#include "caffe/format/file/file.hpp"

namespace caffe::core {

namespace fs = std::filesystem;

/// How the names of a file's temporaries begin.
static std::string HiddenStem(const fs::path& path) {
  constexpr size_t kLongestStem = 200;
  return '.' + path.filename().string().substr(0, kLongestStem);
}

std::string FollowLinks(const std::string& path) {
  constexpr int kMostLinks = 40;
  fs::path end = path;
  for (int links = 0; links < kMostLinks; ++links) {
    std::error_code not_a_link;
    const fs::path target = fs::read_symlink(end, not_a_link);
    if (not_a_link) break;
    end = end.parent_path() / target;
  }
  return end;
}

void FailToWrite(const std::string& path, int code) {
  const std::string folder = fs::path(path).parent_path();
  if (code == ENOENT && !folder.empty()) {
    throw FileError("cannot write ", path, ": the folder ", folder, " does not exist");
  }
  throw FileError("cannot write ", path, ": ", SystemReason(code));
}

std::string TemporaryBeside(const std::string& path) {
  static std::atomic<unsigned> serial;
  RejectZeroByte(path);
  const fs::path whole(path);
  while (true) {
    // A killed process of the same id may have left its file behind.
    const fs::path name =
        whole.parent_path() / Text(HiddenStem(whole), '.', getpid(), '-', serial++, ".tmp");
    if (access(name.c_str(), F_OK) != 0) return name;
  }
}

void SyncFolderOf(const std::string& path) {
  const OpenFile folder(fs::path(path).parent_path() / ".", O_RDONLY | O_DIRECTORY);
  // A folder may be writable without being readable.
  if (folder.fd() >= 0 && !folder.Sync()) FailToWrite(path, errno);
}

/// The names in a folder that TemporaryBeside may have made.
static std::vector<std::string> TemporariesIn(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code unreadable;
  for (fs::directory_iterator entry(folder / ".", unreadable); entry != fs::directory_iterator();
       entry.increment(unreadable)) {
    const std::string name = entry->path().filename();
    if (name.starts_with('.') && name.ends_with(".tmp")) names.push_back(name);
  }
  return names;
}

static void RemoveAbandoned(const std::vector<std::string>& names, const fs::path& path,
                            const std::string& ending) {
  const std::string stem = HiddenStem(path);
  const std::string rest = ending + ".+([0-9])-+([0-9]).tmp";
  for (const std::string& name : names) {
    if (!name.starts_with(stem) || fnmatch(rest.c_str(), &name[stem.size()], FNM_EXTMATCH) != 0) {
      continue;
    }
    const fs::path found = path.parent_path() / name;
    std::error_code gone;
    const int mode = fs::is_directory(found, gone) ? O_RDONLY : O_WRONLY;
    const OpenFile file(found, mode | O_NONBLOCK | O_NOFOLLOW);
    // If the file was unlinked before its lock came free, its name may be a new file's by now.
    struct stat status {};
    if (flock(file.fd(), LOCK_EX | LOCK_NB) == 0 && fstat(file.fd(), &status) == 0 &&
        status.st_nlink > 0) {
      fs::remove_all(found, gone);
    }
  }
}

void RemoveAbandonedFiles(const std::string& path, const std::string& ending) {
  RemoveAbandoned(TemporariesIn(fs::path(path).parent_path()), path, ending);
}

/// As RemoveAbandonedFiles, but it lists each folder only once in a process. Otherwise the time to
/// write many files into one folder would grow with the square of their number.
static void RemoveAbandonedAtFirstListing(const fs::path& path) {
  static std::mutex mutex;
  // Never destroyed: a thread may write a snapshot while the process exits.
  static auto& listings = *new std::map<fs::path, std::vector<std::string>>;
  // It does not wait, since the holder may be a thread that a fork has left behind.
  const std::unique_lock lock(mutex, std::try_to_lock);
  if (!lock) return;
  std::error_code unknown;
  const auto [listing, is_new] = listings.try_emplace(fs::absolute(path, unknown).parent_path());
  if (is_new) listing->second = TemporariesIn(path.parent_path());
  RemoveAbandoned(listing->second, path, "");
}

void OpenLocked(const std::string& path, int flags, std::optional<OpenFile>& file) {
  // Whoever held the lock may have unlinked the file.
  for (struct stat status{}; status.st_nlink == 0;) {
    const int fd = file.emplace(path, flags | O_WRONLY | O_CREAT | O_NOFOLLOW).fd();
    if (fd < 0 || flock(fd, LOCK_EX) != 0 || fstat(fd, &status) != 0) return;
  }
}

StagedFile::StagedFile(std::string path, std::string_view bytes) : path_(std::move(path)) {
  if (path_.empty()) throw FileError("cannot write a file: its name is empty");
  RejectZeroByte(path_);
  struct stat old {};
  const bool exists = stat(path_.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    const OpenFile device(path_, O_WRONLY);
    if (device.fd() < 0 || !device.Write(bytes)) FailToWrite(path_, errno);
    return;
  }
  // A rename would replace a write-protected file. Another job may have just moved the file away.
  if (access(path_.c_str(), W_OK) != 0 && errno != ENOENT) FailToWrite(path_, errno);

  target_ = FollowLinks(path_);
  RemoveAbandonedAtFirstListing(target_);
  temporary_ = TemporaryBeside(target_);
  OpenLocked(temporary_, O_EXCL, file_);
  const OpenFile& file = *file_;
  if (file.fd() < 0) FailToWrite(path_, errno);
  if (exists) fchmod(file.fd(), old.st_mode & ACCESSPERMS);
  if (file.Write(bytes) && file.Sync()) return;
  const int code = errno;
  unlink(temporary_.c_str());
  FailToWrite(path_, code);
}

StagedFile::~StagedFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void StagedFile::Publish() {
  if (!file_) return;
  if (rename(temporary_.c_str(), target_.c_str()) != 0) FailToWrite(path_, errno);
  flock(file_->fd(), LOCK_UN);  // A forked child would keep the lock, and HDF5 could not open it.
  file_.reset();
  temporary_.clear();
  SyncFolderOf(target_);
}

void WriteFile(const std::string& path, std::string_view bytes) {
  StagedFile(path, bytes).Publish();
}

}  // namespace caffe::core

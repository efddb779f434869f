#include "caffe/format/file/staged_file.hpp"

#include <sys/file.h>
#include <sys/stat.h>

#include <atomic>
#include <filesystem>
#include <regex>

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

void RemoveAbandonedFiles(const std::string& path_start, std::chrono::minutes least_age) {
  static const std::regex kTemporary(R"(.*(\.\d+-\d+|lock)\.tmp)");
  const std::string stem = HiddenStem(path_start);
  std::error_code unreadable;
  for (fs::directory_iterator entry(fs::path(path_start).parent_path() / ".", unreadable);
       entry != fs::directory_iterator(); entry.increment(unreadable)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with(stem) || !std::regex_match(name, kTemporary)) continue;
    std::error_code gone;
    const auto age = fs::file_time_type::clock::now() - entry->last_write_time(gone);
    if (gone || (least_age.count() > 0 && age < least_age)) continue;
    const int mode = entry->is_directory(gone) ? O_RDONLY : O_WRONLY;
    const OpenFile file(entry->path(), mode | O_NONBLOCK | O_NOFOLLOW);
    if (file.fd() >= 0 && flock(file.fd(), LOCK_EX | LOCK_NB) == 0) fs::remove_all(*entry, gone);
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
  // A rename would replace a write-protected file.
  if (exists && access(path_.c_str(), W_OK) != 0) FailToWrite(path_, errno);

  target_ = FollowLinks(path_);
  // Another writer of this name holds no lock just after it starts and just before it ends.
  RemoveAbandonedFiles(target_ + '.', std::chrono::minutes(10));
  temporary_ = TemporaryBeside(target_);
  const OpenFile& file = file_.emplace(temporary_, O_WRONLY | O_CREAT | O_EXCL);
  if (file.fd() < 0) FailToWrite(path_, errno);
  flock(file.fd(), LOCK_EX | LOCK_NB);  // Where there are no locks, nothing is removed either.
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
  flock(file_->fd(), LOCK_UN);  // A forked child would keep the lock, and HDF5 could not open it.
  if (!file_->Close() || rename(temporary_.c_str(), target_.c_str()) != 0) {
    FailToWrite(path_, errno);
  }
  file_.reset();
  temporary_.clear();
  SyncFolderOf(target_);
}

void WriteFile(const std::string& path, std::string_view bytes) {
  StagedFile(path, bytes).Publish();
}

}  // namespace caffe::core

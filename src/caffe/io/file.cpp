#include "caffe/io/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <system_error>

#include "caffe/error.hpp"
#include "caffe/io/missing_path.hpp"

namespace caffe::core {
namespace {

namespace fs = std::filesystem;

class OpenFile {
 public:
  OpenFile(const std::string& path, int flags) : fd_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() {
    if (fd_ >= 0) close(fd_);
  }

  int fd() const { return fd_; }

  // These return false and set errno on failure.
  bool Write(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = write(fd_, bytes.data(), bytes.size());
      if (written < 0 && errno != EINTR) return false;
      if (written > 0) bytes.remove_prefix(written);
    }
    return true;
  }
  /// A file system that cannot sync is no failure.
  bool Sync() const { return fsync(fd_) == 0 || errno == EINVAL || errno == ENOTSUP; }
  bool Close() { return close(std::exchange(fd_, -1)) == 0; }

 private:
  int fd_;
};

/// Unlike fs::canonical, it also follows a link to a file that does not exist yet.
fs::path FollowLinks(fs::path path) {
  constexpr int kMostLinks = 40;
  for (int links = 0; links < kMostLinks; ++links) {
    std::error_code not_a_link;
    const fs::path target = fs::read_symlink(path, not_a_link);
    if (not_a_link) break;
    path = path.parent_path() / target;
  }
  return path;
}

[[noreturn]] void FailToWrite(const std::string& path, int code) {
  const std::string folder = fs::path(path).parent_path();
  if (code == ENOENT && !folder.empty()) {
    throw FileError("cannot write ", path, ": the folder ", folder, " does not exist");
  }
  throw FileError("cannot write ", path, ": ", SystemReason(code));
}

class FileReader {
 public:
  explicit FileReader(const std::string& path) : path_(path), file_(path, O_RDONLY) {
    if (path.empty()) throw FileError("cannot read a file: its name is empty");
    if (file_.fd() < 0 || fstat(file_.fd(), &status_) != 0) Fail(errno);
  }

  /// 0 for a pipe or device.
  size_t declared_size() const { return status_.st_size; }

  /// Appends to `bytes` until they are `limit`, or the file ends.
  void ReadOn(std::string& bytes, size_t limit) const {
    size_t size = bytes.size();
    // One byte more than the file has, so that its end is seen without growing.
    bytes.resize(std::clamp(declared_size() + 1, size, limit));
    while (size < limit) {
      constexpr size_t kLeastGrowth = 1 << 16;
      if (size == bytes.size()) bytes.resize(std::min(limit, 2 * size + kLeastGrowth));
      const ssize_t got = read(file_.fd(), bytes.data() + size, bytes.size() - size);
      if (got == 0) break;
      if (got < 0 && errno != EINTR) Fail(errno);
      if (got > 0) size += got;
    }
    bytes.resize(size);
  }

 private:
  [[noreturn]] void Fail(int code) const {
    throw FileError("cannot read ", path_, ": ", SystemReason(code),
                    code == ENOENT ? HintForMissing(path_) : "");
  }

  const std::string& path_;
  OpenFile file_;
  struct stat status_ {};
};

}  // namespace

std::string SystemReason(int code) { return std::generic_category().message(code); }

std::string ReadFile(const std::string& path, size_t limit) {
  std::string bytes;
  FileReader(path).ReadOn(bytes, limit);
  return bytes;
}

std::string ReadInput(const std::string& path, size_t most,
                      const std::function<void(std::string_view start)>& inspect) {
  constexpr size_t kStartSize = size_t{4} << 20;
  const FileReader file(path);
  std::string bytes;
  file.ReadOn(bytes, kStartSize);
  if (bytes.size() == kStartSize) {
    inspect(bytes);
    if (file.declared_size() <= most) file.ReadOn(bytes, std::max(most, kStartSize) + 1);
  }
  if (std::max(file.declared_size(), bytes.size()) > most) {
    throw FileError(path, " is too large: the limit is ", most, " bytes");
  }
  return bytes;
}

std::string TemporaryBeside(const std::string& path) {
  static std::atomic<unsigned> serial;
  constexpr size_t kLongestStem = 200;
  const fs::path whole(path);
  const std::string stem = whole.filename().string().substr(0, kLongestStem);
  while (true) {
    // A killed process of the same id may have left its file behind.
    const fs::path name =
        whole.parent_path() / Text('.', stem, '.', getpid(), '-', serial++, ".tmp");
    if (access(name.c_str(), F_OK) != 0) return name;
  }
}

void SyncFolderOf(const std::string& path) {
  const OpenFile folder(fs::path(path).parent_path() / ".", O_RDONLY | O_DIRECTORY);
  // A folder may be writable without being readable.
  if (folder.fd() >= 0 && !folder.Sync()) FailToWrite(path, errno);
}

void WriteFile(const std::string& path, std::string_view bytes) {
  if (path.empty()) throw FileError("cannot write a file: its name is empty");
  struct stat old {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    const OpenFile device(path, O_WRONLY);
    if (device.fd() < 0 || !device.Write(bytes)) FailToWrite(path, errno);
    return;
  }
  // A rename would replace a write-protected file.
  if (exists && access(path.c_str(), W_OK) != 0) FailToWrite(path, errno);

  const std::string target = FollowLinks(path);
  const std::string temporary = TemporaryBeside(target);
  OpenFile file(temporary, O_WRONLY | O_CREAT | O_EXCL);
  if (file.fd() < 0) FailToWrite(path, errno);
  if (exists) fchmod(file.fd(), old.st_mode & ACCESSPERMS);
  if (!file.Write(bytes) || !file.Sync() || !file.Close() ||
      rename(temporary.c_str(), target.c_str()) != 0) {
    const int code = errno;
    unlink(temporary.c_str());
    FailToWrite(path, code);
  }
  SyncFolderOf(target);
}

std::string DescribeImpostor(std::string_view bytes) {
  if (bytes.empty()) return "is empty";
  if (bytes.starts_with("version https://git-lfs")) {
    return "is a Git LFS pointer, not the file it stands for; fetch that with `git lfs pull`";
  }
  if (bytes.starts_with("\x1f\x8b")) return "is compressed with gzip; unpack it first";
  if (bytes.starts_with("PK\x03\x04")) return "is a ZIP archive; unpack it first";

  constexpr size_t kHeadSize = 512;
  std::string head(bytes.substr(0, kHeadSize));
  head.erase(0, head.find_first_not_of(" \t\r\n\xef\xbb\xbf"));
  std::ranges::transform(head, head.begin(), [](unsigned char c) { return std::tolower(c); });
  for (const char* opening : {"<!doctype html", "<html", "<head", "<?xml"}) {
    if (head.starts_with(opening)) return "is an HTML or XML page; a download may have failed";
  }
  return "";
}

}  // namespace caffe::core

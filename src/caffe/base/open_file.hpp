#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <string_view>

namespace caffe::core {

/// Owns a file descriptor, which is negative if the file could not be opened.
class OpenFile {
 public:
  explicit OpenFile(int fd) : fd_(fd) {}
  OpenFile(const std::string& path, int flags) : fd_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() {
    if (fd_ >= 0) close(fd_);
  }

  int fd() const { return fd_; }
  /// A path without spaces or colons, which is also valid in a process that inherits the file.
  std::string proc_path() const { return "/proc/self/fd/" + std::to_string(fd_); }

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

 private:
  int fd_;
};

}  // namespace caffe::core

#pragma once

#include <sys/stat.h>

#include <string>

namespace caffe::core {

/// Lets a library change a file in place again and again, while the file under its name is always
/// whole. Each change is made to a hidden twin, and then the two swap names. Throws FileError.
class TwinFile {
 public:
  /// The file must exist.
  explicit TwinFile(const std::string& path);
  TwinFile(const TwinFile&) = delete;
  TwinFile& operator=(const TwinFile&) = delete;
  ~TwinFile();

  /// Readies the twin. If the result is true it lacks the last change, which the caller must make
  /// again; otherwise it is a fresh copy.
  bool Prepare();
  const std::string& twin() const { return twin_; }
  /// Throws unless the twin can grow by this much.
  void RequireRoom(int64_t bytes) const;
  /// Waits until the twin is on disk, and swaps the names.
  void Swap();
  /// Removes the twin, as after a change that failed midway.
  void Discard();

 private:
  bool Reusable() const;

  std::string path_, target_, twin_;
  /// The file as Swap left it, to tell whether another writer has changed it since.
  struct stat published_ {};
  /// A forked child leaves the twin to this process.
  int owner_;
};

}  // namespace caffe::core

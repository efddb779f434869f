#include "caffe/format/file/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "caffe/base/log.hpp"
#include "caffe/base/open_file.hpp"
#include "caffe/error.hpp"

namespace caffe::core {
namespace {

class FileReader {
 public:
  explicit FileReader(const std::string& path) : path_(path), file_(path, O_RDONLY) {
    RejectZeroByte(path);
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

void RejectZeroByte(const std::string& path) {
  if (path.find('\0') == std::string::npos) return;
  throw FileError('"' + Printable(path), "\" cannot be the name of a file: it holds a zero byte");
}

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

std::string DescribeWrongFileType(std::string_view bytes) {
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

bool ReadsOrLogs(const std::function<void()>& read) {
  try {
    read();
    return true;
  } catch (const FileError& error) {
    LOG(ERROR) << error.what();
    return false;
  }
}

}  // namespace caffe::core

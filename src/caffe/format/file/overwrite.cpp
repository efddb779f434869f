#include "caffe/format/file/overwrite.hpp"

#include <atomic>
#include <filesystem>

#include "caffe/error.hpp"
#include "caffe/format/file/file.hpp"

namespace caffe::core {

static std::atomic<bool> nets_are_read_only = false;

void SetNetsReadOnly(bool read_only) { nets_are_read_only = read_only; }
bool NetsAreReadOnly() { return nets_are_read_only; }

void RequireReplaceable(const std::string& path, const std::string& kind,
                        const std::function<bool()>& has_kind) {
  RejectZeroByte(path);
  std::error_code missing;
  if (!std::filesystem::is_regular_file(path, missing) || std::filesystem::is_empty(path, missing))
    return;
  try {
    if (has_kind()) return;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the error below says what matters.
  }
  throw FileError(path, " exists, and is not ", kind, "; remove it or choose another name");
}

}  // namespace caffe::core

// LMDB trusts its file: a page that points outside it ends the process with SIGBUS. These checks
// read `data.mdb` first. Each returns what is wrong with it, or nothing.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

namespace caffe::db {

/// Looks only at what LMDB uses, unchecked, to open the file.
std::string FindLmdbHeaderFault(const std::string& file);

/// Checks the pages of the newest tree in an open file, in the order of the keys and each once, so
/// that it can keep just ahead of cursors. Hold a transaction on that tree during every call, so
/// that no writer reuses its pages. Any number of threads may share one.
class LmdbPageCheck {
 public:
  static constexpr uint64_t kAll = UINT64_MAX;

  explicit LmdbPageCheck(int fd);
  ~LmdbPageCheck();

  /// Whether the pages that lead to the first `records` records are inside the file and well
  /// formed. If there are fewer records, whether their number is the declared one, too.
  std::string FindFault(uint64_t records);

 private:
  class Walk;

  /// So many records are known to be safe to reach.
  std::atomic<uint64_t> sound_ = 0;
  std::mutex mutex_;
  std::unique_ptr<Walk> walk_;
  std::string fault_;
};

}  // namespace caffe::db

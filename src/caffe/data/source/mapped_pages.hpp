#pragma once

#include <cstddef>
#include <future>
#include <mutex>

namespace caffe::core {

/// Keeps the pages of a read-only map of a file from piling up in the process. Those that it gives
/// back stay in the system's cache, and may be read again at any time. The map must outlive it.
class MappedPages {
 public:
  explicit MappedPages(size_t budget = size_t{256} << 20) : budget_(budget) {}

  /// Notes that reading at `start`, within the map, brings in `bytes`. Any thread may call it.
  void Touch(const void* start, size_t bytes);

 private:
  struct Span {
    const char* low = nullptr;
    const char* high = nullptr;
  };

  size_t budget_;
  std::mutex mutex_;
  size_t touched_ = 0;
  /// Since the last release, and between the last two.
  Span recent_, earlier_;
  /// Walking the page tables of a very large file would hold up a batch.
  std::future<void> releasing_;
};

}  // namespace caffe::core

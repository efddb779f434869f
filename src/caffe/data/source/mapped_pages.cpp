#include "caffe/data/source/mapped_pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <utility>

namespace caffe::core {

void MappedPages::Touch(const void* start, size_t bytes) {
  const auto* const at = static_cast<const char*>(start);
  const std::lock_guard lock(mutex_);
  if (recent_.low == nullptr) recent_ = {at, at};
  recent_ = {std::min(recent_.low, at), std::max(recent_.high, at)};
  touched_ += bytes;
  if (touched_ < budget_ || static_cast<size_t>(recent_.high - recent_.low) < budget_) return;

  // Records that were noted before the last release may have been read after it.
  if (earlier_.low == nullptr) earlier_ = recent_;
  const char* low = std::min(earlier_.low, recent_.low);
  const char* const high = std::max(earlier_.high, recent_.high);
  low -= reinterpret_cast<uintptr_t>(low) % sysconf(_SC_PAGESIZE);
  earlier_ = std::exchange(recent_, {});
  touched_ = 0;
  releasing_ = std::async(std::launch::async, [low, high] {
    madvise(const_cast<char*>(low), high - low, MADV_DONTNEED);  // A refusal only costs memory.
  });
}

}  // namespace caffe::core

// The offsets are those of LMDB's data format 1 on a 64-bit, little-endian machine.
#include "caffe/io/lmdb_pages.hpp"

#include <unistd.h>

#include <cstring>
#include <vector>

namespace caffe::db {
namespace {

class LmdbPage {
 public:
  static constexpr size_t kHeaderSize = 16;

  explicit LmdbPage(size_t size) : bytes_(size) {}

  bool Read(int fd, uint64_t number) {
    const auto size = static_cast<ssize_t>(bytes_.size());
    return pread(fd, bytes_.data(), size, static_cast<off_t>(number * size)) == size;
  }

  // Of the two meta pages.
  uint64_t root() const { return At<uint64_t>(128); }
  uint64_t transaction() const { return At<uint64_t>(144); }

  // Of branches and leaves.
  bool is_branch() const { return (At<uint16_t>(10) & 1) != 0; }
  int nodes() const { return (At<uint16_t>(12) - static_cast<int>(kHeaderSize)) / 2; }
  uint64_t child(int i) const {
    return At<uint32_t>(Node(i)) | uint64_t{At<uint16_t>(Node(i) + 4)} << 32;
  }
  uint64_t value_size(int i) const { return At<uint32_t>(Node(i)); }
  bool overflows(int i) const { return (At<uint16_t>(Node(i) + 4) & 1) != 0; }
  uint64_t overflow_page(int i) const {
    return At<uint64_t>(Node(i) + 8 + At<uint16_t>(Node(i) + 6));
  }

 private:
  template <typename T>
  T At(size_t offset) const {
    T value = 0;
    if (offset + sizeof(T) <= bytes_.size()) std::memcpy(&value, &bytes_[offset], sizeof(T));
    return value;
  }
  size_t Node(size_t i) const { return At<uint16_t>(kHeaderSize + 2 * i); }

  std::vector<char> bytes_;
};

}  // namespace

bool HoldsAllRecordPages(int fd, uint64_t file_size, uint64_t page_size) {
  LmdbPage page(page_size);
  LmdbPage other(page_size);
  if (!page.Read(fd, 0) || !other.Read(fd, 1)) return false;
  const uint64_t root = (other.transaction() > page.transaction() ? other : page).root();
  if (root == UINT64_MAX) return true;

  const uint64_t pages = file_size / page_size;
  std::vector<uint64_t> waiting = {root};
  for (uint64_t visits = 0; !waiting.empty(); ++visits) {
    // More visits than pages would be a cycle.
    if (visits > pages || waiting.back() >= pages || !page.Read(fd, waiting.back())) return false;
    waiting.pop_back();
    for (int i = 0; i < page.nodes(); ++i) {
      if (page.is_branch()) {
        waiting.push_back(page.child(i));
      } else if (page.overflows(i)) {
        const uint64_t first = page.overflow_page(i);
        const uint64_t end = first * page_size + LmdbPage::kHeaderSize + page.value_size(i);
        if (first >= pages || end > file_size) return false;
      }
    }
  }
  return true;
}

}  // namespace caffe::db

// The offsets are those of LMDB's data format 1 on a 64-bit, little-endian machine.
#include "caffe/format/database/lmdb_pages.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <cstring>
#include <vector>

#include "caffe/error.hpp"
#include "caffe/format/file/file.hpp"

namespace caffe::db {
namespace {

constexpr size_t kSmallestPage = 256;
constexpr size_t kLargestPage = 1 << 16;

class LmdbPage {
 public:
  static constexpr size_t kHeaderSize = 16;
  static constexpr size_t kNodeHeaderSize = 8;
  enum Kind { kBranch = 1, kLeaf = 2 };
  enum NodeFlag { kOverflows = 1, kDuplicates = 4 };

  explicit LmdbPage(std::string bytes) : bytes_(std::move(bytes)) {}
  /// What lies beyond the file reads as zeros.
  LmdbPage(int fd, uint64_t number, size_t size) : bytes_(size, '\0') {
    if (pread(fd, bytes_.data(), size, static_cast<off_t>(number * size)) < 0) bytes_.clear();
  }

  // Of the two meta pages.
  bool has_magic() const { return At<uint32_t>(16) == 0xbeefc0de; }
  size_t page_size() const { return At<uint32_t>(40); }
  bool allows_duplicates() const { return (At<uint16_t>(92) & 4) != 0; }
  uint64_t records() const { return At<uint64_t>(120); }
  uint64_t root() const { return At<uint64_t>(128); }
  uint64_t last_page() const { return At<uint64_t>(136); }
  uint64_t transaction() const { return At<uint64_t>(144); }

  // Of branches and leaves.
  uint64_t number() const { return At<uint64_t>(0); }
  int kind() const { return At<uint16_t>(10) & 0x6f; }
  int nodes() const { return (At<uint16_t>(12) - static_cast<int>(kHeaderSize)) / 2; }
  size_t node(size_t i) const { return At<uint16_t>(kHeaderSize + 2 * i); }
  size_t key_end(int i) const { return node(i) + kNodeHeaderSize + At<uint16_t>(node(i) + 6); }
  uint64_t child(int i) const { return value_size(i) | uint64_t{At<uint16_t>(node(i) + 4)} << 32; }
  uint64_t value_size(int i) const { return At<uint32_t>(node(i)); }
  bool has(int i, NodeFlag flag) const { return (At<uint16_t>(node(i) + 4) & flag) != 0; }
  uint64_t overflow_page(int i) const { return At<uint64_t>(key_end(i)); }

 private:
  template <typename T>
  T At(size_t offset) const {
    T value = 0;
    if (offset + sizeof(T) <= bytes_.size()) std::memcpy(&value, &bytes_[offset], sizeof(T));
    return value;
  }

  std::string bytes_;
};

}  // namespace

/// Goes through the tree of one meta page, and throws Error at the first fault.
class LmdbPageCheck::Walk {
 public:
  Walk(int fd, LmdbPage meta) : fd_(fd), meta_(std::move(meta)), page_size_(meta_.page_size()) {
    struct stat file {};
    if (fstat(fd, &file) != 0) throw Error(core::SystemReason(errno));
    size_ = std::min<uint64_t>(file.st_size, (meta_.last_page() + 1) * page_size_);
    seen_.resize(size_ / page_size_);
    if (meta_.root() != UINT64_MAX) pending_.push_back({meta_.root(), 1});
  }

  /// Returns the number of records passed so far, or kAll if the tree has fewer than `records`.
  uint64_t Pass(uint64_t records) {
    while (records_ < records && !pending_.empty()) {
      const Place next = pending_.back();
      pending_.pop_back();
      Visit(next);
    }
    if (records_ >= records) return records_;
    if (!meta_.allows_duplicates() && records_ != meta_.records()) {
      throw Error("it declares ", meta_.records(), " records, but holds ", records_);
    }
    return kAll;
  }

 private:
  struct Place {
    uint64_t page;
    int depth;
  };

  void Visit(const Place& place) {
    constexpr int kDeepest = 32;
    const uint64_t number = place.page;
    const int depth = place.depth;
    if (number >= seen_.size()) throw Error("page ", number, " lies beyond its end");
    const LmdbPage page(fd_, number, page_size_);
    const auto require = [&](bool sound) {
      if (!sound) throw Error("page ", number, " is malformed");
    };
    const bool leaf = page.kind() == LmdbPage::kLeaf;
    require(!seen_[number] && page.number() == number && page.nodes() > 0 && depth <= kDeepest);
    seen_[number] = true;
    if (leaf && leaf_depth_ == 0) leaf_depth_ = depth;
    require(leaf ? depth == leaf_depth_ : page.kind() == LmdbPage::kBranch);
    for (int i = page.nodes() - 1; i >= 0; --i) {
      require(page.node(i) >= LmdbPage::kHeaderSize + size_t{2} * page.nodes() &&
              page.key_end(i) <= page_size_);
      leaf ? require(HoldsValue(page, i)) : pending_.push_back({page.child(i), depth + 1});
    }
    if (leaf) records_ += page.nodes();
  }

  bool HoldsValue(const LmdbPage& leaf, int i) const {
    if (leaf.has(i, LmdbPage::kDuplicates) && !meta_.allows_duplicates()) return false;
    if (!leaf.has(i, LmdbPage::kOverflows))
      return leaf.key_end(i) + leaf.value_size(i) <= page_size_;
    const uint64_t first = leaf.overflow_page(i);
    return leaf.key_end(i) + sizeof(first) <= page_size_ && first < seen_.size() &&
           first * page_size_ + LmdbPage::kHeaderSize + leaf.value_size(i) <= size_;
  }

  int fd_;
  LmdbPage meta_;
  size_t page_size_;
  /// Of the part of the file that LMDB maps.
  uint64_t size_;
  std::vector<bool> seen_;
  /// The last comes next.
  std::vector<Place> pending_;
  int leaf_depth_ = 0;
  uint64_t records_ = 0;
};

std::string FindLmdbHeaderFault(const std::string& file) {
  constexpr uint64_t kLargestFile = uint64_t{1} << 56;
  const std::string start = core::ReadFile(file, 2 * kLargestPage);
  const LmdbPage first(start);
  if (!first.has_magic()) return "";  // LMDB says so itself.
  const size_t size = first.page_size();
  if (size < kSmallestPage || size > kLargestPage || !std::has_single_bit(size)) {
    return Text("it declares pages of ", size, " bytes");
  }
  if (start.size() < 2 * size) return "it ends inside its header";
  const LmdbPage second(start.substr(size));
  if (second.page_size() != size) return "its two headers disagree";
  const uint64_t last = std::max(first.last_page(), second.last_page());
  return last < kLargestFile / size ? "" : Text("it declares a page numbered ", last);
}

LmdbPageCheck::LmdbPageCheck(int fd) {
  const size_t size = LmdbPage(fd, 0, kSmallestPage).page_size();
  const LmdbPage metas[] = {{fd, 0, size}, {fd, 1, size}};
  const LmdbPage& newest = metas[metas[1].transaction() > metas[0].transaction() ? 1 : 0];
  // With a lock file, LMDB goes by the number's parity. In a sound file that is the same page.
  const LmdbPage& by_parity = metas[newest.transaction() % 2];
  try {
    if (&by_parity != &newest) Walk(fd, newest).Pass(kAll);
    walk_ = std::make_unique<Walk>(fd, by_parity);
  } catch (const Error& error) {
    fault_ = error.what();
  }
}

LmdbPageCheck::~LmdbPageCheck() = default;

std::string LmdbPageCheck::FindFault(uint64_t records) {
  if (records <= sound_) return "";
  const std::lock_guard lock(mutex_);
  try {
    if (fault_.empty()) sound_ = walk_->Pass(records);
  } catch (const Error& error) {
    fault_ = error.what();
  }
  return records <= sound_ ? "" : fault_;
}

}  // namespace caffe::db

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "caffe/util/db.hpp"

namespace caffe::core {

/// Finds a database's records by number, in bounded memory. It keeps enough of every n-th key to
/// seek it, and doubles n whenever it is full.
class KeyIndex {
 public:
  explicit KeyIndex(size_t most_bytes = size_t{16} << 20) : most_bytes_(most_bytes) {}

  /// Takes the next key. False if it does not follow the last in the order of their bytes.
  [[nodiscard]] bool Add(std::string key);
  /// Any number of threads may call this, each with its own cursor.
  void Find(int64_t entry, db::Cursor& cursor) const;

  int64_t size() const { return size_; }
  size_t bytes() const { return prefixes_.size() + ends_.size() * sizeof(uint32_t); }

 private:
  std::string_view Prefix(size_t i) const;
  void Thin();

  size_t most_bytes_;
  int64_t size_ = 0, stride_ = 1;
  std::string last_key_;
  /// End to end.
  std::string prefixes_;
  std::vector<uint32_t> ends_;
};

}  // namespace caffe::core

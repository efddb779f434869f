#include "caffe/data/source/key_index.hpp"

#include <algorithm>

namespace caffe::core {

bool KeyIndex::Add(std::string key) {
  if (size_ > 0 && key <= last_key_) return false;
  if (size_++ % stride_ == 0) {
    // The shortest prefix that sorts after the key before.
    const auto shared = std::ranges::mismatch(key, last_key_).in1 - key.begin();
    prefixes_.append(key, 0, shared + 1);
    ends_.push_back(prefixes_.size());
    if (bytes() > most_bytes_ && ends_.size() > 1) Thin();
  }
  last_key_ = std::move(key);
  return true;
}

std::string_view KeyIndex::Prefix(size_t i) const {
  const size_t start = i == 0 ? 0 : ends_[i - 1];
  return std::string_view(prefixes_).substr(start, ends_[i] - start);
}

void KeyIndex::Thin() {
  std::string prefixes;
  std::vector<uint32_t> ends((ends_.size() + 1) / 2);
  for (size_t i = 0; i < ends.size(); ++i) ends[i] = prefixes.append(Prefix(2 * i)).size();
  prefixes_ = std::move(prefixes);
  ends_ = std::move(ends);
  stride_ *= 2;
}

void KeyIndex::Find(int64_t entry, db::Cursor& cursor) const {
  cursor.Seek(Prefix(entry / stride_));
  for (int64_t steps = entry % stride_; steps > 0; --steps) cursor.Next();
}

}  // namespace caffe::core

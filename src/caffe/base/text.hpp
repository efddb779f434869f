// Lists in messages and in settings.
#pragma once

#include <algorithm>
#include <functional>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "caffe/error.hpp"

namespace caffe::core {

/// Streams `describe(item)` for each item, with `between` between them.
template <typename Items, typename Describe = std::identity>
std::string Joined(const Items& items, const char* between, Describe describe = {}) {
  std::ostringstream text;
  for (const char* gap = ""; const auto& item : items) {
    text << std::exchange(gap, between) << std::invoke(describe, item);
  }
  return text.str();
}

/// `"a", "b" and 3 more`, or `none`.
inline std::string QuotedList(std::vector<std::string> names, size_t most = 12) {
  if (names.empty()) return "none";
  const std::string more = names.size() > most ? Text(" and ", names.size() - most, " more") : "";
  names.resize(std::min(names.size(), most));
  return Text('"', Joined(names, R"(", ")"), '"', more);
}

/// A mark at the very end starts no further item, so an empty text has none.
inline std::vector<std::string> SplitAt(const std::string& text, char mark) {
  std::vector<std::string> items;
  std::istringstream list(text);
  for (std::string item; std::getline(list, item, mark);) items.push_back(item);
  return items;
}

}  // namespace caffe::core

// How deep a document nests. Boost's parsers recurse, so this is asked before they see it.
#pragma once

#include <algorithm>
#include <string_view>

namespace caffe {

inline int DepthOfJson(std::string_view text) {
  int depth = 0;
  int deepest = 0;
  bool quoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '\\') ++at;
    if (c == '"') quoted = !quoted;
    if (quoted) continue;
    if (c == '[' || c == '{') deepest = std::max(deepest, ++depth);
    if (c == ']' || c == '}') --depth;
  }
  return deepest;
}

/// The place of the '>' that ends the tag, comment or the like at the start of `text`, or npos.
inline size_t EndOfMarkup(std::string_view text) {
  using Marks = std::pair<std::string_view, std::string_view>;
  for (const auto& [start, end] : {Marks("<!--", "-->"), {"<![CDATA[", "]]>"}, {"<?", "?>"}}) {
    if (!text.starts_with(start)) continue;
    const size_t found = text.find(end, start.size());
    return found == std::string_view::npos ? found : found + end.size() - 1;
  }
  size_t at = text.find_first_of(">\"'");
  while (at < text.size() && text[at] != '>') {
    at = text.find(text[at], at + 1);
    if (at < text.size()) at = text.find_first_of(">\"'", at + 1);
  }
  return at;
}

inline int DepthOfXml(std::string_view text) {
  int depth = 0;
  int deepest = 0;
  for (size_t start = text.find('<'); start < text.size(); start = text.find('<')) {
    text.remove_prefix(start);
    const size_t end = EndOfMarkup(text);
    if (end >= text.size()) break;
    if (text[1] == '/') {
      depth = std::max(depth - 1, 0);
    } else if (text[1] != '!' && text[1] != '?' && text[end - 1] != '/') {
      deepest = std::max(deepest, ++depth);
    }
    text.remove_prefix(end);
  }
  return deepest;
}

}  // namespace caffe

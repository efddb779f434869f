// Text files as people save them. Every failure is a FileError with the file and, if any, the line.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace caffe::core {

/// Returns the text without a byte-order mark, with UTF-16 turned into UTF-8 and every line ending
/// into "\n". Other bytes stay as they are. Binary content is an error, which calls it `name`.
std::string DecodeText(std::string_view bytes, const std::string& name);
std::string ReadTextFile(const std::string& path);

inline constexpr std::string_view kNoBreakSpace = "\xc2\xa0";

/// Without the spaces, tabs and no-break spaces at both ends.
std::string_view Trim(std::string_view text);

struct TextLine {
  std::string text;
  /// Counted from 1.
  int line = 0;
};

/// The lines that are not blank, trimmed.
std::vector<TextLine> ReadLines(const std::string& path);

}  // namespace caffe::core

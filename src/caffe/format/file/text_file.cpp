#include "caffe/format/file/text_file.hpp"

#include <iconv.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "caffe/base/limits.hpp"
#include "caffe/error.hpp"
#include "caffe/format/file/file.hpp"

namespace caffe::core {
namespace {

constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";

/// The encoding that a byte-order mark names, or null if the bytes need no conversion.
const char* MarkedEncoding(std::string_view bytes) {
  using namespace std::string_view_literals;
  if (bytes.starts_with("\xff\xfe\0\0"sv) || bytes.starts_with("\0\0\xfe\xff"sv)) return "UTF-32";
  return bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff") ? "UTF-16" : nullptr;
}

std::string ToUtf8(std::string_view bytes, const std::string& name) {
  const char* encoding = MarkedEncoding(bytes);
  if (encoding == nullptr) return std::string(bytes);
  std::string text(bytes.size() / 2 * 3, '\0');
  char* in = const_cast<char*>(bytes.data());
  char* out = text.data();
  size_t unread = bytes.size(), room = text.size();
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    throw FileError(name, " is in ", encoding, ", which iconv lacks here; save it as UTF-8");
  }
  iconv(converter, &in, &unread, &out, &room);
  iconv_close(converter);
  if (unread > 0) {
    throw FileError(name, " is truncated or damaged: byte ", in - bytes.data(), " is not ",
                    encoding);
  }
  text.resize(text.size() - room);
  return text;
}

void RequireText(std::string_view text, const std::string& name, TextKind kind) {
  const bool expected =
      text.empty() || (kind == TextKind::kXml && text.find("<?xml") != std::string::npos);
  if (const std::string what = DescribeWrongFileType(text); !expected && !what.empty()) {
    throw FileError(name, ' ', what);
  }
  if (const size_t zero = text.find('\0'); zero != std::string_view::npos) {
    throw FileError(name, " is binary, or UTF-16 without a byte-order mark: line ",
                    std::ranges::count(text.substr(0, zero), '\n') + 1, " holds a zero byte");
  }
}

}  // namespace

std::string DecodeText(std::string_view bytes, const std::string& name, TextKind kind) {
  const std::string raw = ToUtf8(bytes, name);
  RequireText(raw, name, kind);
  std::string_view rest = raw;
  std::string text;
  text.reserve(rest.size());
  while (!rest.empty()) {
    // Files that were joined have marks in the middle too.
    if (rest.starts_with(kUtf8Mark) && (text.empty() || text.back() == '\n')) {
      rest.remove_prefix(kUtf8Mark.size());
      continue;
    }
    const size_t end = std::min(rest.find_first_of("\r\n"), rest.size());
    text += rest.substr(0, end);
    rest.remove_prefix(end);
    if (rest.empty()) break;
    text += '\n';
    rest.remove_prefix(rest.starts_with("\r\r\n") ? 3 : rest.starts_with("\r\n") ? 2 : 1);
  }
  return text;
}

std::string ReadTextBytes(const std::string& path, TextKind kind) {
  return ReadInput(path, kMostFileBytes, [&](std::string_view start) {
    if (MarkedEncoding(start) == nullptr) RequireText(start, path, kind);
  });
}

std::string ReadTextFile(const std::string& path, TextKind kind) {
  return DecodeText(ReadTextBytes(path, kind), path, kind);
}

std::string_view Trim(std::string_view text) {
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view blank : {std::string_view(" "), {"\t"}, kNoBreakSpace}) {
      if (text.starts_with(blank)) text.remove_prefix(blank.size());
      if (text.ends_with(blank)) text.remove_suffix(blank.size());
    }
  }
  return text;
}

std::string_view FirstWord(std::string_view text) {
  size_t end = 0;
  while (end < text.size() && text[end] != ' ' && text[end] != '\t' &&
         !text.substr(end).starts_with(kNoBreakSpace)) {
    ++end;
  }
  return text.substr(0, end);
}

std::vector<std::string_view> Words(std::string_view text) {
  std::vector<std::string_view> words;
  for (text = Trim(text); !text.empty(); text = Trim(text.substr(words.back().size()))) {
    words.push_back(FirstWord(text));
  }
  return words;
}

std::string_view Unquoted(std::string_view path) {
  const bool quoted = path.size() > 2 && path.front() == '"' && path.back() == '"';
  return quoted ? path.substr(1, path.size() - 2) : path;
}

std::optional<double> ParseNumber(std::string_view word) {
  if (word.starts_with('+')) word.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  if (error != std::errc() || end != word.data() + word.size()) return std::nullopt;
  return value;
}

std::optional<int> ParseWholeNumber(std::string_view word) {
  const double value = ParseNumber(word).value_or(NAN);
  const bool fits =
      value >= std::numeric_limits<int>::min() && value <= std::numeric_limits<int>::max();
  if (!fits || value != std::trunc(value)) return std::nullopt;
  return static_cast<int>(value);
}

std::vector<TextLine> ReadLines(const std::string& path) {
  const std::string text = ReadTextFile(path);
  std::vector<TextLine> lines;
  int number = 0;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find('\n', start), text.size());
    const std::string_view line = Trim(std::string_view(text).substr(start, end - start));
    ++number;
    if (!line.empty()) lines.push_back({std::string(line), number});
    start = end + 1;
  }
  return lines;
}

}  // namespace caffe::core

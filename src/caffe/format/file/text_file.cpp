#include "caffe/format/file/text_file.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "caffe/base/limits.hpp"
#include "caffe/error.hpp"
#include "caffe/format/file/file.hpp"

namespace caffe::core {
namespace {

constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";

void AppendUtf8(char32_t code, std::string& text) {
  const int extra = int{code >= 0x80} + int{code >= 0x800} + int{code >= 0x10000};
  constexpr unsigned kLead[] = {0x00, 0xc0, 0xe0, 0xf0};
  text += static_cast<char>(kLead[extra] | code >> 6 * extra);
  for (int i = extra - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> 6 * i & 0x3f));
}

std::string FromUtf16(std::string_view bytes, bool big_endian, const std::string& name) {
  if (bytes.size() % 2 != 0) throw FileError(name, " is truncated inside a UTF-16 character");
  const auto unit = [&](size_t at) -> char32_t {
    return uint8_t(bytes[at + size_t{!big_endian}]) << 8 | uint8_t(bytes[at + size_t{big_endian}]);
  };
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 2) {
    char32_t code = unit(at);
    if ((code & 0xfc00) == 0xd800 && at + 2 < bytes.size() && (unit(at + 2) & 0xfc00) == 0xdc00) {
      at += 2;
      code = 0x10000 + ((code & 0x3ff) << 10 | (unit(at) & 0x3ff));
    }
    AppendUtf8(code, text);
  }
  return text;
}

std::string ToUtf8(std::string_view bytes, const std::string& name) {
  using namespace std::string_view_literals;
  if (bytes.starts_with("\xff\xfe\0\0"sv) || bytes.starts_with("\0\0\xfe\xff"sv)) {
    throw FileError(name, " is in UTF-32; save it as UTF-8");
  }
  if (bytes.starts_with("\xff\xfe")) return FromUtf16(bytes, false, name);
  if (bytes.starts_with("\xfe\xff")) return FromUtf16(bytes, true, name);
  // Without a mark, UTF-16 shows in the zero halves of ASCII characters.
  if (bytes.size() >= 4 && bytes.size() % 2 == 0) {
    const auto zeros = [&](int at) { return bytes[at] == 0 && bytes[at + 2] == 0; };
    if (zeros(0) != zeros(1)) return FromUtf16(bytes, zeros(0), name);
  }
  return std::string(bytes);
}

}  // namespace

std::string DecodeText(std::string_view bytes, const std::string& name, TextKind kind) {
  const std::string raw = ToUtf8(bytes, name);
  std::string_view rest = raw;
  const bool expected =
      raw.empty() || (kind == TextKind::kXml && raw.find("<?xml") != std::string::npos);
  if (const std::string what = DescribeImpostor(raw); !expected && !what.empty()) {
    throw FileError(name, ' ', what);
  }
  if (rest.starts_with("{\\rtf"))
    throw FileError(name, " is rich text (RTF); save it as plain text");
  if (const size_t zero = rest.find('\0'); zero != std::string_view::npos) {
    throw FileError(name, " is binary, not text: line ",
                    std::ranges::count(rest.substr(0, zero), '\n') + 1, " holds a zero byte");
  }
  if (rest.ends_with('\x1a')) rest.remove_suffix(1);  // DOS's end of file.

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
  return ReadInput(path, kMostFileBytes,
                   [&](std::string_view start) { DecodeText(start, path, kind); });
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

#include "caffe/io/text_file.hpp"

#include <algorithm>

#include "caffe/error.hpp"
#include "caffe/io/file.hpp"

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

std::string DecodeText(std::string_view bytes, const std::string& name) {
  const std::string raw = ToUtf8(bytes, name);
  std::string_view rest = raw;
  if (const std::string what = DescribeImpostor(raw); !raw.empty() && !what.empty()) {
    throw FileError(name, ' ', what);
  }
  if (rest.find('\0') != std::string_view::npos) throw FileError(name, " is binary, not text");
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

std::string ReadTextFile(const std::string& path) { return DecodeText(ReadFile(path), path); }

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

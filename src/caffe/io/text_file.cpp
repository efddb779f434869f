#include "caffe/io/text_file.hpp"

#include <glog/logging.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "caffe/error.hpp"
#include "caffe/io/file.hpp"

namespace caffe::core {
namespace {

constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";
constexpr std::string_view kNoBreakSpace = "\xc2\xa0";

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

/// Also takes "+3", and "3.0" as NumPy and spreadsheets write it.
std::optional<int> ParseLabel(std::string_view word) {
  if (word.starts_with('+')) word.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  const bool fits =
      value >= std::numeric_limits<int>::min() && value <= std::numeric_limits<int>::max();
  if (error != std::errc() || end != word.data() + word.size() || !fits) return std::nullopt;
  const int label = static_cast<int>(value);
  return label == value ? std::optional(label) : std::nullopt;
}

/// Where the last word starts; 0 if there is only one.
size_t LastWordStart(std::string_view line) {
  size_t at = line.size();
  while (at > 0 && line[at - 1] != ' ' && line[at - 1] != '\t' &&
         !line.substr(0, at).ends_with(kNoBreakSpace)) {
    --at;
  }
  return at;
}

std::string Unquoted(std::string_view path) {
  const bool quoted = path.size() > 2 && path.front() == '"' && path.back() == '"';
  return std::string(quoted ? path.substr(1, path.size() - 2) : path);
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

std::vector<ListedImage> ReadImageList(const std::string& path) {
  const std::vector<TextLine> lines = ReadLines(path);
  if (lines.empty()) throw FileError(path, " is empty: it lists no images");
  const bool unlabelled = std::ranges::all_of(
      lines, [](const TextLine& line) { return LastWordStart(line.text) == 0; });

  std::vector<ListedImage> images;
  images.reserve(lines.size());
  for (const auto& [text, line] : lines) {
    const size_t start = LastWordStart(text);
    const std::string_view word = std::string_view(text).substr(start);
    const size_t comma = word.find_last_of(",;|");
    if (comma != std::string_view::npos && ParseLabel(word.substr(comma + 1))) {
      throw FileError(path, ':', line, ": \"", text, "\" has '", word[comma],
                      "' before its last number; each line needs a path, a space and one label");
    }
    if (unlabelled) {
      images.push_back({Unquoted(text), 0, line});
      continue;
    }
    if (start == 0) {
      throw FileError(path, ':', line, ": \"", text, "\" is not a path followed by a label");
    }
    const std::optional<int> label = ParseLabel(word);
    if (!label) {
      throw FileError(path, ':', line, ": the label \"", word,
                      "\" is not a 32-bit whole number; each line needs a path and a label");
    }
    images.push_back({Unquoted(Trim(std::string_view(text).substr(0, start))), *label, line});
  }
  LOG_IF(WARNING, unlabelled) << path << " has no labels; every image gets the label 0";
  return images;
}

}  // namespace caffe::core

#include "caffe/data/source/window_file.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string_view>

#include "caffe/error.hpp"
#include "caffe/format/file/text_file.hpp"

namespace caffe::core {
namespace {

/// Reads the words of a text file, however they are spread over its lines.
class WordReader {
 public:
  explicit WordReader(const std::string& path) : path_(path), lines_(ReadLines(path)) {}

  bool done() const { return rest_.empty() && next_line_ == lines_.size(); }
  /// That of the last word.
  int line() const { return lines_[next_line_ - 1].line; }

  template <typename... Parts>
  [[noreturn]] void Fail(const Parts&... parts) const {
    throw FileError(path_, ":", line(), ": ", parts...);
  }

  std::string_view Word(const char* what) {
    if (done()) Fail("the file ends where ", what, " should follow");
    if (rest_.empty()) rest_ = lines_[next_line_++].text;
    const std::string_view word = FirstWord(rest_);
    rest_ = Trim(rest_.substr(word.size()));
    return word;
  }

  int Whole(const char* what, std::string_view word) const {
    return Parsed(ParseWholeNumber(word), what, word);
  }
  int Whole(const char* what) { return Whole(what, Word(what)); }

  float Real(const char* what) {
    const std::string_view word = Word(what);
    const std::optional<double> value = ParseNumber(word);
    const bool fits = value && std::abs(*value) <= std::numeric_limits<float>::max();
    return static_cast<float>(Parsed(fits ? value : std::nullopt, what, word));
  }

  /// Words up to the end of the line, or up to where only numbers are left on it.
  std::string Path() {
    std::string_view word = Word("an image's path");
    const char* const start = word.data();
    const size_t last = rest_.find_last_not_of("0123456789.- \t\xc2\xa0");
    const size_t numbers = last == std::string_view::npos ? rest_.size() : rest_.size() - last - 1;
    while (rest_.size() > numbers) word = Word("");
    return std::string(Unquoted({start, word.data() + word.size()}));
  }

 private:
  template <typename T>
  T Parsed(std::optional<T> value, const char* what, std::string_view word) const {
    if (!value) Fail("expected ", what, ", but found \"", word, "\"");
    return *value;
  }

  std::string path_;
  std::vector<TextLine> lines_;
  size_t next_line_ = 0;
  std::string_view rest_;
};

Window ReadWindow(WordReader& words, size_t image) {
  return {.image = image,
          .label = words.Whole("a window's label"),
          .overlap = words.Real("a window's overlap"),
          .x1 = words.Whole("the whole number x1"),
          .y1 = words.Whole("the whole number y1"),
          .x2 = words.Whole("the whole number x2"),
          .y2 = words.Whole("the whole number y2"),
          .line = words.line()};
}

}  // namespace

WindowFile ReadWindowFile(const std::string& path) {
  WordReader words(path);
  if (words.done()) throw FileError("the window file ", path, " is empty");
  WindowFile file;
  while (!words.done()) {
    const std::string_view mark = words.Word("#");
    if (!mark.starts_with('#')) {
      words.Fail("expected the \"#\" that starts an image, but found \"", mark, "\"");
    }
    // Each window belongs to the image above it, whatever number that has.
    words.Whole("the image's number",
                mark == "#" ? words.Word("the image's number") : mark.substr(1));
    file.images.push_back({words.Path(), words.line()});
    const int channels = words.Whole("the image's channels");
    if (channels != 1 && channels != 3)
      words.Fail("an image has ", channels, " channels; use 1 or 3");
    file.channels = std::max(file.channels, channels);
    file.images.back().height = words.Whole("the image's height");
    file.images.back().width = words.Whole("the image's width");
    const int windows = words.Whole("the number of windows");
    if (windows < 0) words.Fail("the number of windows is ", windows);
    for (int i = 0; i < windows; ++i) {
      file.windows.push_back(ReadWindow(words, file.images.size() - 1));
    }
  }
  return file;
}

}  // namespace caffe::core

#include "caffe/data/window_file.hpp"

#include <algorithm>
#include <charconv>
#include <string_view>

#include "caffe/error.hpp"
#include "caffe/io/text_file.hpp"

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
    const std::string_view word = rest_.substr(0, rest_.find_first_of(" \t"));
    rest_ = Trim(rest_.substr(word.size()));
    return word;
  }

  template <typename T>
  T Number(const char* what) {
    const std::string_view word = Word(what);
    T value{};
    const auto [end, status] = std::from_chars(word.data(), word.data() + word.size(), value);
    if (status != std::errc() || end != word.data() + word.size()) {
      Fail("expected ", what, ", but found \"", word, "\"");
    }
    return value;
  }

  /// Words up to the end of the line, or up to where only numbers are left on it.
  std::string Path() {
    std::string_view word = Word("an image's path");
    const char* const start = word.data();
    while (rest_.find_first_not_of("0123456789.- \t") != std::string_view::npos) word = Word("");
    return {start, word.data() + word.size()};
  }

 private:
  std::string path_;
  std::vector<TextLine> lines_;
  size_t next_line_ = 0;
  std::string_view rest_;
};

Window ReadWindow(WordReader& words, size_t image) {
  return {.image = image,
          .label = words.Number<int>("a window's label"),
          .overlap = static_cast<float>(words.Number<double>("a window's overlap")),
          .x1 = words.Number<int>("the whole number x1"),
          .y1 = words.Number<int>("the whole number y1"),
          .x2 = words.Number<int>("the whole number x2"),
          .y2 = words.Number<int>("the whole number y2"),
          .line = words.line()};
}

}  // namespace

WindowFile ReadWindowFile(const std::string& path) {
  WordReader words(path);
  if (words.done()) throw FileError("the window file ", path, " is empty");
  WindowFile file;
  while (!words.done()) {
    if (const std::string_view mark = words.Word("#"); mark != "#") {
      words.Fail("expected the \"#\" that starts an image, but found \"", mark, "\"");
    }
    // Each window belongs to the image above it, whatever number that has.
    words.Number<int>("the image's number");
    file.images.push_back({words.Path(), words.line()});
    const int channels = words.Number<int>("the image's channels");
    if (channels != 1 && channels != 3)
      words.Fail("an image has ", channels, " channels; use 1 or 3");
    file.channels = std::max(file.channels, channels);
    words.Number<int>("the image's height");
    words.Number<int>("the image's width");
    for (auto left = words.Number<unsigned>("the number of windows"); left > 0; --left) {
      file.windows.push_back(ReadWindow(words, file.images.size() - 1));
    }
  }
  return file;
}

}  // namespace caffe::core

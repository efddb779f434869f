#include "caffe/format/image/image_list.hpp"

#include <algorithm>
#include <filesystem>
#include <optional>

#include "caffe/common.hpp"
#include "caffe/format/exact_label.hpp"
#include "caffe/format/file/text_file.hpp"

namespace caffe::core {
namespace {

/// Where the last word starts; 0 if there is only one.
size_t LastWordStart(std::string_view line) {
  size_t at = line.size();
  while (at > 0 && line[at - 1] != ' ' && line[at - 1] != '\t' &&
         !line.substr(0, at).ends_with(kNoBreakSpace)) {
    --at;
  }
  return at;
}

// These two throw an Error without the place.

ListedImage ParseLabelledImage(std::string_view text, bool unlabelled) {
  const size_t start = LastWordStart(text);
  const std::string_view word = text.substr(start);
  const size_t comma = word.find_last_of(",;|");
  if (comma != std::string_view::npos && ParseWholeNumber(word.substr(comma + 1))) {
    throw Error("\"", text, "\" has '", word[comma],
                "' before its last number; each line needs a path, a space and one label");
  }
  if (unlabelled) return {std::string(Unquoted(text))};
  if (start == 0) throw Error("\"", text, "\" is not a path followed by a label");
  const std::optional<int> label = ParseWholeNumber(word);
  if (!label) {
    throw Error("the label \"", word,
                "\" is not a 32-bit whole number; each line needs a path and a label");
  }
  return {std::string(Unquoted(Trim(text.substr(0, start)))), *label};
}

ListedImage ParseImageWithLabels(std::string_view text, size_t label_count) {
  ListedImage image;
  std::string_view rest = text;
  while (image.labels.size() < label_count) {
    const size_t start = LastWordStart(rest);
    const double value = ParseNumber(rest.substr(start)).value_or(NAN);
    if (start == 0 || std::isnan(value) || std::abs(value) > std::numeric_limits<float>::max()) {
      throw Error("\"", text, "\" ends in ", image.labels.size(), " numbers, after \"",
                  rest.substr(start), "\"; each line needs a path and ", label_count,
                  " numbers such as 3 or -0.5, with spaces between them");
    }
    // A number with a point or an exponent is a measurement, which may be rounded.
    if (rest.find_first_of(".eE", start) == std::string_view::npos) RequireExactLabel<float>(value);
    image.labels.push_back(static_cast<float>(value));
    rest = Trim(rest.substr(0, start));
  }
  if (const size_t start = LastWordStart(rest); start > 0 && ParseNumber(rest.substr(start))) {
    throw Error("\"", text, "\" ends in more than ", label_count,
                " numbers; if one of them is part of the path, put the path in double quotes");
  }
  std::ranges::reverse(image.labels);
  image.path = Unquoted(rest);
  return image;
}

bool IsJunkFileAt(const std::filesystem::path& path) {
  return IsJunkFile(path.filename().native());
}

/// Adds the paths, from `root`, of the files at any depth under `root / folder`.
void ListFiles(const std::filesystem::path& root, const std::filesystem::path& folder,
               std::vector<std::string>& files) {
  for (const auto& entry : std::filesystem::directory_iterator(root / folder)) {
    if (IsJunkFileAt(entry.path())) continue;
    const std::filesystem::path path = folder / entry.path().filename();
    if (entry.is_directory()) {
      ListFiles(root, path, files);
    } else {
      files.push_back(path);
    }
  }
}

ImageSet ReadClassFolders(const std::string& root) {
  ImageSet set{.classes = ListClassFolders(root)};
  std::vector<std::string> ignored;
  for (const auto& entry : std::filesystem::directory_iterator(root)) {
    if (!IsJunkFileAt(entry.path()) && !entry.is_directory())
      ignored.push_back(entry.path().filename());
  }
  if (set.classes.empty()) {
    throw FileError(root,
                    " holds no folders; put the images of each class in a folder of their own, or "
                    "name a list of images");
  }
  for (int label = 0; label < std::ssize(set.classes); ++label) {
    std::vector<std::string> files;
    ListFiles(root, set.classes[label], files);
    std::ranges::sort(files);
    const size_t before = set.images.size();
    for (std::string& file : files) {
      if (IsNamedLikeImage(file)) {
        set.images.push_back({std::move(file), label});
      } else {
        ignored.push_back(std::move(file));
      }
    }
    LOG_IF(WARNING, Caffe::root_solver() && set.images.size() == before)
        << "The class " << set.classes[label] << " (label " << label << ") of " << root
        << " has no images";
  }
  if (set.images.empty()) throw FileError("the folders in ", root, " hold no images");
  LOG_IF(WARNING, Caffe::root_solver() && !ignored.empty())
      << "Ignoring " << ignored.size() << " files of " << root
      << " that are not images in a class's folder, such as " << ignored.front();
  return set;
}

}  // namespace

std::string ListedImage::Place(const std::string& source) const {
  return line == 0 ? source : Text(source, ':', line);
}

std::vector<ListedImage> ReadImageList(const std::string& path, size_t label_count) {
  const std::vector<TextLine> lines = ReadLines(path);
  if (lines.empty()) throw FileError(path, " is empty: it lists no images");
  const bool unlabelled = std::ranges::all_of(
      lines, [](const TextLine& line) { return LastWordStart(line.text) == 0; });

  std::vector<ListedImage> images;
  images.reserve(lines.size());
  for (const auto& [text, line] : lines) {
    try {
      images.push_back(label_count > 0 ? ParseImageWithLabels(text, label_count)
                                       : ParseLabelledImage(text, unlabelled));
    } catch (const Error& error) {
      throw FileError(path, ':', line, ": ", error.what());
    }
    images.back().line = line;
  }
  LOG_IF(WARNING, unlabelled) << path << " has no labels; every image gets the label 0";
  return images;
}

std::vector<std::string> SplitListLine(std::string_view line) {
  std::vector<std::string> words;
  while (!(line = Trim(line)).empty()) {
    std::string_view word = FirstWord(line);
    if (line.starts_with('"')) {
      // It closes at the first quote that ends a word.
      size_t end = 1;
      while ((end = line.find('"', end)) != line.npos && !FirstWord(line.substr(end + 1)).empty())
        ++end;
      if (end == line.npos) throw Error("the quote in ", line, " is not closed");
      word = line.substr(0, end + 1);
    }
    words.emplace_back(Unquoted(word));
    line.remove_prefix(std::max<size_t>(word.size(), 1));
  }
  return words;
}

bool IsJunkFile(std::string_view name) {
  static const std::set<std::string_view> kNames = {
      "#recycle",  "#snapshot", "$RECYCLE.BIN", "$Recycle.Bin", "@Recently-Snapshot",
      "@Recycle",  "@eaDir",    "PaxHeader",    "PaxHeaders",   "System Volume Information",
      "Thumbs.db", "__MACOSX",  "__pycache__",  "desktop.ini",  "lost+found"};
  return name.starts_with('.') || name.starts_with("PaxHeaders.") || kNames.contains(name);
}

bool IsNamedLikeImage(const std::string& path) {
  static const std::set<std::string> kExtensions = {
      ".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpe",  ".jpeg", ".jpg",
      ".pbm",  ".pgm", ".png", ".pnm",  ".ppm",  ".tif",  ".tiff", ".webp"};
  std::string extension = std::filesystem::path(path).extension();
  std::ranges::transform(extension, extension.begin(),
                         [](unsigned char c) { return std::tolower(c); });
  return kExtensions.contains(extension);
}

std::vector<std::string> ListClassFolders(const std::string& root) {
  std::vector<std::string> classes;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(root, unreadable)) {
    if (!IsJunkFileAt(entry.path()) && entry.is_directory(unreadable))
      classes.push_back(entry.path().filename());
  }
  std::ranges::sort(classes);
  return classes;
}

ImageSet ReadImageSet(const std::string& source, size_t label_count) {
  std::error_code unknown;
  if (!std::filesystem::is_directory(source, unknown)) return {ReadImageList(source, label_count)};
  if (label_count > 0) {
    throw FileError(source,
                    " is a folder, which gives an image one label; label_count needs a list");
  }
  try {
    return ReadClassFolders(source);
  } catch (const std::filesystem::filesystem_error& error) {
    throw FileError("cannot read ", error.path1().native(), ": ", error.code().message());
  }
}

}  // namespace caffe::core


#include <algorithm>
#include <filesystem>
#include <vector>

#include "caffe/base/suggest.hpp"
#include "caffe/format/file/file.hpp"

namespace caffe::core {

namespace fs = std::filesystem;

/// The entry of `folder` that `name` may be meant for, or nothing.
static std::string SimilarEntry(const fs::path& folder, const std::string& name) {
  constexpr int kMostEntries = 2000;
  std::vector<std::string> names;
  std::error_code error;
  fs::directory_iterator entry(folder / ".", error);
  for (int seen = 0; !error && entry != end(entry) && seen < kMostEntries; ++seen) {
    names.push_back(entry->path().filename());
    entry.increment(error);
  }
  std::ranges::sort(names);
  const std::string* nearest = NearestName(name, names);
  return nearest != nullptr ? *nearest : "";
}

std::string HintForMissing(const std::string& path) {
  std::error_code unknown;
  if (fs::is_symlink(path, unknown)) return "; it is a symbolic link that leads nowhere";
  if (path.starts_with('~') || path.starts_with('$')) {
    return "; ~ and $ are not expanded, so write the path out";
  }
  if (path.find_first_of("\a\b\f\n\r\t\v") != std::string::npos) {
    return "; the path holds a control character: in a prototxt, write / between folders, not \\";
  }
  std::string with_slashes = path;
  std::ranges::replace(with_slashes, '\\', '/');
  fs::path found;
  for (const fs::path& part : fs::path(with_slashes)) {
    const std::string name =
        fs::exists(found / part, unknown) ? part.string() : SimilarEntry(found, part);
    if (name.empty() && !part.empty()) return "";
    found /= name;
  }
  return "; did you mean \"" + found.string() + "\"?";
}

}  // namespace caffe::core

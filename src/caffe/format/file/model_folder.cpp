#include "caffe/format/file/model_folder.hpp"

#include <pwd.h>
#include <unistd.h>

#include <set>

#include "caffe/base/environment.hpp"
#include "caffe/base/text.hpp"
#include "caffe/format/file/text_file.hpp"

namespace caffe::core {

namespace fs = std::filesystem;

static fs::file_status StatusOf(const fs::path& path) {
  std::error_code missing;
  return fs::status(path, missing);
}

fs::path ZooCache() {
  if (const fs::path folder = CacheFolder(); !folder.empty()) return folder / "zoo";
  const passwd* user = getpwuid(getuid());
  return fs::path(user != nullptr ? user->pw_dir : "") / ".cache/doppio/zoo";
}

std::optional<fs::path> FindModelFolder(const std::string& model) {
  const fs::file_status status = StatusOf(model);
  if (fs::is_directory(status)) return model;
  if (fs::exists(status) || model.empty() || fs::path(model).is_absolute()) return std::nullopt;
  if (fs::exists(StatusOf(ZooCache() / model / kDeployFile))) return ZooCache() / model;
  if (model.find_first_of("./") != std::string::npos && !model.starts_with("timm/"))
    return std::nullopt;
  throw FileError("cannot read ", model,
                  ": No such file or directory. If it is a name in the zoo, ",
                  "run `caffe zoo get ", model, "` first");
}

std::string WeightsBeside(const fs::path& net) {
  const fs::path folder = net.parent_path(), usual = folder / "weights.caffemodel";
  const fs::path namesake = fs::path(net).replace_extension(".caffemodel");
  const bool has_usual = fs::is_regular_file(StatusOf(usual));
  if (fs::is_regular_file(StatusOf(namesake)) && !(has_usual && net.filename() == kDeployFile))
    return namesake;
  if (has_usual) return usual;
  std::set<std::string> names;
  std::error_code unreadable;
  for (const auto& entry : fs::directory_iterator(folder / ".", unreadable)) {
    const std::string name = entry.path().filename();
    if (name.ends_with(".caffemodel") || name.ends_with(".caffemodel.h5")) names.insert(name);
  }
  if (names.size() > 1) {
    throw FileError(folder.empty() ? "." : folder.string(), " has several weights (",
                    Joined(names, ", "), "); choose with --weights");
  }
  return names.empty() ? fs::path() : folder / *names.begin();
}

std::vector<std::string> ReadLabels(const std::string& path) {
  const std::vector<TextLine> lines = ReadLines(path);
  std::vector<std::string> names;
  for (const TextLine& line : lines) {
    names.resize(line.line - lines.front().line);
    names.push_back(line.text);
  }
  return names;
}

}  // namespace caffe::core

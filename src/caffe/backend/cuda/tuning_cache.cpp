#include "caffe/backend/cuda/tuning_cache.hpp"

#include <glog/logging.h>

#include <fstream>
#include <sstream>

#include "caffe/error.hpp"

namespace caffe::core::cuda {

TuningCache::TuningCache(std::filesystem::path file) : file_(std::move(file)) {
  std::ifstream in(file_);
  for (std::string line; std::getline(in, line);) {
    std::istringstream fields(line);
    std::string key;
    Choice choice;
    if (std::getline(fields, key, '\t') && std::getline(fields, choice.family, '\t') &&
        fields >> choice.index && choice.index >= 0) {
      choices_[key] = choice;
    }
  }
}

static std::filesystem::path DefaultCacheFile() {
  for (const auto& [variable, below] : {std::pair{"CAFFE_CACHE_DIR", "."},
                                        {"XDG_CACHE_HOME", "doppio"},
                                        {"HOME", ".cache/doppio"}}) {
    const char* folder = std::getenv(variable);
    if (folder != nullptr && *folder != '\0')
      return std::filesystem::path(folder) / below / "tuning.tsv";
  }
  return {};
}

TuningCache& TuningCache::Default() {
  static TuningCache cache(DefaultCacheFile());
  return cache;
}

std::optional<TuningCache::Choice> TuningCache::Find(const std::string& key) {
  const std::lock_guard lock(mutex_);
  const auto found = choices_.find(key);
  return found == choices_.end() ? std::nullopt : std::optional(found->second);
}

void TuningCache::Add(const std::string& key, const Choice& choice) {
  const std::lock_guard lock(mutex_);
  choices_[key] = choice;
  if (file_.empty()) return;
  std::error_code reported_below;
  std::filesystem::create_directories(file_.parent_path().lexically_normal(), reported_below);
  std::ofstream out(file_, std::ios::app);
  out << Text(key, '\t', choice.family, '\t', choice.index, '\n') << std::flush;
  if (out) return;
  LOG(WARNING) << "Cannot write " << file_ << ", so kernels will be timed again in the next run; "
               << "set CAFFE_CACHE_DIR to a writable folder";
  file_.clear();
}

}  // namespace caffe::core::cuda

#pragma once

#include <filesystem>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

namespace caffe::core::cuda {

/// Remembers which candidate won each race, in a text file of "key<TAB>family<TAB>index" lines.
/// Processes only append to it, a line at a time, so several can share it. The last line for a key
/// counts, and lines that cannot be read are skipped. Safe from any thread.
class TuningCache {
 public:
  struct Choice {
    std::string family;
    int index = 0;
  };

  /// With an empty path, nothing outlives the object.
  explicit TuningCache(std::filesystem::path file);
  /// tuning.tsv in $CAFFE_CACHE_DIR, or else in $XDG_CACHE_HOME/doppio or ~/.cache/doppio.
  static TuningCache& Default();

  std::optional<Choice> Find(const std::string& key);
  void Add(const std::string& key, const Choice& choice);

 private:
  std::filesystem::path file_;
  std::mutex mutex_;
  std::unordered_map<std::string, Choice> choices_;
};

}  // namespace caffe::core::cuda

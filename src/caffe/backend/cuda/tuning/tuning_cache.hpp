#pragma once

#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <string>

namespace caffe::core::cuda {

/// Remembers the fastest candidate for each problem, in a text file. A line holds a key, the
/// members of a Choice and a checksum, with tabs between them. Processes append a line at a time,
/// so several can share the file, and the last line for a key counts. One that finds lines which it
/// cannot read writes the file anew without them. Safe from any thread.
class TuningCache {
 public:
  struct Choice {
    std::string family;
    int index = 0;
    int halvings = 0;
    /// The chosen kernel's note, which shows whether `index` still means the same kernel.
    std::string note;
  };

  /// With an empty path, nothing outlives the object.
  explicit TuningCache(std::filesystem::path file);
  /// tuning.tsv in the CacheFolder.
  static TuningCache& Default();

  std::optional<Choice> Find(const std::string& key);
  void Add(const std::string& key, const Choice& choice);

 private:
  bool ReadLine(const std::string& line);
  void Rewrite();
  void GiveUpFile();

  std::filesystem::path file_;
  std::mutex mutex_;
  std::map<std::string, Choice> choices_;
};

}  // namespace caffe::core::cuda

// Mean average precision, from the matches that DetectionEvaluate finds.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace caffe::core {

/// The columns of a row of DetectionEvaluate's top, and their number. A row whose image is -1 has,
/// in place of a score, its class's number of objects.
enum MatchColumn {
  kMatchImage,
  kMatchClass,
  kMatchScore,
  kMatchTruePositive,
  kMatchFalsePositive,
  kMatchColumns
};

/// How the curve of precision over recall becomes one number.
enum class ApVersion {
  /// The mean, at recalls 0, 0.1, ... 1, of the best precision there or beyond.
  kElevenPoints,
  /// The area under that best precision.
  kMaxIntegral,
  /// The area under the curve itself.
  kIntegral,
};

/// From a solver's `ap_version`.
std::optional<ApVersion> ParseApVersion(const std::string& name);

class AveragePrecisions {
 public:
  void Add(std::span<const float> rows);

  /// For each class whose objects were counted, even if it had none.
  std::map<int, double> ByClass(ApVersion version) const;
  std::vector<int> ClassesWithoutObjects() const;

 private:
  struct Match {
    float score;
    bool true_positive;
  };

  std::map<int, int64_t> objects_;
  std::map<int, std::vector<Match>> matches_;
};

}  // namespace caffe::core

#include "caffe/detection/metrics/average_precision.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace caffe::core {

std::optional<ApVersion> ParseApVersion(const std::string& name) {
  if (name == "11point") return ApVersion::kElevenPoints;
  if (name == "MaxIntegral") return ApVersion::kMaxIntegral;
  return name == "Integral" ? std::optional(ApVersion::kIntegral) : std::nullopt;
}

void AveragePrecisions::Add(std::span<const float> rows) {
  for (size_t at = 0; at + kMatchColumns <= rows.size(); at += kMatchColumns) {
    const float* row = &rows[at];
    const auto label = static_cast<int>(std::lround(row[kMatchClass]));
    if (row[kMatchImage] < 0) {
      objects_[label] += std::lround(row[kMatchScore]);
    } else if ((row[kMatchTruePositive] != 0 || row[kMatchFalsePositive] != 0) &&
               !std::isnan(row[kMatchScore])) {
      matches_[label].push_back({row[kMatchScore], row[kMatchTruePositive] != 0});
    }
  }
}

/// `precisions` holds the precision at each true positive, in the order of falling scores.
static double AreaOf(std::vector<double> precisions, int64_t objects, ApVersion version) {
  if (objects <= 0) return 0;
  for (int64_t i = std::ssize(precisions) - 2; i >= 0 && version != ApVersion::kIntegral; --i) {
    precisions[i] = std::max(precisions[i], precisions[i + 1]);
  }
  if (version != ApVersion::kElevenPoints) {
    return std::accumulate(precisions.begin(), precisions.end(), 0.0) /
           static_cast<double>(objects);
  }
  constexpr int kSteps = 10;
  double sum = 0;
  for (int step = 0; step <= kSteps; ++step) {
    const int64_t needed = std::max<int64_t>((step * objects + kSteps - 1) / kSteps, 1);
    if (needed <= std::ssize(precisions)) sum += precisions[needed - 1];
  }
  return sum / (kSteps + 1);
}

std::map<int, double> AveragePrecisions::ByClass(ApVersion version) const {
  std::map<int, double> by_class;
  for (const auto& [label, objects] : objects_) {
    const auto found = matches_.find(label);
    std::vector<Match> ranked = found != matches_.end() ? found->second : std::vector<Match>();
    std::ranges::stable_sort(ranked, std::greater(), &Match::score);
    std::vector<double> precisions;
    for (size_t i = 0; i < ranked.size(); ++i) {
      if (!ranked[i].true_positive) continue;
      precisions.push_back(static_cast<double>(precisions.size() + 1) / static_cast<double>(i + 1));
    }
    by_class[label] = AreaOf(std::move(precisions), objects, version);
  }
  return by_class;
}

std::vector<int> AveragePrecisions::ClassesWithoutObjects() const {
  std::vector<int> labels;
  for (const auto& [label, objects] : objects_) {
    if (objects == 0) labels.push_back(label);
  }
  return labels;
}

}  // namespace caffe::core

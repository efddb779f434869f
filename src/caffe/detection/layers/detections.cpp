#include "caffe/detection/layers/detections.hpp"

#include <algorithm>

namespace caffe::core {

void KeepBest(Detections& detections, int64_t most) {
  const auto better = [](const Detection& a, const Detection& b) {
    return a.score != b.score ? a.score > b.score : a.index < b.index;
  };
  if (most >= 0 && most < std::ssize(detections)) {
    std::nth_element(detections.begin(), detections.begin() + most, detections.end(), better);
    detections.resize(most);
  }
  std::sort(detections.begin(), detections.end(), better);
}

void Suppression::Apply(Detections& detections) const {
  float limit = threshold;
  auto end = detections.begin();
  for (const Detection& next : detections) {
    if (end - detections.begin() == most) break;
    const auto covers = [&](const Detection& kept) {
      return Overlap(kept.box, next.box, margin) > limit;
    };
    if (std::any_of(detections.begin(), end, covers)) continue;
    *end++ = next;
    if (limit > 0.5F) limit *= eta;
  }
  detections.erase(end, detections.end());
}

std::vector<float> DetectionRows(std::span<const Detections> images) {
  std::vector<float> rows;
  for (size_t n = 0; n < images.size(); ++n) {
    for (const Detection& each : images[n]) {
      rows.insert(rows.end(), {static_cast<float>(n), static_cast<float>(each.label), each.score});
      rows.insert(rows.end(), std::begin(each.box.edge), std::end(each.box.edge));
    }
  }
  if (!rows.empty()) return rows;
  rows.assign(images.size() * kDetectionColumns, -1);
  for (size_t n = 0; n < images.size(); ++n) rows[n * kDetectionColumns] = static_cast<float>(n);
  return rows;
}

}  // namespace caffe::core

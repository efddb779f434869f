#include "caffe/detection/layers/detections.hpp"

#include <algorithm>

namespace caffe::core {

void SortBestFirst(Detections& detections) {
  std::ranges::sort(detections, [](const Detection& a, const Detection& b) {
    return a.score != b.score ? a.score > b.score : a.index < b.index;
  });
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

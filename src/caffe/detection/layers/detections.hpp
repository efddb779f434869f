// Scored boxes.
#pragma once

#include <span>
#include <vector>

#include "caffe/detection/ops/boxes.hpp"

namespace caffe::core {

struct Detection {
  /// Never NaN.
  float score;
  /// Where it came from. Of equal scores, the lower one is the better.
  int index;
  int label;
  Box box;
};

using Detections = std::vector<Detection>;

/// The columns of a row of DetectionOutput's top, and their number.
enum DetectionColumn {
  kDetectionImage,
  kDetectionClass,
  kDetectionScore,
  kDetectionBox,
  kDetectionColumns = kDetectionBox + 4
};

void SortBestFirst(Detections& detections);

/// Rows of DetectionColumn for each image's detections. If no image has any, each gets one row of
/// its number and then -1s.
std::vector<float> DetectionRows(std::span<const Detections> images);

}  // namespace caffe::core

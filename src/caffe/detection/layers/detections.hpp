// Scored boxes, and non-maximum suppression.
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

/// Leaves the `most` best, or all if that is negative, with the best first.
void KeepBest(Detections& detections, int64_t most);

struct Suppression {
  /// A box goes if it overlaps a better one that stays by more than this.
  float threshold;
  /// For each box that stays, a threshold above 0.5 is multiplied by this.
  float eta = 1;
  /// Added to each side's length, as in BoxOf.
  float margin = 0;
  /// The largest number of boxes to keep, or -1 for no limit.
  int64_t most = -1;

  /// `detections` must have the best first, and keep their order.
  void Apply(Detections& detections) const;
};

/// Rows of DetectionColumn for each image's detections. If no image has any, each gets one row of
/// its number and then -1s.
std::vector<float> DetectionRows(std::span<const Detections> images);

}  // namespace caffe::core

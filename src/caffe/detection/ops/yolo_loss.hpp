#pragma once

#include "caffe/ops/op.hpp"

namespace caffe::core {

/// predictions (images x anchors x (5 + classes) x rows x columns), objects -> errors, slopes.
/// An error is a scaled difference between a prediction and its target, and a slope is that, or
/// that through the prediction's sigmoid. Each image has `most_objects` rows of class, centre and
/// size, of which those from the first without a width on are unused. It passes no gradient itself.
struct YoloErrors {
  static constexpr std::string_view kName = "YoloErrors";
  static constexpr int kMostAnchors = 32;
  /// The channels of one anchor's prediction.
  enum Channel { kX, kY, kWidth, kHeight, kObjectness, kFirstClass };

  int images, anchors, classes, rows, columns, most_objects;
  /// The widths and heights of all the net's anchors, in fractions of the image, and this layer's.
  int all_anchors;
  float sizes[kMostAnchors][2];
  int mask[kMostAnchors];
  float ignored_overlap, box_scale, object_scale, class_scale;
  bool through_sigmoid;

  void Differentiate(Tape& /*tape*/) const {}
};

}  // namespace caffe::core

#pragma once

#include "caffe/data/augment/box.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

/// Throws Error, naming the field, if the sizes make no sense.
void CheckResize(const ResizeParameter& param);

/// Where resizing and padding put an image. The arrays are by axis, as for BoxOf: x, then y.
struct ResizeFit {
  /// Throws Error if the result would be too large.
  static ResizeFit Of(const ResizeParameter& param, int width, int height);
  static ResizeFit Unchanged(int width, int height) { return {{width, height}, {width, height}}; }

  /// The image's part of the result, in fractions.
  Box Shown() const;

  /// The image is scaled to `scaled` pixels, which start at `before` in a result of `padded`.
  int scaled[2], padded[2], before[2] = {};
};

/// Whether boxes are fractions of height_scale and width_scale, and not of the image.
inline bool ScalesBoxes(const ResizeParameter& param) {
  return param.resize_mode() == ResizeParameter::FIT_SMALL_SIZE && param.height_scale() > 0 &&
         param.width_scale() > 0;
}

/// A box of the net's input, in the pixels of the image that `param` made it from, and cut to them.
Box InOriginalPixels(const ResizeParameter& param, const Box& box, int width, int height);

}  // namespace caffe::core

// Resizing and padding as tables of weights, which the CPU or the GPU then applies.
#pragma once

#include <optional>
#include <vector>

#include "caffe/data/augment/warp_math.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

struct Resampling {
  /// One of OpenCV's five filters. Without one it is bilinear, with a triangle that widens as the
  /// image shrinks, so that it does not alias.
  std::optional<ResizeParameter::Interp_mode> filter;
  ResizeParameter::Pad_mode padding = ResizeParameter::CONSTANT;
  /// The image is read at 1 / `reduction` of its size. OpenCV's filters need 1.
  int reduction = 1;
};

/// One axis: the pixels `view` of an image of `image` pixels, which may reach beyond it, are scaled
/// to `scaled`. The output is `size` of those from `start` on, and padding where it is beyond them.
struct ResampledAxis {
  int image;
  Interval view;
  int scaled, start, size;
};

/// Appends a FilterLine for each output pixel of the axis, and their weights. Returns the pixels of
/// the reduced image that they read, at least one. FilterLine::first counts from the first of them,
/// but FilterLine::nearest from the edge of the whole image.
Interval AppendFilterLines(const ResampledAxis& axis, Resampling resampling,
                           std::vector<FilterLine>& lines, std::vector<float>& weights);

}  // namespace caffe::core

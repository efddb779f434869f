// The exact sums of an int8 convolution, for some pixels and one chunk of outputs.
#pragma once

#include "caffe/backend/cpu/int8/filters.hpp"

namespace caffe::core::cpu {

struct Int8Sums {
  /// The channels-last codes of an image, or of a padded band of it. They have 16 bits if
  /// the filters widen them and are not depthwise.
  const std::byte* image;
  /// In bytes: where each pixel's window starts, and each run of taps within a window.
  const int32_t *pixel_offsets, *run_offsets;
  int pixels;
  const std::byte* filters;
  /// What each of the chunk's sums starts from.
  const int32_t* starts;
  /// Gets kChunkOutputs for each pixel.
  int32_t* sums;
  /// Moves on through the weights that are needed next, which are fetched meanwhile.
  const std::byte* upcoming;
  size_t upcoming_step;

  /// The step that fetches a whole chunk while this many pixels of another are summed.
  static size_t UpcomingStep(const Int8Filters& layout, int pixels);
  void Sum(const Int8Filters& layout, int chunk);
};

}  // namespace caffe::core::cpu

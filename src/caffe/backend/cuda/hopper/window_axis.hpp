#pragma once

namespace caffe::core::cuda::hopper {

inline constexpr int kBox = 64;

/// One spatial axis of the image that the kernel's window slides over.
struct WindowAxis {
  int size, places, taps, stride, dilation;
  /// The corners of the TMA's im2col bounding box. `lower` is the first tap of the first window,
  /// counted from the image's start, and `upper` that of the last window, counted from its end.
  int lower, upper;
};

}  // namespace caffe::core::cuda::hopper

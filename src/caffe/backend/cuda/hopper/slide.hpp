#pragma once

namespace caffe::core::cuda::hopper {

inline constexpr int kBox = 64;

/// One spatial axis of the image that the kernel's window slides over.
struct Slide {
  int size, places, taps, stride, dilation;
  /// Where the window's first tap lies, at its first place and beyond the image's end at its last.
  int lower, upper;
};

}  // namespace caffe::core::cuda::hopper

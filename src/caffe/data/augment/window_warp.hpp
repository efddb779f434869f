#pragma once

#include <opencv2/core/mat.hpp>

#include "caffe/data/source/window_file.hpp"

namespace caffe::core {

struct WarpOptions {
  /// The side of the output.
  int size = 0;
  /// How much of the output, on each side, shows what surrounds the window. Less than size / 2.
  int context = 0;
  /// Whether a window first grows to a square about its centre.
  bool square = false;
};

/// Pixels, and where they go in the output. What they leave uncovered lay outside the image.
struct WarpedWindow {
  cv::Mat pixels;
  int top = 0, left = 0;
};

/// Throws Error if the window is empty or misses the image, or if it leaves the image while the
/// options ask for neither context nor a square.
WarpedWindow WarpWindow(const cv::Mat& image, const Window& window, const WarpOptions& options,
                        bool mirror);

}  // namespace caffe::core

// A convolution as the TMA sees it. Everything moves in boxes that are `run` channels wide, and
// what lies beyond a tensor's edges arrives as zeros.
#pragma once

#include <cuda.h>

#include "caffe/backend/cuda/convolution/convolution.hpp"
#include "caffe/backend/cuda/hopper/window_axis.hpp"

namespace caffe::core::cuda::hopper {

/// A data gradient is the correlation of dy with the flipped weights, so in that direction the
/// image is dy. In the others it is x.
class Operands {
 public:
  /// Nothing if the TMA cannot describe them.
  static std::optional<Operands> Of(const ConvolutionProblem& problem);

  /// Boxes of `pixels` places of the window, for one tap.
  CUtensorMap Image(const void* memory, int pixels) const;
  /// Boxes of `rows` outputs, for one tap and group.
  CUtensorMap Weights(const void* memory, int rows = kBox) const;
  /// A matrix with a row for each place of the window and `results` columns, in boxes of `rows`.
  /// `pitch` is that of its layout.
  CUtensorMap Result(const void* memory, int rows, int pitch) const;

  /// Whether the image is a matrix with a row for each place.
  bool flat() const {
    return taps() == 1 && across.stride * down.stride == 1 && across.lower == 0 &&
           down.lower == 0 && across.upper == 0 && down.upper == 0 &&
           row_pitch == pixel_pitch * across.size;
  }
  int taps() const { return across.taps * down.taps; }
  int places() const { return batch * down.places * across.places; }

  DType dtype;
  int batch, groups;
  WindowAxis across, down;
  /// The image's channels, and how far apart its pixels and rows are. Where pixels are narrow, a
  /// row of the window counts as one wide pixel, and those overlap.
  int channels, pixel_pitch, row_pitch;
  int results;
  /// The input and output channels of one group of the weights, and their taps.
  int inputs, outputs, weight_taps;
  int run;
};

}  // namespace caffe::core::cuda::hopper

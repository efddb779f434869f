// The ops of nets for optical flow.
#pragma once

#include "caffe/ops/op.hpp"

namespace caffe::core {

/// a, b (both batch x channels x height x width) -> batch x displacements x rows x columns: the
/// mean, over a patch and the channels, of the product of a and the displaced b. Both have `pad`
/// zeros around them. Grad<Correlation>: dy, a, b -> da?, db?.
struct Correlation {
  static constexpr std::string_view kName = "Correlation";
  int pad, patch, most_displacement, stride, displacement_stride;
  /// Takes absolute differences in place of products.
  bool subtracts;

  /// The displacements along one axis.
  CAFFE_HOST_DEVICE int across() const { return most_displacement / displacement_stride * 2 + 1; }
  CAFFE_HOST_DEVICE int Displacement(int index) const {
    return (index - across() / 2) * displacement_stride;
  }
  /// The first pixel of the patch of a for this row or column of the result.
  CAFFE_HOST_DEVICE int Corner(int index) const { return index * stride + most_displacement - pad; }

  void Differentiate(Tape& tape) const {
    tape.Emit(Grad<Correlation>{*this}, {tape.dy(), tape.in(0), tape.in(1)}, {0, 1});
  }
};

/// image, flow (batch x 2 x height x width; x, then y) -> the image, read bilinearly at each pixel
/// plus its flow; 0 where that is beyond the outermost pixels.
/// Grad<FlowWarp>: dy, image, flow -> dimage?, dflow?.
struct FlowWarp {
  static constexpr std::string_view kName = "FlowWarp";

  void Differentiate(Tape& tape) const {
    tape.Emit(Grad<FlowWarp>{*this}, {tape.dy(), tape.in(0), tape.in(1)}, {0, 1});
  }
};

}  // namespace caffe::core

// Resampling along one axis. Every filter is separable, so an image takes one op for each axis.
#pragma once

#include "caffe/ops/op.hpp"

namespace caffe::core {

/// x -> y, which has another size along `axis`. Grad<Interpolate>: dy -> dx.
struct Interpolate {
  static constexpr std::string_view kName = "Interpolate";
  enum class Filter {
    kNearest,  ///< Takes the pixel at the position, rounded down.
    kLinear,
    kCubic
  };
  /// Pixel i of y lies at (i + shift) * numerator / denominator + offset among the source pixels.
  struct Positions {
    double shift = 0, numerator = 1, denominator = 1, offset = 0;
  };

  int axis;
  /// The source pixels are `sources` of those of x, from pixel `first` on.
  int first, sources;
  Positions positions;
  Filter filter;
  /// The `a` of Keys's cubic convolution kernel.
  double cubic_coefficient = 0;
  /// Widens the filter, to antialias. It is at least 1.
  double stretch = 1;
  /// Whether positions beyond the edge get no weight. Otherwise they repeat the edge's pixel.
  bool exclude_outside = false;

  void Differentiate(Tape& tape) const { tape.Emit(Grad<Interpolate>{*this}, {tape.dy()}, {0}); }
};

}  // namespace caffe::core

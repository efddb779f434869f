#pragma once

#include "caffe/ops/op.hpp"

namespace caffe::core {

/// Pooling windows along one axis. Window `i` starts at `i * stride - pad`.
struct PoolAxis {
  int kernel, stride, pad;

  /// The pixels that window `i` covers are [Begin(i), End(i, size)). A last window that the
  /// rounding up placed beyond the image covers none.
  CAFFE_HOST_DEVICE int Start(int i) const { return i * stride - pad; }
  CAFFE_HOST_DEVICE int Begin(int i) const { return Start(i) > 0 ? Start(i) : 0; }
  CAFFE_HOST_DEVICE int End(int i, int size) const {
    return Start(i) + kernel < size ? Start(i) + kernel : size;
  }
  /// An average's divisor along this axis: padding counts, but not what hangs beyond it.
  CAFFE_HOST_DEVICE int Span(int i, int size) const {
    const int span = End(i, size + pad) - Start(i);
    return span > 0 ? span : 1;
  }
  /// The windows that cover pixel `at` are [First(at), Last(at, windows)].
  CAFFE_HOST_DEVICE int First(int at) const {
    return at + pad < kernel ? 0 : (at + pad - kernel) / stride + 1;
  }
  CAFFE_HOST_DEVICE int Last(int at, int windows) const {
    return (at + pad) / stride < windows ? (at + pad) / stride : windows - 1;
  }
};

/// Windows over the last two axes.
struct PoolGeometry {
  PoolAxis rows, columns;

  /// The input is batch x channels x ... x height x width. Throws Error if no window fits.
  Shape OutputShape(const Shape& image, bool round_up) const;
};

/// x -> y, argmax?. The first of equal maxima wins, and an empty window gives 0.
/// Grad<MaxPool>: dy, argmax -> dx.
struct MaxPool {
  static constexpr std::string_view kName = "MaxPool";
  /// kArgmax is declared as int32: the winner's row * width + column, or -1 for an empty window.
  /// Unless `public_argmax`, a back end may store it in any form that its gradient kernel reads.
  enum Out { kY, kArgmax };
  PoolGeometry geometry;
  bool public_argmax = false;

  void Differentiate(Tape& tape) const {
    if (tape.dy() != kAbsent) tape.Emit(Grad<MaxPool>{*this}, {tape.dy(), tape.out(kArgmax)}, {0});
  }
};

/// A public argmax -> the same numbers in the net's real type. They pass no gradient back.
struct PoolMask {
  static constexpr std::string_view kName = "PoolMask";

  void Differentiate(Tape& /*tape*/) const {}
};

/// x -> y. Grad<AveragePool>: dy -> dx.
struct AveragePool {
  static constexpr std::string_view kName = "AveragePool";
  PoolGeometry geometry;

  void Differentiate(Tape& tape) const { tape.Emit(Grad<AveragePool>{*this}, {tape.dy()}, {0}); }
};

}  // namespace caffe::core

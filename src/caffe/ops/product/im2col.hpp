#pragma once

#include "caffe/ops/op.hpp"

namespace caffe::core {

/// images (planes x space...) -> columns (planes x kernel... x windows...): what each tap of a
/// convolution's kernel reads in each window, with 0 for padding. Grad<Im2col>: dcolumns ->
/// dimages.
struct Im2col {
  static constexpr std::string_view kName = "Im2col";
  static constexpr int kMaxRank = 10;
  struct Axis {
    int size, kernel, stride, pad, dilation, windows;
  };
  int64_t planes = 0;
  int rank = 0;
  Axis axes[kMaxRank] = {};

  /// Adds an innermost spatial axis. Throws Error if its numbers are impossible.
  void AddAxis(int64_t size, int64_t kernel, int64_t stride, int64_t pad, int64_t dilation);
  /// The product of one field over the spatial axes.
  int64_t Count(int Axis::*field) const;

  void Differentiate(Tape& tape) const { tape.Emit(Grad<Im2col>{*this}, {tape.dy()}, {0}); }
};

}  // namespace caffe::core

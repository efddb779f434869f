#pragma once

#include "caffe/ops/op.hpp"

namespace caffe::core {

/// a (rows x depth), b (depth x columns) -> a * b, for each of `batch` pairs. The operands' own
/// shapes do not matter.
struct MatMul {
  static constexpr std::string_view kName = "MatMul";
  enum In { kA, kB };
  int64_t batch, rows, depth, columns;
  /// Whether that factor is stored the other way round.
  bool transpose_a = false, transpose_b = false;

  void Differentiate(Tape& tape) const {
    const ValueId a = tape.in(kA), b = tape.in(kB), dy = tape.dy();
    if (transpose_a) {
      tape.Emit(MatMul{batch, depth, columns, rows, transpose_b, true}, {b, dy}, {kA});
    } else {
      tape.Emit(MatMul{batch, rows, columns, depth, false, !transpose_b}, {dy, b}, {kA});
    }
    if (transpose_b) {
      tape.Emit(MatMul{batch, columns, rows, depth, true, transpose_a}, {dy, a}, {kB});
    } else {
      tape.Emit(MatMul{batch, depth, rows, columns, !transpose_a, false}, {a, dy}, {kB});
    }
  }
};

}  // namespace caffe::core

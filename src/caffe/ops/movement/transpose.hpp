#pragma once

#include <optional>

#include "caffe/ops/op.hpp"

namespace caffe::core {

/// x -> y, whose axis k is axis `order[k]` of x. The operands' own shapes do not matter: x is read
/// as `from`.
struct Transpose {
  static constexpr std::string_view kName = "Transpose";
  static constexpr int kMaxRank = 32;
  Shape from;
  std::vector<int> order;

  Shape to() const {
    Shape shape = from;
    for (int k = 0; k < from.rank(); ++k) shape[k] = from[order[k]];
    return shape;
  }

  /// The transposition of each of `batch` matrices.
  static Transpose OfMatrices(int64_t batch, int64_t rows, int64_t columns) {
    return {{batch, rows, columns}, {0, 2, 1}};
  }

  /// If it only swaps two runs of axes after the first: x as batch x rows x columns.
  std::optional<Shape> AsMatrices() const {
    const int rank = from.rank();
    if (rank < 3 || order[0] != 0 || order[1] == 1) return std::nullopt;
    for (int k = 2; k < rank; ++k) {
      if (order[k] != order[k - 1] % (rank - 1) + 1) return std::nullopt;
    }
    return Shape{from[0], from.count(1, order[1]), from.count(order[1])};
  }

  void Differentiate(Tape& tape) const {
    Transpose back{to(), order};
    for (int k = 0; k < from.rank(); ++k) back.order[order[k]] = k;
    tape.Emit(back, {tape.dy()}, {0});
  }
};

}  // namespace caffe::core

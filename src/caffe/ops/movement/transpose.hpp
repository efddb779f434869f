#pragma once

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

  void Differentiate(Tape& tape) const {
    Transpose back{to(), order};
    for (int k = 0; k < from.rank(); ++k) back.order[order[k]] = k;
    tape.Emit(back, {tape.dy()}, {0});
  }
};

}  // namespace caffe::core

#pragma once

#include "caffe/ops/op.hpp"

namespace caffe::core {

/// x -> the same elements, in the opposite order along `axis`.
struct Reverse {
  static constexpr std::string_view kName = "Reverse";
  int axis;

  void Differentiate(Tape& tape) const { tape.Emit(*this, {tape.dy()}, {0}); }
};

}  // namespace caffe::core

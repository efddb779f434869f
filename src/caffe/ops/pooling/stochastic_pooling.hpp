// Stochastic pooling (Zeiler and Fergus, 2013), for inputs that are not negative.
#pragma once

#include "caffe/ops/pooling/pooling.hpp"

namespace caffe::core {

/// x, key -> y, choice. Each window gives one of its pixels, drawn with odds in proportion to its
/// value. `choice` has the form of a public MaxPool::kArgmax.
/// Grad<StochasticPool>: dy, choice -> dx.
struct StochasticPool {
  static constexpr std::string_view kName = "StochasticPool";
  enum In { kX, kKey };
  enum Out { kY, kChoice };
  PoolGeometry geometry;
  uint64_t stream = 0;

  void Differentiate(Tape& tape) const {
    tape.Emit(Grad<StochasticPool>{*this}, {tape.dy(), tape.out(kChoice)}, {kX});
  }
};

/// x -> the expected result of StochasticPool: each window's sum of squares over its sum.
/// Grad<ExpectedPool>: dy, x -> dx.
struct ExpectedPool {
  static constexpr std::string_view kName = "ExpectedPool";
  PoolGeometry geometry;

  void Differentiate(Tape& tape) const {
    tape.Emit(Grad<ExpectedPool>{*this}, {tape.dy(), tape.in(0)}, {0});
  }
};

}  // namespace caffe::core

// Ops that summarise a tensor along some of its axes.
#pragma once

#include "caffe/ops/loss/softmax.hpp"

namespace caffe::core {

/// x (rows x length) -> `factor` times the sum of a term over each row.
/// Grad<Reduce>: dy, x? -> dx, where x is absent for Term::kPlain.
struct Reduce {
  static constexpr std::string_view kName = "Reduce";
  enum class Term { kPlain, kAbsolute, kSquare };
  int64_t rows, length;
  Term term;
  double factor;

  void Differentiate(Tape& tape) const {
    tape.Emit(Grad<Reduce>{*this}, {tape.dy(), term == Term::kPlain ? kAbsent : tape.in(0)}, {0});
  }
};

/// x (outer x classes x inner) -> y (outer x parts x k x inner): the k largest along the classes,
/// largest first. The parts are their positions, their values, or both in that order. NaN is the
/// largest. It has no gradient.
struct TopK {
  static constexpr std::string_view kName = "ArgMax";
  ClassAxes axes;
  int64_t k;
  bool positions, values;
  /// Whether the first of equal values comes first, and not the last.
  bool prefer_first;
};

}  // namespace caffe::core

#pragma once

#include "caffe/ops/loss/softmax.hpp"

namespace caffe::core {

/// x (outer x classes x inner) -> y, gains (outer x inner). y = x * gain, where the gain is
/// 1 / sqrt(epsilon + the sum of x^2 over the classes). Grad<UnitLength>: dy, y, gains -> dx.
struct UnitLength {
  static constexpr std::string_view kName = "UnitLength";
  enum Out { kY, kGains };
  ClassAxes axes;
  double epsilon;

  void Differentiate(Tape& tape) const {
    if (tape.dy() == kAbsent) return;
    tape.Emit(Grad<UnitLength>{*this}, {tape.dy(), tape.out(kY), tape.out(kGains)}, {0});
  }
};

}  // namespace caffe::core

#pragma once

#include "caffe/ops/op.hpp"

namespace caffe::core {

/// x (outer x channels x inner), slopes (channels) -> x where positive, and slope * x elsewhere.
/// Grad<Prelu>: dy, x, slopes -> dx?, dslopes?.
struct Prelu {
  static constexpr std::string_view kName = "PReLU";
  int64_t outer, channels, inner;

  void Differentiate(Tape& tape) const {
    tape.Emit(Grad<Prelu>{*this}, {tape.dy(), tape.in(0), tape.in(1)}, {0, 1});
  }
};

}  // namespace caffe::core

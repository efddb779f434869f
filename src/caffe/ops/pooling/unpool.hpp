#pragma once

#include "caffe/ops/op.hpp"

namespace caffe::core {

/// x, places -> y, which is 0 but for each value of x at its place, row * width + column, in its
/// own plane. The last of several with one place wins. A place of -1 is none, and any other outside
/// the plane is a LabelFault. Grad<Unpool>: dy, places -> dx, which is dy at each value's place.
struct Unpool {
  static constexpr std::string_view kName = "Unpool";
  enum In { kX, kPlaces };

  void Differentiate(Tape& tape) const {
    tape.Emit(Grad<Unpool>{*this}, {tape.dy(), tape.in(kPlaces)}, {kX});
  }
};

}  // namespace caffe::core

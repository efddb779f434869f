#pragma once

#include "caffe/ops/normalization/normalize.hpp"

namespace caffe::core {

/// Grad<Lrn>, then the BiasGrad of the ReLU whose output x is: dy, x -> dz, the bias's gradient.
/// Only the CUDA back end has this op, for what `Fits`.
struct GatedLrnGrad {
  static constexpr std::string_view kName = "GatedLRNGrad";
  enum Out { kDz, kDBias };
  Lrn forward;

  static bool Fits(const Lrn& lrn, const Shape& x) {
    return (lrn.size == 3 || lrn.size == 5) && x.count() > 0 && x.channels() % 8 == 0;
  }
};

}  // namespace caffe::core

#pragma once

#include "caffe/backend/kernel.hpp"

namespace caffe::core {

/// The least that a step must do, whatever its kernel really does.
struct Cost {
  /// Two for each multiply-add in the definition of a convolution or inner product. Other ops
  /// count none: memory, not arithmetic, bounds them.
  double operations = 0;
  /// The size of its operands, each counted once.
  double bytes = 0;
};

Cost CostOf(const Op& op, const Signature& signature);

}  // namespace caffe::core

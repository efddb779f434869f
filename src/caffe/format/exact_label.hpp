#pragma once

#include <algorithm>
#include <cstdint>

#include "caffe/error.hpp"

namespace caffe::core {

/// Throws Error if `Real` would round this whole number, since two labels could then become one.
template <typename Real>
void RequireExactLabel(double label) {
  if (static_cast<Real>(label) == label) return;
  throw Error("the label ", std::to_string(static_cast<int64_t>(std::clamp(label, -9e18, 9e18))),
              " cannot be held in a float, which is exact only up to 16777216; number the labels "
              "from 0");
}

}  // namespace caffe::core

#pragma once

#include "caffe/ops/pooling/interpolate.hpp"

namespace caffe::core::reference {

/// What a pixel of x adds to a pixel of y.
struct InterpolationWeight {
  int result, source;
  double weight;
};

/// The weights that are not 0, for a y of so many pixels along the op's axis.
std::vector<InterpolationWeight> InterpolationWeights(const Interpolate& op, int64_t results);

}  // namespace caffe::core::reference

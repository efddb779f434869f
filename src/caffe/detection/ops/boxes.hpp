// How detectors encode boxes as offsets from priors, on the CPU and the GPU.
#pragma once

#include <cmath>

#include "caffe/data/augment/box.hpp"

namespace caffe::core {

/// How four offsets from a prior stand for a box. The numbers are PriorBoxParameter's.
enum class BoxCode { kCorner = 1, kCenterSize = 2, kCornerSize = 3 };

/// Offset `i` of `box`, before it is divided by its variance.
template <typename T>
CAFFE_HOST_DEVICE T EncodeBox(BoxCode code, const BoxOf<T>& prior, const BoxOf<T>& box, int i) {
  const int axis = i % 2;
  if (code == BoxCode::kCenterSize) {
    return i < 2 ? (box.centre(axis) - prior.centre(axis)) / prior.side(axis)
                 : std::log(box.side(axis) / prior.side(axis));
  }
  return (box.edge[i] - prior.edge[i]) / (code == BoxCode::kCorner ? T(1) : prior.side(axis));
}

/// `variances` may be null, for ones.
template <typename T>
CAFFE_HOST_DEVICE Box DecodeBox(BoxCode code, const Box& prior, const T* offsets,
                                const T* variances) {
  float shift[4];
  for (int i = 0; i < 4; ++i)
    shift[i] = static_cast<float>(variances != nullptr ? offsets[i] * variances[i] : offsets[i]);
  if (code == BoxCode::kCenterSize) {
    return Box::Around(prior.centre(0) + shift[0] * prior.side(0),
                       prior.centre(1) + shift[1] * prior.side(1),
                       std::exp(shift[2]) * prior.side(0), std::exp(shift[3]) * prior.side(1));
  }
  Box box = prior;
  for (int i = 0; i < 4; ++i)
    box.edge[i] += shift[i] * (code == BoxCode::kCorner ? 1 : prior.side(i % 2));
  return box;
}

}  // namespace caffe::core

// Where the cells of regions of interest lie in their images, for the kernels of every device.
#pragma once

#include <cmath>

#include "caffe/backend/kernel.hpp"
#include "caffe/detection/ops/regions.hpp"
#include "caffe/ops/loss/softmax.hpp"

namespace caffe::core {

struct PixelSpan {
  int begin, end;

  /// Cuts [begin, end) to an axis of `size`. NaN becomes 0.
  CAFFE_HOST_DEVICE static PixelSpan Within(int size, float begin, float end) {
    const auto last = static_cast<double>(size);
    return {begin > 0 ? static_cast<int>(fmin(double{begin}, last)) : 0,
            end > 0 ? static_cast<int>(fmin(double{end}, last)) : 0};
  }
  CAFFE_HOST_DEVICE int size() const { return end > begin ? end - begin : 0; }
};

// The pixels of one of `cells` along an axis of `size`, for a region from `low` to `high`. Where a
// cell ends depends on rounding, so this is done in the forks' type, float.

CAFFE_HOST_DEVICE inline PixelSpan CellOf(const RoiMaxPool& op, float low, float high, int cell,
                                          int cells, int size) {
  const float start = roundf(low * op.scale);
  const float step = fmaxf(roundf(high * op.scale) - start + 1, 1) / static_cast<float>(cells);
  return PixelSpan::Within(size, start + floorf(static_cast<float>(cell) * step),
                           start + ceilf(static_cast<float>(cell + 1) * step));
}

CAFFE_HOST_DEVICE inline PixelSpan CellOf(const PsRoiPool& op, float low, float high, int cell,
                                          int cells, int size) {
  constexpr float kLeastSize = 0.1F;
  const float start = roundf(low) * op.scale;
  const float step =
      fmaxf(fmaf(roundf(high) + 1, op.scale, -start), kLeastSize) / static_cast<float>(cells);
  return PixelSpan::Within(size, floorf(fmaf(static_cast<float>(cell), step, start)),
                           ceilf(fmaf(static_cast<float>(cell + 1), step, start)));
}

/// The regions of a pooling op, over its images.
template <typename OpT, typename T>
struct RoiGrids {
  RoiGrids(const OpT& op, const Shape& x, const Shape& y, const Launch& launch)
      : op(op),
        regions(launch.in<T>(OpT::kRegions)),
        fault(launch.fault),
        count(y[0]),
        images(x[0]),
        channels(x[1]),
        height(static_cast<int>(x[2])),
        width(static_cast<int>(x[3])),
        rows(static_cast<int>(y[2])),
        columns(static_cast<int>(y[3])) {}

  /// -1 if the region names none.
  CAFFE_HOST_DEVICE int Image(int64_t region) const {
    return LabelRule{}.Class(regions[region * kRoiSize], images, fault);
  }
  CAFFE_HOST_DEVICE PixelSpan Rows(int64_t region, int64_t cell) const {
    const T* box = regions + region * kRoiSize;
    return CellOf(op, static_cast<float>(box[2]), static_cast<float>(box[4]),
                  static_cast<int>(cell / columns % rows), rows, height);
  }
  CAFFE_HOST_DEVICE PixelSpan Columns(int64_t region, int64_t cell) const {
    const T* box = regions + region * kRoiSize;
    return CellOf(op, static_cast<float>(box[1]), static_cast<float>(box[3]),
                  static_cast<int>(cell % columns), columns, width);
  }
  CAFFE_HOST_DEVICE int64_t cells() const { return int64_t{rows} * columns; }
  CAFFE_HOST_DEVICE int64_t Plane(int64_t image, int64_t channel) const {
    return (image * channels + channel) * height * width;
  }

  OpT op;
  const T* regions;
  LabelFault* fault;
  int64_t count, images, channels;
  int height, width, rows, columns;
};

}  // namespace caffe::core

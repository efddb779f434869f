// The gradients are deterministic: each plane of dx has one worker, which visits the regions in
// order.
#include "caffe/detection/ops/regions.hpp"

#include <cmath>

#include "caffe/backend/reference/warps.hpp"
#include "caffe/ops/loss/softmax.hpp"

namespace caffe::core::reference {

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

template <typename T>
void RunRoiMaxPool(const RoiMaxPool& op, const Signature& operands, const Launch& launch) {
  const RoiGrids<RoiMaxPool, T> grids(op, operands.in[0].shape, operands.out[0].shape, launch);
  const T* x = launch.in<T>(RoiMaxPool::kX);
  T* y = launch.out<T>(RoiMaxPool::kY);
  int* argmax = launch.out<int>(RoiMaxPool::kArgmax);
  ForEach(launch, operands.out[0].shape.count(), [=] CAFFE_HOST_DEVICE(int64_t i) {
    const int64_t region = i / grids.cells() / grids.channels;
    int winner = -1;
    T best = 0;
    if (const int image = grids.Image(region); image >= 0) {
      const T* plane = x + grids.Plane(image, i / grids.cells() % grids.channels);
      const PixelSpan rows = grids.Rows(region, i), columns = grids.Columns(region, i);
      for (int row = rows.begin; row < rows.end; ++row) {
        for (int at = row * grids.width + columns.begin; at < row * grids.width + columns.end;
             ++at) {
          if (winner >= 0 && !(plane[at] > best)) continue;
          best = plane[at];
          winner = at;
        }
      }
    }
    y[i] = best;
    if (argmax != nullptr) argmax[i] = winner;
  });
}

template <typename T>
void RunRoiMaxPoolGrad(const Grad<RoiMaxPool>& grad, const Signature& operands,
                       const Launch& launch) {
  const Shape& shape = operands.out[0].shape;
  const RoiGrids<RoiMaxPool, T> grids(grad.forward, shape, operands.in[0].shape, launch);
  const T* dy = launch.in<T>(0);
  const int* argmax = launch.in<int>(2);
  T* dx = launch.out<T>();
  ForEachInWarps(launch, shape.count(0, 2), grids.count * grids.cells(),
                 [=] CAFFE_HOST_DEVICE(int64_t worker, Warp warp) {
                   const int64_t image = worker / grids.channels, channel = worker % grids.channels;
                   T* plane = dx + grids.Plane(image, channel);
                   for (int at = warp.member; at < grids.height * grids.width; at += warp.size)
                     plane[at] = 0;
                   warp.Filter(
                       grids.count, [&](int64_t region) { return grids.Image(region) == image; },
                       [&](int64_t region) {
                         const int64_t first = (region * grids.channels + channel) * grids.cells(),
                                       end = first + grids.cells();
                         for (int64_t i = first + warp.member; i - warp.member < end;
                              i += warp.size)
                           warp.Scatter(plane, i < end ? argmax[i] : -1, i < end ? dy[i] : T(0));
                       });
                 });
}

template <typename T>
void RunPsRoiPool(const PsRoiPool& op, const Signature& operands, const Launch& launch) {
  const Shape& shape = operands.out[0].shape;
  const RoiGrids<PsRoiPool, T> grids(op, operands.in[0].shape, shape, launch);
  const T* x = launch.in<T>(PsRoiPool::kX);
  T* y = launch.out<T>();
  ForEach(launch, shape.count(), [=] CAFFE_HOST_DEVICE(int64_t i) {
    const int64_t region = i / grids.channels;
    const int image = grids.Image(region);
    const PixelSpan rows = grids.Rows(region, i), columns = grids.Columns(region, i);
    y[i] = 0;
    if (image < 0 || rows.size() == 0 || columns.size() == 0) return;
    const T* plane = x + grids.Plane(image, i % grids.channels);
    double sum = 0;
    for (int row = rows.begin; row < rows.end; ++row) {
      for (int at = columns.begin; at < columns.end; ++at) sum += plane[row * grids.width + at];
    }
    y[i] = static_cast<T>(sum / (rows.size() * columns.size()));
  });
}

template <typename T>
void RunPsRoiPoolGrad(const Grad<PsRoiPool>& grad, const Signature& operands,
                      const Launch& launch) {
  const Shape& shape = operands.out[0].shape;
  const RoiGrids<PsRoiPool, T> grids(grad.forward, shape, operands.in[0].shape, launch);
  const T* dy = launch.in<T>(0);
  T* dx = launch.out<T>();
  const int64_t length = grids.count + shape.count(2);
  ForEachInWarps(launch, shape.count(0, 2), length,
                 [=] CAFFE_HOST_DEVICE(int64_t worker, Warp warp) {
                   const int64_t image = worker / grids.channels, channel = worker % grids.channels;
                   T* plane = dx + grids.Plane(image, channel);
                   for (int at = warp.member; at < grids.height * grids.width; at += warp.size)
                     plane[at] = 0;
                   warp.Filter(
                       grids.count, [&](int64_t region) { return grids.Image(region) == image; },
                       [&](int64_t region) {
                         const PixelSpan rows = grids.Rows(region, channel),
                                         columns = grids.Columns(region, channel);
                         const int area = rows.size() * columns.size();
                         for (int i = warp.member; i < area; i += warp.size) {
                           plane[(rows.begin + i / columns.size()) * grids.width + columns.begin +
                                 i % columns.size()] +=
                               dy[region * grids.channels + channel] / static_cast<T>(area);
                         }
                       });
                 });
}

template <typename T>
void RunHardestRois(const HardestRois& op, const Signature& operands, const Launch& launch) {
  const Shape& shape = operands.in[HardestRois::kRegions].shape;
  const ClassAxes boxes{shape.batch(), kRoiSize, shape.pixels()};
  const ClassAxes weighing{boxes.outer, operands.in[HardestRois::kWeights].shape.channels(),
                           boxes.inner};
  const T* regions = launch.in<T>(HardestRois::kRegions);
  const T* losses = launch.in<T>(HardestRois::kLosses);
  const T* labels = launch.in<T>(HardestRois::kLabels);
  const T* weights = launch.in<T>(HardestRois::kWeights);
  T* kept_labels = launch.out<T>(0);
  T* kept_weights = launch.out<T>(1);
  SumEach(
      launch, boxes.samples(), boxes.samples(),
      [=] CAFFE_HOST_DEVICE(int64_t i, int64_t rival) -> double {
        return regions[boxes.First(rival)] == regions[boxes.First(i)] &&
               (losses[rival] > losses[i] || (losses[rival] == losses[i] && rival < i));
      },
      [=] CAFFE_HOST_DEVICE(int64_t i, double harder) {
        const bool kept = harder < static_cast<double>(op.keep);
        kept_labels[i] = kept ? labels[i] : static_cast<T>(op.ignored);
        for (int64_t c = 0; c < weighing.classes; ++c) {
          const int64_t at = weighing.First(i) + c * weighing.inner;
          kept_weights[at] = kept ? weights[at] : T(0);
        }
      });
}

[[maybe_unused]] static const bool kRoiKernels[] = {
    Register<RoiMaxPool>(RunRoiMaxPool<float>, RunRoiMaxPool<double>),
    Register<Grad<RoiMaxPool>>(RunRoiMaxPoolGrad<float>, RunRoiMaxPoolGrad<double>),
    Register<PsRoiPool>(RunPsRoiPool<float>, RunPsRoiPool<double>),
    Register<Grad<PsRoiPool>>(RunPsRoiPoolGrad<float>, RunPsRoiPoolGrad<double>),
    Register<HardestRois>(RunHardestRois<float>, RunHardestRois<double>),
};

}  // namespace caffe::core::reference

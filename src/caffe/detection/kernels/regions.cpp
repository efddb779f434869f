// The gradients are deterministic: each row of dx has one worker, which visits the regions in
// order.
#include "caffe/detection/ops/regions.hpp"

#include <cmath>

#include "caffe/backend/reference/loops.hpp"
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
  CAFFE_HOST_DEVICE bool Holds(int pixel) const { return pixel >= begin && pixel < end; }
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

  /// The rows of its plane that a worker has, of `bands` for each plane.
  CAFFE_HOST_DEVICE PixelSpan Band(int64_t worker, int64_t bands) const {
    return {static_cast<int>(worker % bands * height / bands),
            static_cast<int>((worker % bands + 1) * height / bands)};
  }

  OpT op;
  const T* regions;
  LabelFault* fault;
  int64_t count, images, channels;
  int height, width, rows, columns;
};

/// Each worker visits all regions, so the CPU has only as many as its threads need.
static int64_t BandsOfPlane(const Launch& launch, const Shape& images) {
  if (launch.device == Device::kGpu) return images[2];
  return std::min(CeilDiv(kParallelWork, images.count(0, 2)), images[2]);
}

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
  const int64_t bands = BandsOfPlane(launch, shape);
  ForEach(launch, shape.count(0, 2) * bands, [=] CAFFE_HOST_DEVICE(int64_t worker) {
    const PixelSpan band = grids.Band(worker, bands);
    const int64_t image = worker / bands / grids.channels;
    const int64_t channel = worker / bands % grids.channels;
    const PixelSpan own{band.begin * grids.width, band.end * grids.width};
    T* plane = dx + grids.Plane(image, channel);
    for (int at = own.begin; at < own.end; ++at) plane[at] = 0;
    for (int64_t region = 0; region < grids.count; ++region) {
      if (grids.Image(region) != image) continue;
      const int64_t first = (region * grids.channels + channel) * grids.cells();
      for (int64_t cell = 0; cell < grids.cells(); cell += grids.columns) {
        const PixelSpan rows = grids.Rows(region, cell);
        if (rows.begin >= band.end) break;
        for (int64_t i = first + cell; i < first + cell + grids.columns && band.begin < rows.end;
             ++i) {
          if (own.Holds(argmax[i])) plane[argmax[i]] += dy[i];
        }
      }
    }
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
  const int64_t bands = BandsOfPlane(launch, shape);
  ForEach(launch, shape.count(0, 2) * bands, [=] CAFFE_HOST_DEVICE(int64_t worker) {
    const PixelSpan band = grids.Band(worker, bands);
    const int64_t image = worker / bands / grids.channels;
    const int64_t channel = worker / bands % grids.channels;
    T* plane = dx + grids.Plane(image, channel);
    for (int at = band.begin * grids.width; at < band.end * grids.width; ++at) plane[at] = 0;
    for (int64_t region = 0; region < grids.count; ++region) {
      if (grids.Image(region) != image) continue;
      const PixelSpan rows = grids.Rows(region, channel);
      const PixelSpan own{rows.begin > band.begin ? rows.begin : band.begin,
                          rows.end < band.end ? rows.end : band.end};
      if (own.size() == 0) continue;
      const PixelSpan columns = grids.Columns(region, channel);
      const T share =
          dy[region * grids.channels + channel] / static_cast<T>(rows.size() * columns.size());
      for (int row = own.begin; row < own.end; ++row) {
        for (int at = columns.begin; at < columns.end; ++at) plane[row * grids.width + at] += share;
      }
    }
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

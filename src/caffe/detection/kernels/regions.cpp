// The gradients are deterministic: each plane of dx has one worker, which visits the regions in
// order.
#include "caffe/detection/ops/regions.hpp"

#include "caffe/backend/reference/warps.hpp"
#include "caffe/detection/kernels/roi_grids.hpp"

namespace caffe::core::reference {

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

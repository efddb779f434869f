#include "caffe/ops/movement/flow.hpp"

#include "caffe/backend/reference/warps.hpp"

namespace caffe::core::reference {

/// A batch of images, whose planes have zeros around them.
template <typename T>
struct FlowPlanes {
  FlowPlanes(const T* values, const Shape& shape)
      : values(values),
        channels(static_cast<int>(shape[1])),
        height(static_cast<int>(shape[2])),
        width(static_cast<int>(shape[3])) {}

  struct Place {
    int n, c, y, x;
  };
  CAFFE_HOST_DEVICE Place PlaceOf(int64_t index) const {
    const auto i = static_cast<int>(index);
    return {i / width / height / channels, i / width / height % channels, i / width % height,
            i % width};
  }
  CAFFE_HOST_DEVICE T At(int n, int c, int y, int x) const {
    if (y < 0 || y >= height || x < 0 || x >= width) return 0;
    return values[((n * channels + c) * height + y) * width + x];
  }

  const T* values;
  int channels, height, width;
};

template <typename T>
void RunCorrelation(const Correlation& op, const Signature& operands, const Launch& launch) {
  const FlowPlanes<T> a(launch.in<T>(0), operands.in[0].shape);
  const FlowPlanes<T> b(launch.in<T>(1), operands.in[1].shape);
  T* y = launch.out<T>();
  const FlowPlanes<T> result(y, operands.out[0].shape);
  ForEach(launch, operands.out[0].shape.count(), [=] CAFFE_HOST_DEVICE(int64_t i) {
    const auto at = result.PlaceOf(i);
    const int down = op.Displacement(at.c / op.across());
    const int right = op.Displacement(at.c % op.across());
    T sum = 0;
    for (int k = 0; k < op.patch * op.patch; ++k) {
      const int row = op.Corner(at.y) + k / op.patch, column = op.Corner(at.x) + k % op.patch;
      for (int c = 0; c < a.channels; ++c) {
        const T first = a.At(at.n, c, row, column);
        const T second = b.At(at.n, c, row + down, column + right);
        sum += op.subtracts ? std::abs(first - second) : first * second;
      }
    }
    y[i] = sum / static_cast<T>(op.patch * op.patch * a.channels);
  });
}

template <typename T>
void RunCorrelationGrad(const Grad<Correlation>& grad, const Signature& operands,
                        const Launch& launch) {
  const Correlation op = grad.forward;
  const FlowPlanes<T> dy(launch.in<T>(0), operands.in[0].shape);
  for (int side = 0; side < 2; ++side) {
    T* gradient = launch.out<T>(side);
    if (gradient == nullptr) continue;
    const FlowPlanes<T> own(launch.in<T>(1 + side), operands.in[1].shape);
    const FlowPlanes<T> other(launch.in<T>(2 - side), operands.in[1].shape);
    ForEach(launch, operands.in[1].shape.count(), [=] CAFFE_HOST_DEVICE(int64_t i) {
      const auto at = own.PlaceOf(i);
      T sum = 0;
      for (int d = 0; d < dy.channels; ++d) {
        const int toward = side == 0 ? 1 : -1;
        const int y = at.y + toward * op.Displacement(d / op.across());
        const int x = at.x + toward * op.Displacement(d % op.across());
        const T partner = other.At(at.n, at.c, y, x), mine = own.values[i];
        const T slope = op.subtracts ? T((mine > partner) - (mine < partner)) : partner;
        // Of the two pixels, the first image's says which patches hold the pair.
        for (int k = 0; k < op.patch * op.patch; ++k) {
          const int row = (side == 0 ? at.y : y) - op.Corner(0) - k / op.patch;
          const int column = (side == 0 ? at.x : x) - op.Corner(0) - k % op.patch;
          if (row % op.stride == 0 && column % op.stride == 0)
            sum += slope * dy.At(at.n, d, row / op.stride, column / op.stride);
        }
      }
      gradient[i] = sum / static_cast<T>(op.patch * op.patch * own.channels);
    });
  }
}

/// The four pixels around where a flow leads.
template <typename T>
struct FlowTarget {
  CAFFE_HOST_DEVICE FlowTarget(const FlowPlanes<T>& flow, int n, int row, int column) {
    const T to_x = static_cast<T>(column) + flow.At(n, 0, row, column);
    const T to_y = static_cast<T>(row) + flow.At(n, 1, row, column);
    inside = to_x >= 0 && to_x <= static_cast<T>(flow.width - 1) && to_y >= 0 &&
             to_y <= static_cast<T>(flow.height - 1);
    if (!inside) return;
    // On the last row or column, the pair that ends there has the slope.
    x = static_cast<int>(to_x) - (to_x > 0 && to_x == static_cast<T>(flow.width - 1) ? 1 : 0);
    y = static_cast<int>(to_y) - (to_y > 0 && to_y == static_cast<T>(flow.height - 1) ? 1 : 0);
    past_x = to_x - static_cast<T>(x);
    past_y = to_y - static_cast<T>(y);
  }

  /// Corners count along the rows.
  CAFFE_HOST_DEVICE T WeightX(int corner) const { return corner % 2 == 1 ? past_x : 1 - past_x; }
  CAFFE_HOST_DEVICE T WeightY(int corner) const { return corner / 2 == 1 ? past_y : 1 - past_y; }
  CAFFE_HOST_DEVICE T Value(const FlowPlanes<T>& image, int n, int c, int corner) const {
    return inside ? image.At(n, c, y + corner / 2, x + corner % 2) : T(0);
  }

  bool inside;
  int x = 0, y = 0;
  T past_x = 0, past_y = 0;
};

template <typename T>
void RunFlowWarp(const FlowWarp&, const Signature& operands, const Launch& launch) {
  const FlowPlanes<T> image(launch.in<T>(0), operands.in[0].shape);
  const FlowPlanes<T> flow(launch.in<T>(1), operands.in[1].shape);
  T* y = launch.out<T>();
  ForEach(launch, operands.out[0].shape.count(), [=] CAFFE_HOST_DEVICE(int64_t i) {
    const auto at = image.PlaceOf(i);
    const FlowTarget<T> to(flow, at.n, at.y, at.x);
    T sum = 0;
    for (int k = 0; k < 4; ++k)
      sum += to.WeightX(k) * to.WeightY(k) * to.Value(image, at.n, at.c, k);
    y[i] = sum;
  });
}

template <typename T>
void RunFlowWarpGrad(const Grad<FlowWarp>&, const Signature& operands, const Launch& launch) {
  const FlowPlanes<T> dy(launch.in<T>(0), operands.in[1].shape);
  const FlowPlanes<T> image(launch.in<T>(1), operands.in[1].shape);
  const FlowPlanes<T> flow(launch.in<T>(2), operands.in[2].shape);
  if (T* dflow = launch.out<T>(1)) {
    ForEach(launch, operands.in[2].shape.count(), [=] CAFFE_HOST_DEVICE(int64_t i) {
      const auto at = flow.PlaceOf(i);
      const FlowTarget<T> to(flow, at.n, at.y, at.x);
      T sum = 0;
      for (int c = 0; c < image.channels; ++c) {
        for (int k = 0; k < 4; ++k) {
          const T slope =
              at.c == 0 ? T(k % 2 ? 1 : -1) * to.WeightY(k) : T(k >= 2 ? 1 : -1) * to.WeightX(k);
          sum += slope * to.Value(image, at.n, c, k) * dy.At(at.n, c, at.y, at.x);
        }
      }
      dflow[i] = sum;
    });
  }
  T* dimage = launch.out<T>(0);
  if (dimage == nullptr) return;
  const int pixels = image.height * image.width;
  ForEachInWarps(
      launch, operands.in[1].shape.count(0, 2), pixels,
      [=] CAFFE_HOST_DEVICE(int64_t plane, Warp warp) {
        T* sums = dimage + plane * pixels;
        for (int i = warp.member; i < pixels; i += warp.size) sums[i] = 0;
        warp.Sync();
        for (int first = 0; first < pixels; first += warp.size) {
          const int i = first + warp.member < pixels ? first + warp.member : -1;
          const FlowTarget<T> to(flow, static_cast<int>(plane / image.channels), i / image.width,
                                 i % image.width);
          for (int k = 0; k < 4; ++k) {
            const int y = to.y + k / 2, x = to.x + k % 2;
            const bool adds = i >= 0 && to.inside && y < image.height && x < image.width;
            warp.Scatter(
                sums, adds ? y * image.width + x : -1,
                adds ? to.WeightX(k) * to.WeightY(k) * dy.values[plane * pixels + i] : T(0));
          }
        }
      });
}

[[maybe_unused]] static const bool kFlowKernels[] = {
    Register<Correlation>(RunCorrelation<float>, RunCorrelation<double>),
    Register<Grad<Correlation>>(RunCorrelationGrad<float>, RunCorrelationGrad<double>),
    Register<FlowWarp>(RunFlowWarp<float>, RunFlowWarp<double>),
    Register<Grad<FlowWarp>>(RunFlowWarpGrad<float>, RunFlowWarpGrad<double>),
};

}  // namespace caffe::core::reference

#include "caffe/ops/pooling/pooling.hpp"

#include <cfloat>

#include "caffe/backend/reference/channels.hpp"
#include "caffe/backend/reference/loops.hpp"
#include "caffe/backend/reference/warps.hpp"
#include "caffe/base/random.hpp"
#include "caffe/ops/pooling/stochastic_pooling.hpp"

namespace caffe::core::reference {
namespace {

/// A rectangle in one plane of a tensor. Its ends are exclusive, and it may be empty.
struct Patch {
  int64_t plane;  ///< Where the plane starts.
  int width;      ///< Of the plane.
  int top, bottom, left, right;

  /// Calls `visit` with the place of each element within the plane, in row-major order.
  template <typename Visit>
  CAFFE_HOST_DEVICE void Each(Visit visit) const {
    for (int row = top; row < bottom; ++row) {
      for (int column = left; column < right; ++column) visit(row * width + column);
    }
  }
};

struct PoolSizes {
  PoolSizes(const PoolGeometry& geometry, const Shape& x, const Shape& y)
      : rows(geometry.rows),
        columns(geometry.columns),
        height(static_cast<int>(x[x.Axis(-2)])),
        width(static_cast<int>(x[x.Axis(-1)])),
        out_height(static_cast<int>(y[y.Axis(-2)])),
        out_width(static_cast<int>(y[y.Axis(-1)])),
        inputs(x.count()),
        outputs(y.count()) {}

  /// The inputs of output `i`.
  CAFFE_HOST_DEVICE Patch Window(int64_t i) const {
    const int row = static_cast<int>(i / out_width % out_height);
    const int column = static_cast<int>(i % out_width);
    return {i / out_width / out_height * height * width,
            width,
            rows.Begin(row),
            rows.End(row, height),
            columns.Begin(column),
            columns.End(column, width)};
  }
  /// The outputs whose windows cover input `i`.
  CAFFE_HOST_DEVICE Patch Readers(int64_t i) const {
    const int row = static_cast<int>(i / width % height);
    const int column = static_cast<int>(i % width);
    return {i / width / height * out_height * out_width,
            out_width,
            rows.First(row),
            rows.Last(row, out_height) + 1,
            columns.First(column),
            columns.Last(column, out_width) + 1};
  }
  /// What the sum of output `i` is divided by in an average.
  CAFFE_HOST_DEVICE double Area(int64_t i) const {
    return static_cast<double>(rows.Span(static_cast<int>(i / out_width % out_height), height)) *
           columns.Span(static_cast<int>(i % out_width), width);
  }

  PoolAxis rows, columns;
  int height, width, out_height, out_width;
  int64_t inputs, outputs;
};

struct WindowSums {
  double values = 0, squares = 0;
};

template <typename T>
CAFFE_HOST_DEVICE WindowSums SumWindow(const Patch& window, const T* x) {
  WindowSums sums;
  window.Each([&](int at) {
    const double value = x[window.plane + at];
    sums.values += value;
    sums.squares += value * value;
  });
  return sums;
}

template <typename T>
void RunMaxPool(const MaxPool& op, const Signature& operands, const Launch& launch) {
  const PoolSizes s(op.geometry, operands.in[0].shape, operands.out[0].shape);
  const T* x = launch.in<T>(0);
  T* y = launch.out<T>(MaxPool::kY);
  auto* argmax = launch.out<int32_t>(MaxPool::kArgmax);
  const int64_t area = int64_t{s.rows.kernel} * s.columns.kernel;
  ForEachInWarps(launch, s.outputs, area, [=] CAFFE_HOST_DEVICE(int64_t i, Warp warp) {
    const Patch window = s.Window(i);
    const T* plane = x + window.plane;
    // The first of the greatest wins, or else the last NaN.
    const auto better = [&](int64_t a, int64_t b) {
      if (std::isnan(plane[a])) return !std::isnan(plane[b]) || a > b;
      return plane[a] > plane[b] || (plane[a] == plane[b] && a < b);
    };
    int64_t winner = -1;
    for (int row = window.top; row < window.bottom; ++row) {
      for (int column = window.left + warp.member; column < window.right; column += warp.size) {
        const int at = row * window.width + column;
        if (winner < 0 || better(at, winner)) winner = at;
      }
    }
    winner = warp.Best(winner, better);
    if (warp.member != 0) return;
    y[i] = winner >= 0 ? plane[winner] : T(0);
    if (argmax != nullptr) argmax[i] = static_cast<int32_t>(winner);
  });
}

/// Sends the gradient of each window to the one pixel that it took.
template <typename Forward, typename T>
void RunChoiceGrad(const Grad<Forward>& op, const Signature& operands, const Launch& launch) {
  const PoolSizes s(op.forward.geometry, operands.out[0].shape, operands.in[0].shape);
  const T* dy = launch.in<T>(0);
  const auto* choices = launch.in<int32_t>(1);
  T* dx = launch.out<T>();
  ForEach(launch, s.inputs, [=] CAFFE_HOST_DEVICE(int64_t i) {
    const Patch readers = s.Readers(i);
    const int64_t place = i % (s.height * s.width);
    double sum = 0;
    readers.Each([&](int at) {
      if (choices[readers.plane + at] == place) sum += dy[readers.plane + at];
    });
    dx[i] = static_cast<T>(sum);
  });
}

template <typename T>
void RunPoolMask(const PoolMask& /*op*/, const Signature& operands, const Launch& launch) {
  const auto* argmax = launch.in<int32_t>(0);
  T* mask = launch.out<T>();
  ForEach(launch, operands.out[0].shape.count(),
          [=] CAFFE_HOST_DEVICE(int64_t i) { mask[i] = static_cast<T>(argmax[i]); });
}

template <typename T>
void RunAveragePool(const AveragePool& op, const Signature& operands, const Launch& launch) {
  const PoolSizes s(op.geometry, operands.in[0].shape, operands.out[0].shape);
  const T* x = launch.in<T>(0);
  T* y = launch.out<T>();
  ForEach(launch, s.outputs, [=] CAFFE_HOST_DEVICE(int64_t i) {
    y[i] = static_cast<T>(SumWindow(s.Window(i), x).values / s.Area(i));
  });
}

template <typename T>
void RunAveragePoolGrad(const Grad<AveragePool>& op, const Signature& operands,
                        const Launch& launch) {
  const PoolSizes s(op.forward.geometry, operands.out[0].shape, operands.in[0].shape);
  const T* dy = launch.in<T>(0);
  T* dx = launch.out<T>();
  ForEach(launch, s.inputs, [=] CAFFE_HOST_DEVICE(int64_t i) {
    const Patch readers = s.Readers(i);
    double sum = 0;
    readers.Each([&](int at) { sum += dy[readers.plane + at] / s.Area(at); });
    dx[i] = static_cast<T>(sum);
  });
}

template <typename T>
void RunStochasticPool(const StochasticPool& op, const Signature& operands, const Launch& launch) {
  const PoolSizes s(op.geometry, operands.in[StochasticPool::kX].shape, operands.out[0].shape);
  const Channels order = Channels::Of(operands.out[0].shape);
  const T* x = launch.in<T>(StochasticPool::kX);
  const auto* key = launch.in<uint64_t>(StochasticPool::kKey);
  T* y = launch.out<T>(StochasticPool::kY);
  auto* choices = launch.out<int32_t>(StochasticPool::kChoice);
  ForEach(launch, s.outputs, [=] CAFFE_HOST_DEVICE(int64_t i) {
    const Patch window = s.Window(i);
    const float draw = UnitFloat(Philox(*key, op.stream, order.ChannelsLast(i)).word[0]);
    double left = draw * SumWindow(window, x).values;
    int choice = -1;
    window.Each([&](int at) {
      if (choice >= 0 && left <= 0) return;
      choice = at;
      left -= x[window.plane + at];
    });
    y[i] = choice >= 0 ? x[window.plane + choice] : T(0);
    if (choices != nullptr) choices[i] = choice;
  });
}

template <typename T>
void RunExpectedPool(const ExpectedPool& op, const Signature& operands, const Launch& launch) {
  const PoolSizes s(op.geometry, operands.in[0].shape, operands.out[0].shape);
  const T* x = launch.in<T>(0);
  T* y = launch.out<T>();
  ForEach(launch, s.outputs, [=] CAFFE_HOST_DEVICE(int64_t i) {
    const WindowSums sums = SumWindow(s.Window(i), x);
    y[i] = static_cast<T>(sums.squares / (sums.values + FLT_MIN));
  });
}

template <typename T>
void RunExpectedPoolGrad(const Grad<ExpectedPool>& op, const Signature& operands,
                         const Launch& launch) {
  const PoolSizes s(op.forward.geometry, operands.out[0].shape, operands.in[0].shape);
  const T* dy = launch.in<T>(0);
  const T* x = launch.in<T>(1);
  T* dx = launch.out<T>();
  ForEach(launch, s.inputs, [=] CAFFE_HOST_DEVICE(int64_t i) {
    const Patch readers = s.Readers(i);
    double sum = 0;
    readers.Each([&](int at) {
      const WindowSums sums = SumWindow(s.Window(readers.plane + at), x);
      const double total = sums.values + FLT_MIN;
      sum += dy[readers.plane + at] * (2 * x[i] - sums.squares / total) / total;
    });
    dx[i] = static_cast<T>(sum);
  });
}

const bool kPools[] = {
    Register<MaxPool>(RunMaxPool<float>, RunMaxPool<double>),
    Register<Grad<MaxPool>>(RunChoiceGrad<MaxPool, float>, RunChoiceGrad<MaxPool, double>),
    Register<PoolMask>(RunPoolMask<float>, RunPoolMask<double>),
    Register<AveragePool>(RunAveragePool<float>, RunAveragePool<double>),
    Register<Grad<AveragePool>>(RunAveragePoolGrad<float>, RunAveragePoolGrad<double>),
    Register<StochasticPool>(RunStochasticPool<float>, RunStochasticPool<double>),
    Register<Grad<StochasticPool>>(RunChoiceGrad<StochasticPool, float>,
                                   RunChoiceGrad<StochasticPool, double>),
    Register<ExpectedPool>(RunExpectedPool<float>, RunExpectedPool<double>),
    Register<Grad<ExpectedPool>>(RunExpectedPoolGrad<float>, RunExpectedPoolGrad<double>),
};

}  // namespace
}  // namespace caffe::core::reference

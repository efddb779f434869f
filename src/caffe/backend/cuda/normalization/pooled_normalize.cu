// The argmax is a byte: the winner's place in its window, or kNoGradient where no gradient passes.
#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/normalization/statistics.cuh"
#include "caffe/ops/normalization/pooled_normalize.hpp"

namespace caffe::core::cuda {
namespace {

using N = Normalize;
using P = PooledNormalize;

constexpr int V = kWide;
constexpr int kNoGradient = 255;
/// Two blocks leave each thread the registers for a window's loads.
constexpr int kWindowBlocks = 2;

struct PixelIndex {
  int n, row, column, channel;
};

/// One of the two channels-last tensors.
struct Image {
  explicit Image(const Shape& shape) : channels(shape[1]), rows(shape[2]), columns(shape[3]) {}

  __device__ PixelIndex Locate(int offset) const {
    const int channel = channels.DivMod(offset);
    const int column = columns.DivMod(offset);
    const int row = rows.DivMod(offset);
    return {offset, row, column, channel};
  }
  __device__ int Offset(const PixelIndex& in, int row, int column) const {
    return ((in.n * rows.value() + row) * columns.value() + column) * channels.value() + in.channel;
  }

  Divisor channels, rows, columns;
};

struct Pooling {
  PoolGeometry geometry;
  Image whole, pooled;
};

template <typename T>
struct PoolAndMap {
  static constexpr int kSums = 0, kUnroll = 1;
  Pooling pooling;
  Statistics<T> statistics;
  ColumnTiling tiling;
  bool relu;
  const T* x;
  T *y, *winners;
  uint8_t* argmax;

  __device__ ChannelMap<V> Begin(int column) const {
    return statistics.template Map<V>(column, tiling.Leads());
  }
  __device__ int Read(int) const { return 0; }
  __device__ void Use(const ChannelMap<V>& map, int, int offset, Sums<0, V>&) const {
    const auto [rows, columns] = pooling.geometry;
    const PixelIndex position = pooling.pooled.Locate(offset);
    const int top = rows.Start(position.row), left = columns.Start(position.column);
    const int bottom = rows.End(position.row, pooling.whole.rows.value()) - 1;
    const int right = columns.End(position.column, pooling.whole.columns.value()) - 1;
    float best[V];
    int place[V];
#pragma unroll
    for (int k = 0; k < P::kWidestWindow * P::kWidestWindow; ++k) {
      // Reading a pixel twice instead of branching lets all the loads go out together.
      const int row = min(max(top + k / P::kWidestWindow, 0), bottom);
      const int column = min(max(left + k % P::kWidestWindow, 0), right);
      const Pack<T, V> values = Load<V>(x + pooling.whole.Offset(position, row, column));
#pragma unroll
      for (int i = 0; i < V; ++i) {
        const bool wins = k == 0 || (values[i] - best[i]) * map.scale[i] > 0;
        best[i] = wins ? values[i] : best[i];
        place[i] = wins ? (row - top) * P::kWidestWindow + column - left : place[i];
      }
    }
    const bool empty = top > bottom || left > right;
    float out[V];
    Pack<std::byte, V> places;
#pragma unroll
    for (int i = 0; i < V; ++i) {
      out[i] = empty ? 0 : best[i] * map.scale[i] + map.shift[i];
      places.at[i] =
          static_cast<std::byte>(empty || (relu && out[i] <= 0) ? kNoGradient : place[i]);
      if (relu) out[i] = Rectify(out[i]);
    }
    Store(y + offset, out);
    if (winners != nullptr) Store(winners + offset, best);
    if (argmax != nullptr) *reinterpret_cast<Pack<std::byte, V>*>(argmax + offset) = places;
  }
};

template <typename T>
struct WinnerSums {
  static constexpr int kSums = 2, kUnroll = Unroll<T, V>(2);
  struct Row {
    Pack<T, V> dy, winners;
    Pack<std::byte, V> places;
  };
  const T *dy, *winners;
  const uint8_t* argmax;
  const float* moments;

  __device__ Pack<float, V> Begin(int column) const { return Load<V>(moments + column); }
  __device__ Row Read(int offset) const {
    return {Load<V>(dy + offset), Load<V>(winners + offset),
            Load<V>(reinterpret_cast<const std::byte*>(argmax + offset))};
  }
  __device__ void Use(const Pack<float, V>& mean, const Row& row, int, Sums<2, V>& sums) const {
#pragma unroll
    for (int i = 0; i < V; ++i) {
      const float gradient = static_cast<int>(row.places.at[i]) == kNoGradient ? 0 : row.dy[i];
      sums.at[0][i] += gradient;
      sums.at[1][i] += gradient * (row.winners[i] - mean[i]);
    }
  }
};

template <typename T>
struct SpreadAndMap {
  static constexpr int kSums = 0, kUnroll = Unroll<T, V>(2);
  /// A pixel, and the four windows that it may lie in. Those that it does not have no gradient.
  struct Row {
    Pack<T, V> x, dy[4];
    uint2 differences[4];  // A byte is 0 where the pixel won.
  };
  Pooling pooling;
  StatisticsGrad statistics;
  ColumnTiling tiling;
  const T *x, *dy;
  const uint8_t* argmax;
  T* dx;

  __device__ GradientMap<V> Begin(int column) const {
    return statistics.Map<V>(column, tiling.Leads());
  }
  __device__ Row Read(int offset) const {
    const auto [rows, columns] = pooling.geometry;
    const PixelIndex position = pooling.whole.Locate(offset);
    const int last_row =
        min(row_stride.Divide(position.row + rows.pad), pooling.pooled.rows.value() - 1);
    const int last_column = min(column_stride.Divide(position.column + columns.pad),
                                pooling.pooled.columns.value() - 1);
    Row result{Load<V>(x + offset)};
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const int row = last_row - k / 2, column = last_column - k % 2;
      const int down = position.row - rows.Start(row),
                across = position.column - columns.Start(column);
      if (row < 0 || column < 0 || down >= rows.kernel || across >= columns.kernel) continue;
      const int at = pooling.pooled.Offset(position, row, column);
      const uint2 places = *reinterpret_cast<const uint2*>(argmax + at);
      const unsigned own = (down * P::kWidestWindow + across) * 0x01010101U;
      result.dy[k] = Load<V>(dy + at);
      result.differences[k] = {places.x ^ own, places.y ^ own};
    }
    return result;
  }
  __device__ void Use(const GradientMap<V>& map, const Row& row, int offset, Sums<0, V>&) const {
    float out[V];
#pragma unroll
    for (int i = 0; i < V; ++i) {
      out[i] = map.b[i] * row.x[i] + map.c[i];
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const unsigned word = i < 4 ? row.differences[k].x : row.differences[k].y;
        if ((word & 0xFFU << i % 4 * 8) == 0) out[i] += map.a[i] * row.dy[k][i];
      }
    }
    Store(dx + offset, out);
  }

  Divisor row_stride{pooling.geometry.rows.stride}, column_stride{pooling.geometry.columns.stride};
};

template <typename T>
Kernel MakePooled(const P& op, const Shape& x, const Shape& y) {
  const ColumnTiling whole(x, V), pooled(y, V, kWindowBlocks);
  const Pooling pooling{op.geometry, Image(x), Image(y)};
  const auto run = [=](const Launch& launch) {
    const PoolAndMap<T> pass{
        pooling,
        FindStatistics<T, V>(op.normalize, whole, launch, {launch.in<T>(N::kX)}),
        pooled,
        op.normalize.relu,
        launch.in<T>(N::kX),
        launch.out<T>(N::kY),
        launch.out<T>(P::kWinners),
        launch.out<uint8_t>(N::kMask)};
    RunColumns<V, Sweep::kUp, kWindowBlocks>(pooled, pass, nullptr, launch.stream);
  };
  return {run, SumColumnsBytes(whole, 2)};
}

template <typename T>
Kernel MakePooledGrad(const P& op, const Shape& x, const Shape& y) {
  const ColumnTiling whole(x, V, kWindowBlocks), pooled(y, V);
  const Pooling pooling{op.geometry, Image(x), Image(y)};
  const auto run = [=](const Launch& launch) {
    const T* dy = launch.in<T>(N::kDy);
    const auto* argmax = launch.in<uint8_t>(N::kGradMask);
    StatisticsGrad statistics(op.normalize, whole.rows, whole.channels, launch);
    statistics.sums = SumColumns<V>(
        pooled, WinnerSums<T>{dy, launch.in<T>(P::kGradWinners), argmax, statistics.moments},
        launch);
    if (launch.out(N::kDx) == nullptr) return statistics.WriteParameterGradients(launch.stream);
    const SpreadAndMap<T> pass{pooling, statistics,           whole, launch.in<T>(N::kGradX), dy,
                               argmax,  launch.out<T>(N::kDx)};
    RunColumns<V, Sweep::kUp, kWindowBlocks>(whole, pass, nullptr, launch.stream);
  };
  return {run, SumColumnsBytes(pooled, 2)};
}

const bool kPooledNormalizeProvided =
    Provide<P>(
        Backend::kCuda,
        [](const P&, const Target&, Signature& s) {
          const DType dtype = s.in[N::kX].dtype;
          ArrangeImages(s.in, dtype, {N::kX});
          ArrangeImages(s.out, dtype, {N::kY, P::kWinners});
          return true;
        },
        [](const P& op, const Target&, const Signature& s) {
          return WithType(s.in[N::kX].dtype, [&]<typename T>(T) {
            return MakePooled<T>(op, s.in[N::kX].shape, s.out[N::kY].shape);
          });
        }) &&
    Provide<Grad<P>>(
        Backend::kCuda,
        [](const Grad<P>&, const Target&, Signature& s) {
          const DType dtype = s.in[N::kGradX].dtype;
          ArrangeImages(s.in, dtype, {N::kDy, N::kGradX, P::kGradWinners});
          ArrangeImages(s.out, dtype, {N::kDx});
          return true;
        },
        [](const Grad<P>& op, const Target&, const Signature& s) {
          return WithType(s.in[N::kGradX].dtype, [&]<typename T>(T) {
            return MakePooledGrad<T>(op.forward, s.in[N::kGradX].shape, s.in[N::kDy].shape);
          });
        });

}  // namespace
}  // namespace caffe::core::cuda

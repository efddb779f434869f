// Pooling, channels last. A thread owns V channels of one pixel of the result, so gradients are
// gathered and need no atomics. A maximum's position is a byte: its place within its window.
#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/pitched.cuh"
#include "caffe/ops/pooling/pooling.hpp"

namespace caffe::core::cuda {
namespace {

constexpr int kNoWinner = 255;

struct PoolShape {
  PoolGeometry geometry;
  int channels, height, width, pooled_height, pooled_width;
  /// Of the tensor that is written.
  Divisor groups, columns, rows;
  unsigned threads;
};

/// The element of the result that this thread computes.
struct Site {
  template <int V>
  __device__ static Site Of(const PoolShape& shape) {
    Site site{static_cast<int>(ThreadIndex())};
    site.channel = shape.groups.DivMod(site.n) * V;
    site.column = shape.columns.DivMod(site.n);
    site.row = shape.rows.DivMod(site.n);
    return site;
  }
  __device__ int InImage(const PoolShape& shape, int r, int c) const {
    return ((n * shape.height + r) * shape.width + c) * shape.channels + channel;
  }
  __device__ int InPooled(const PoolShape& shape, int r, int c) const {
    return ((n * shape.pooled_height + r) * shape.pooled_width + c) * shape.channels + channel;
  }
  int n, row, column, channel;
};

/// The common windows are compiled in, so that their loops unroll; 0 stands for any.
template <int kKernel, int kStride>
__device__ PoolAxis Fixed(PoolAxis axis) {
  return kKernel > 0 ? PoolAxis{kKernel, kStride, axis.pad} : axis;
}

template <typename T, int V, int kKernel, int kStride>
__global__ void MaxPoolKernel(DependentLaunch dependency, PoolShape shape, Pitched<const T> x,
                              Pitched<T> y, uint8_t* argmax) {
  dependency.Wait();
  if (ThreadIndex() >= shape.threads) return;
  const Site site = Site::Of<V>(shape);
  const PoolAxis rows = Fixed<kKernel, kStride>(shape.geometry.rows);
  const PoolAxis columns = Fixed<kKernel, kStride>(shape.geometry.columns);
  const int top = rows.Start(site.row);
  const int left = columns.Start(site.column);
  float best[V];
  int winner[V];
#pragma unroll
  for (int i = 0; i < V; ++i) {
    best[i] = -INFINITY;
    winner[i] = max(-top, 0) * columns.kernel + max(-left, 0);
  }
#pragma unroll
  for (int r = 0; r < rows.kernel; ++r) {
#pragma unroll
    for (int c = 0; c < columns.kernel; ++c) {
      // Reading the nearest pixel instead of branching lets all the loads go out together.
      const int row = min(max(top + r, 0), shape.height - 1);
      const int column = min(max(left + c, 0), shape.width - 1);
      const Pack<T, V> values = Load<V>(x + site.InImage(shape, row, column));
      const int place = (row - top) * columns.kernel + column - left;
#pragma unroll
      for (int i = 0; i < V; ++i) {
        const bool wins = values[i] > best[i];
        winner[i] = wins ? place : winner[i];
        best[i] = wins || values[i] != values[i] ? values[i] : best[i];
      }
    }
  }
  const bool empty = top >= shape.height || left >= shape.width;
  Pack<std::byte, V> places;
#pragma unroll
  for (int i = 0; i < V; ++i) {
    best[i] = empty ? 0 : best[i];
    places.at[i] = static_cast<std::byte>(empty ? kNoWinner : winner[i]);
  }
  Store(y + ThreadIndex() * V, best);
  if (argmax != nullptr) reinterpret_cast<Pack<std::byte, V>*>(argmax)[ThreadIndex()] = places;
}

template <typename T, int V, int kKernel, int kStride>
__global__ void MaxPoolGradKernel(DependentLaunch dependency, PoolShape shape, Pitched<const T> dy,
                                  const uint8_t* argmax, Pitched<T> dx) {
  dependency.Wait();
  if (ThreadIndex() >= shape.threads) return;
  const Site site = Site::Of<V>(shape);
  const PoolAxis rows = Fixed<kKernel, kStride>(shape.geometry.rows);
  const PoolAxis columns = Fixed<kKernel, kStride>(shape.geometry.columns);
  const int first_row = rows.First(site.row);
  const int first_column = columns.First(site.column);
  const int last_row = rows.Last(site.row, shape.pooled_height);
  const int last_column = columns.Last(site.column, shape.pooled_width);
  float sum[V] = {};
#pragma unroll
  for (int r = 0; r < (rows.kernel + rows.stride - 1) / rows.stride; ++r) {
#pragma unroll
    for (int c = 0; c < (columns.kernel + columns.stride - 1) / columns.stride; ++c) {
      const int row = first_row + r;
      const int column = first_column + c;
      if (row > last_row || column > last_column) continue;
      const int at = site.InPooled(shape, row, column);
      const Pack<std::byte, V> winners = Load<V>(reinterpret_cast<const std::byte*>(argmax + at));
      const Pack<T, V> gradients = Load<V>(dy + at);
      const int place =
          (site.row - rows.Start(row)) * columns.kernel + site.column - columns.Start(column);
#pragma unroll
      for (int i = 0; i < V; ++i) {
        if (static_cast<int>(winners.at[i]) == place) sum[i] += gradients[i];
      }
    }
  }
  Store(dx + ThreadIndex() * V, sum);
}

template <typename T, int V>
__global__ void AveragePoolKernel(DependentLaunch dependency, PoolShape shape, Pitched<const T> x,
                                  Pitched<T> y) {
  dependency.Wait();
  if (ThreadIndex() >= shape.threads) return;
  const Site site = Site::Of<V>(shape);
  const auto [rows, columns] = shape.geometry;
  float sum[V] = {};
  for (int r = rows.Begin(site.row); r < rows.End(site.row, shape.height); ++r) {
#pragma unroll 4
    for (int c = columns.Begin(site.column); c < columns.End(site.column, shape.width); ++c) {
      const Pack<T, V> values = Load<V>(x + site.InImage(shape, r, c));
#pragma unroll
      for (int i = 0; i < V; ++i) sum[i] += values[i];
    }
  }
  const float share =
      1.F / (rows.Span(site.row, shape.height) * columns.Span(site.column, shape.width));
#pragma unroll
  for (int i = 0; i < V; ++i) sum[i] *= share;
  Store(y + ThreadIndex() * V, sum);
}

template <typename T, int V>
__global__ void AveragePoolGradKernel(DependentLaunch dependency, PoolShape shape,
                                      Pitched<const T> dy, Pitched<T> dx) {
  dependency.Wait();
  if (ThreadIndex() >= shape.threads) return;
  const Site site = Site::Of<V>(shape);
  const auto [rows, columns] = shape.geometry;
  const int last_row = rows.Last(site.row, shape.pooled_height);
  const int first_column = columns.First(site.column);
  const int last_column = columns.Last(site.column, shape.pooled_width);
  float sum[V] = {};
  for (int r = rows.First(site.row); r <= last_row; ++r) {
    for (int c = first_column; c <= last_column; ++c) {
      const Pack<T, V> gradients = Load<V>(dy + site.InPooled(shape, r, c));
      const float share = 1.F / (rows.Span(r, shape.height) * columns.Span(c, shape.width));
#pragma unroll
      for (int i = 0; i < V; ++i) sum[i] += gradients[i] * share;
    }
  }
  Store(dx + ThreadIndex() * V, sum);
}

PoolShape ShapeOf(const PoolGeometry& geometry, const Signature& signature, bool backward,
                  int width) {
  const Shape& written = signature.out[0].shape;
  const std::vector<int> image = (backward ? written : signature.in[0].shape).ToInts();
  const std::vector<int> pooled = (backward ? signature.in[0].shape : written).ToInts();
  const int rows = written.Axis(-2);
  return {geometry,
          image[1],
          image[rows],
          image[rows + 1],
          pooled[rows],
          pooled[rows + 1],
          Divisor(image[1] / width),
          Divisor(written[rows + 1]),
          Divisor(written[rows]),
          static_cast<unsigned>(written.count() / width)};
}

template <typename T, int V, int kKernel, int kStride>
void RunMaxPool(const PoolShape& shape, bool backward, const PitchedOperands& operands) {
  const Launch& launch = operands.launch;
  if (backward) {
    LaunchEach(MaxPoolGradKernel<T, V, kKernel, kStride>, shape.threads, launch.stream, shape,
               operands.in<T>(0), launch.in<uint8_t>(1), operands.out<T>());
  } else {
    LaunchEach(MaxPoolKernel<T, V, kKernel, kStride>, shape.threads, launch.stream, shape,
               operands.in<T>(0), operands.out<T>(),
               launch.outputs.size() > 1 ? launch.out<uint8_t>(MaxPool::kArgmax) : nullptr);
  }
}

template <typename T, int V>
void RunAveragePool(const PoolShape& shape, bool backward, const PitchedOperands& operands) {
  const Launch& launch = operands.launch;
  LaunchEach(backward ? AveragePoolGradKernel<T, V> : AveragePoolKernel<T, V>, shape.threads,
             launch.stream, shape, operands.in<T>(0), operands.out<T>());
}

template <typename T, int V>
auto MaxPoolRunner(const PoolGeometry& geometry) {
  const auto is = [&](int kernel, int stride) {
    return geometry.rows.kernel == kernel && geometry.columns.kernel == kernel &&
           geometry.rows.stride == stride && geometry.columns.stride == stride;
  };
  if (is(2, 2)) return RunMaxPool<T, V, 2, 2>;
  if constexpr (V == kWide) {
    if (is(3, 2)) return RunMaxPool<T, V, 3, 2>;
    if (is(3, 1)) return RunMaxPool<T, V, 3, 1>;
  }
  return RunMaxPool<T, V, 0, 0>;
}

Kernel MakePool(const PoolGeometry& geometry, const Signature& signature, bool maximum,
                bool backward) {
  const TensorDesc& in = signature.in[0];
  return WithPack(in.dtype, in.shape.channels(), [&](auto element, auto width) {
    using T = decltype(element);
    const auto run = maximum ? MaxPoolRunner<T, width>(geometry) : RunAveragePool<T, width>;
    const PoolShape shape = ShapeOf(geometry, signature, backward, width);
    return Kernel{[=](const Launch& launch) { run(shape, backward, {signature, launch}); }};
  });
}

bool ChoosePool(Signature& signature) {
  MakeChannelsLast(signature.in[0].dtype, {&signature.in[0], &signature.out[0]});
  return !AnyEmpty(signature);
}

bool ChooseMaxPool(const MaxPool& op, const Target&, Signature& signature) {
  if (signature.out.size() > 1) MakeChannelsLast(DType::kU8, {&signature.out[MaxPool::kArgmax]});
  const int64_t window = int64_t{op.geometry.rows.kernel} * op.geometry.columns.kernel;
  return !op.public_argmax && window <= kNoWinner && ChoosePool(signature);
}

const bool kPoolingProvided =
    Provide<MaxPool>(Backend::kCuda, ChooseMaxPool,
                     [](const MaxPool& op, const Target&, const Signature& signature) {
                       return MakePool(op.geometry, signature, true, false);
                     }) &&
    Provide<Grad<MaxPool>>(
        Backend::kCuda,
        [](const Grad<MaxPool>&, const Target&, Signature& signature) {
          return signature.in[1].dtype == DType::kU8 && ChoosePool(signature);
        },
        [](const Grad<MaxPool>& op, const Target&, const Signature& signature) {
          return MakePool(op.forward.geometry, signature, true, true);
        }) &&
    Provide<AveragePool>(
        Backend::kCuda,
        [](const AveragePool&, const Target&, Signature& signature) {
          return ChoosePool(signature);
        },
        [](const AveragePool& op, const Target&, const Signature& signature) {
          return MakePool(op.geometry, signature, false, false);
        }) &&
    Provide<Grad<AveragePool>>(
        Backend::kCuda,
        [](const Grad<AveragePool>&, const Target&, Signature& signature) {
          return ChoosePool(signature);
        },
        [](const Grad<AveragePool>& op, const Target&, const Signature& signature) {
          return MakePool(op.forward.geometry, signature, false, true);
        });

}  // namespace
}  // namespace caffe::core::cuda

// Interpolation along one axis, and its gradient, as products with a sparse matrix. The tensors
// keep their type, and stay plain or channels-last.
#include <array>
#include <numeric>

#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/packs.cuh"
#include "caffe/backend/reference/pooling/interpolate.hpp"
#include "caffe/device/memory.hpp"

namespace caffe::core::cuda {
namespace {

struct alignas(8) SparseTerm {
  int column;
  float weight;
};

/// y (outer x rows x inner) = the matrix (rows x columns) times each x (columns x inner).
struct SparseProduct {
  /// The terms of row r are those from starts[r] to starts[r + 1].
  const int* starts;
  const SparseTerm* terms;
  Divisor rows;
  int columns, inner;
  /// How many threads share one row of y, and how many there are in all.
  Divisor lanes;
  unsigned threads;
};

/// Without packs, a thread still takes kWide elements, which lie `lanes` apart.
template <typename T, int V>
__global__ void SparseProductKernel(DependentLaunch dependency, SparseProduct p, const T* x, T* y) {
  constexpr int kPacks = kWide / V;
  dependency.Wait();
  if (ThreadIndex() >= p.threads) return;
  int outer = static_cast<int>(ThreadIndex());
  const int first = p.lanes.DivMod(outer) * V, apart = p.lanes.value() * V;
  y += outer * p.inner + first;
  const int row = p.rows.DivMod(outer);
  x += outer * p.columns * p.inner + first;

  float sums[kPacks][V] = {};
  const int end = p.starts[row + 1];
#pragma unroll 2
  for (int at = p.starts[row]; at < end; ++at) {
    const SparseTerm term = p.terms[at];
#pragma unroll
    for (int k = 0; k < kPacks; ++k) {
      const Pack<T, V> values =
          LoadIf<V>(first + k * apart < p.inner, x + term.column * p.inner + k * apart);
#pragma unroll
      for (int i = 0; i < V; ++i) sums[k][i] += term.weight * values[i];
    }
  }
#pragma unroll
  for (int k = 0; k < kPacks; ++k) {
    if (first + k * apart < p.inner) Store(y + k * apart, sums[k]);
  }
}

template <typename T>
Buffer Uploaded(const std::vector<T>& values) {
  Buffer buffer(Device::kGpu, values.size() * sizeof(T));
  Upload(buffer.data(), values.data(), buffer.size());
  return buffer;
}

Kernel MakeInterpolation(const Interpolate& op, bool transposed, const Signature& signature) {
  const TensorDesc &x = signature.in[0], &y = signature.out[0];
  const int64_t rows = y.shape[op.axis];
  auto weights = reference::InterpolationWeights(op, transposed ? x.shape[op.axis] : rows);
  for (auto& each : weights) {
    if (transposed) std::swap(each.result, each.source);
  }
  std::ranges::stable_sort(weights, {}, &reference::InterpolationWeight::result);
  std::vector<int> starts(rows + 1);
  std::vector<SparseTerm> terms;
  terms.reserve(weights.size());
  for (const auto& each : weights) {
    ++starts[each.result + 1];
    terms.push_back({each.source, static_cast<float>(each.weight)});
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());

  const Buffer starts_on_gpu = Uploaded(starts), terms_on_gpu = Uploaded(terms);
  // An axis of one pixel can make one side plain, where that is the same as channels-last.
  const int64_t inner =
      y.shape.count(op.axis + 1) * (x.plain() && y.plain() ? 1 : y.shape.channels());
  const int64_t lanes = CeilDiv(inner, kWide), threads = y.shape.count() / inner * lanes;
  return WithPack(x.dtype, inner, [&]<typename T>(T, auto width) {
    const auto multiply = SparseProductKernel<T, width>;
    return Kernel{[=, columns = x.shape[op.axis]](const Launch& launch) {
      const SparseProduct product{
          starts_on_gpu.data<int>(),     terms_on_gpu.data<SparseTerm>(), Divisor(rows),
          static_cast<int>(columns),     static_cast<int>(inner),         Divisor(lanes),
          static_cast<unsigned>(threads)};
      LaunchEach(multiply, threads, launch.stream, product, launch.in<T>(0), launch.out<T>());
    }};
  });
}

constexpr auto kChooseInterpolation = [](const auto&, const Target&, Signature& signature) {
  TensorDesc &x = signature.in[0], &y = signature.out[0];
  const TensorDesc common = CommonFormat(std::array{x, y});
  (common.channels_last() ? MakeChannelsLast : MakePlain)(common.dtype, {&x, &y});
  return !AnyEmpty(signature);
};

const bool kInterpolateProvided =
    Provide<Interpolate>(Backend::kCuda, kChooseInterpolation,
                         [](const Interpolate& op, const Target&, const Signature& signature) {
                           return MakeInterpolation(op, /*transposed=*/false, signature);
                         }) &&
    Provide<Grad<Interpolate>>(
        Backend::kCuda, kChooseInterpolation,
        [](const Grad<Interpolate>& op, const Target&, const Signature& signature) {
          return MakeInterpolation(op.forward, /*transposed=*/true, signature);
        });

}  // namespace
}  // namespace caffe::core::cuda

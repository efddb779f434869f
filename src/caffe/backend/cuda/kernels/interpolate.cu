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
  int columns, inner, x_count;
  /// How many threads share one row of y, and how many there are in all.
  Divisor lanes;
  unsigned threads;
};

template <typename T>
constexpr int kPackOf = sizeof(uint4) / sizeof(T);

/// The 16 bytes from any element on, out of the two aligned packs that they lie in. What is not
/// among the `count` elements of `x` is undefined.
template <typename T>
__device__ Pack<T, kPackOf<T>> LoadUnaligned(const T* x, int count, int at) {
  const int skipped = at & (kPackOf<T> - 1), first = at - skipped, second = first + kPackOf<T>;
  const auto* packs = reinterpret_cast<const uint4*>(x + first);
  const uint4 low = first >= 0 ? packs[0] : uint4{};
  const uint4 high = skipped > 0 && second < count ? packs[1] : uint4{};
  uint32_t words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
  const int bytes = skipped * sizeof(T);
#pragma unroll
  for (int by = 2; by > 0; by /= 2) {
#pragma unroll
    for (int i = 0; i < 4 + by; ++i) words[i] = bytes & 4 * by ? words[i + by] : words[i];
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) words[i] = __funnelshift_r(words[i], words[i + 1], 8 * bytes);
  Pack<T, kPackOf<T>> pack;
  memcpy(&pack, words, sizeof(pack));
  return pack;
}

/// A thread takes the part of a row that lies in one aligned pack of y.
template <typename T>
__global__ void SparseProductKernel(DependentLaunch dependency, SparseProduct p, const T* x, T* y) {
  constexpr int kPack = kPackOf<T>;
  dependency.Wait();
  if (ThreadIndex() >= p.threads) return;
  int outer = static_cast<int>(ThreadIndex());
  const int lane = p.lanes.DivMod(outer), first = lane * kPack - outer * p.inner % kPack;
  if (first >= p.inner) return;
  y += outer * p.inner + first;
  const int row = p.rows.DivMod(outer);

  float sums[kPack] = {};
  const int end = p.starts[row + 1];
#pragma unroll 2
  for (int at = p.starts[row]; at < end; ++at) {
    const SparseTerm term = p.terms[at];
    const auto values =
        LoadUnaligned(x, p.x_count, (outer * p.columns + term.column) * p.inner + first);
#pragma unroll
    for (int i = 0; i < kPack; ++i) sums[i] += term.weight * values[i];
  }
  if (first >= 0 && first + kPack <= p.inner) return Store(y, sums);
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    if (first + i >= 0 && first + i < p.inner) y[i] = static_cast<T>(sums[i]);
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
  return WithType(x.dtype, [&]<typename T>(T) {
    // A row starts at a multiple of this within a pack.
    const int64_t alignment = std::gcd<int64_t>(inner, kPackOf<T>);
    const int64_t lanes = CeilDiv(inner + kPackOf<T> - alignment, kPackOf<T>);
    const int64_t threads = y.shape.count() / inner * lanes;
    return Kernel{[=, columns = x.shape[op.axis], x_count = x.shape.count()](const Launch& launch) {
      const SparseProduct product{starts_on_gpu.data<int>(),
                                  terms_on_gpu.data<SparseTerm>(),
                                  Divisor(rows),
                                  static_cast<int>(columns),
                                  static_cast<int>(inner),
                                  static_cast<int>(x_count),
                                  Divisor(lanes),
                                  static_cast<unsigned>(threads)};
      LaunchEach(SparseProductKernel<T>, threads, launch.stream, product, launch.in<T>(0),
                 launch.out<T>());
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

// Normalize in two passes each way: sums, a few numbers for each channel, then one affine map.
// The ReLU's mask is one bit for each element (one byte, if channels are no multiple of eight).
#include "caffe/backend/cuda/columns.cuh"
#include "caffe/backend/cuda/formats.hpp"
#include "caffe/ops/elementwise.hpp"
#include "caffe/ops/normalize.hpp"

namespace caffe::core::cuda {
namespace {

using N = Normalize;

template <typename T, int V>
constexpr int Unroll(int for_halves) {
  return sizeof(T) * V > 16 ? for_halves / 2 : for_halves;
}

/// Sums x and its square, less the first row, so that a large mean does not drown the variance.
template <typename T, int V>
struct MomentSums {
  static constexpr int kSums = 2, kUnroll = Unroll<T, V>(8);
  const T* x;

  __device__ Pack<T, V> Begin(int column) const { return Load<V>(x + column); }
  __device__ Pack<T, V> Read(int offset) const { return Load<V>(x + offset); }
  __device__ void Use(const Pack<T, V>& pivot, const Pack<T, V>& row, int, Sums<2, V>& sums) const {
#pragma unroll
    for (int i = 0; i < V; ++i) {
      const float centred = row[i] - pivot[i];
      sums.at[0][i] += centred;
      sums.at[1][i] += centred * centred;
    }
  }
};

/// Finds a channel's moments, and the scale and shift that the second pass applies.
template <typename T>
struct FinishMoments {
  N::Statistics statistics;
  float epsilon, decay;
  int rows, channels;
  const T* x;
  const float *gamma, *beta, *mean_sum, *variance_sum, *weight_sum;
  float *moments, *new_mean_sum, *new_variance_sum, *new_weight_sum, *coefficients;

  __device__ void operator()(int c, const float* sums) const {
    float mean = 0;
    float variance = 0;
    if (statistics == N::Statistics::kBatch) {
      const float centred_mean = sums[0] / rows;
      mean = static_cast<float>(x[c]) + centred_mean;
      variance = Rectify(sums[1] / rows - centred_mean * centred_mean);
    } else if (statistics == N::Statistics::kStored && *weight_sum != 0) {
      mean = mean_sum[c] / *weight_sum;
      variance = variance_sum[c] / *weight_sum;
    }
    const float inverse = statistics == N::Statistics::kNone ? 1 : 1 / sqrtf(variance + epsilon);
    const float scale = gamma != nullptr ? gamma[c] * inverse : inverse;
    coefficients[c] = scale;
    coefficients[channels + c] = (beta != nullptr ? beta[c] : 0) - mean * scale;
    if (moments != nullptr) {
      moments[c] = mean;
      moments[channels + c] = inverse;
    }
    if (new_mean_sum == nullptr) return;
    const float unbiased = rows > 1 ? variance * rows / (rows - 1) : variance;
    new_mean_sum[c] = decay * mean_sum[c] + mean;
    new_variance_sum[c] = decay * variance_sum[c] + unbiased;
    if (c == 0) *new_weight_sum = decay * *weight_sum + 1;
  }
};

template <typename T, int V>
struct Affine {
  static constexpr int kSums = 0, kUnroll = Unroll<T, V>(4);
  struct State {
    Pack<float, V> scale, shift;
  };
  struct Row {
    Pack<T, V> x, shortcut;
  };
  const T *x, *shortcut;
  const float* coefficients;
  int channels;
  bool relu;
  T* y;
  uint8_t* mask;

  __device__ State Begin(int column) const {
    return {Load<V>(coefficients + column), Load<V>(coefficients + channels + column)};
  }
  __device__ Row Read(int offset) const {
    return {Load<V>(x + offset), LoadIf<V>(shortcut != nullptr, shortcut + offset)};
  }
  __device__ void Use(const State& state, const Row& row, int offset, Sums<0, V>&) const {
    float out[V];
    unsigned bits = 0;
#pragma unroll
    for (int i = 0; i < V; ++i) {
      out[i] = row.x[i] * state.scale[i] + state.shift[i] + row.shortcut[i];
      bits |= static_cast<unsigned>(out[i] > 0) << i;
      if (relu) out[i] = Rectify(out[i]);
    }
    Store(y + offset, out);
    if (mask != nullptr) mask[static_cast<unsigned>(offset) / V] = bits;
  }
};

/// The gradient below the ReLU: dy + dy2, masked.
template <typename T, int V>
struct GradientSource {
  struct Row {
    Pack<T, V> dy, dy2, x;
    unsigned bits;
  };
  const T *dy, *dy2, *x;
  const uint8_t* mask;

  __device__ Row Read(int offset) const {
    return {Load<V>(dy + offset), LoadIf<V>(dy2 != nullptr, dy2 + offset),
            LoadIf<V>(x != nullptr, x + offset),
            mask != nullptr ? mask[static_cast<unsigned>(offset) / V] : ~0U};
  }
  __device__ float Gradient(const Row& row, int i) const {
    return row.bits >> i & 1 ? row.dy[i] + row.dy2[i] : 0;
  }
};

template <typename T, int V>
struct GradientSums : GradientSource<T, V> {
  static constexpr int kSums = 2, kUnroll = Unroll<T, V>(2);
  const float* moments;
  T* dshortcut;

  __device__ Pack<float, V> Begin(int column) const { return Load<V>(moments + column); }
  __device__ void Use(const Pack<float, V>& mean, const typename GradientSource<T, V>::Row& row,
                      int offset, Sums<2, V>& sums) const {
    float gradient[V];
#pragma unroll
    for (int i = 0; i < V; ++i) {
      gradient[i] = this->Gradient(row, i);
      sums.at[0][i] += gradient[i];
      sums.at[1][i] += gradient[i] * (row.x[i] - mean[i]);
    }
    if (dshortcut != nullptr) Store(dshortcut + offset, gradient);
  }
};

/// Finds the parameters' gradients, and A, B and C of dx = A * gradient + B * x + C.
struct FinishGradients {
  bool batch;
  int rows, channels;
  const float *gamma, *moments;
  float *dgamma, *dbeta, *coefficients;

  __device__ void operator()(int c, const float* sums) const {
    const float inverse = moments[channels + c];
    if (dbeta != nullptr) dbeta[c] = sums[0];
    if (dgamma != nullptr) dgamma[c] = sums[1] * inverse;
    const float a = gamma != nullptr ? gamma[c] * inverse : inverse;
    const float b = batch ? -a * inverse * inverse * sums[1] / rows : 0;
    coefficients[c] = a;
    coefficients[channels + c] = b;
    coefficients[2 * channels + c] = batch ? -a * sums[0] / rows - b * moments[c] : 0;
  }
};

template <typename T, int V>
struct InputGradient : GradientSource<T, V> {
  static constexpr int kSums = 0, kUnroll = Unroll<T, V>(2);
  struct State {
    Pack<float, V> a, b, c;
  };
  const float* coefficients;
  int channels;
  T* dx;

  __device__ State Begin(int column) const {
    const float* at = coefficients + column;
    return {Load<V>(at), Load<V>(at + channels), Load<V>(at + 2 * channels)};
  }
  __device__ void Use(const State& state, const typename GradientSource<T, V>::Row& row, int offset,
                      Sums<0, V>&) const {
    float out[V];
#pragma unroll
    for (int i = 0; i < V; ++i) {
      out[i] = state.a[i] * this->Gradient(row, i) + (state.b[i] * row.x[i] + state.c[i]);
    }
    Store(dx + offset, out);
  }
};

/// Lowering may leave out trailing operands.
template <typename T>
T* Operand(std::span<void* const> operands, int index) {
  return index < std::ssize(operands) ? static_cast<T*>(operands[index]) : nullptr;
}

template <typename T, int V>
void RunNormalize(const N& op, const ColumnTiling& tiling, const Launch& launch) {
  const auto in = [&](int index) { return Operand<const float>(launch.inputs, index); };
  const auto out = [&](int index) { return Operand<float>(launch.outputs, index); };
  const T* x = launch.in<T>(N::kX);
  auto* partials = static_cast<float*>(launch.workspace);
  float* coefficients = partials + tiling.partials(2);
  const bool batch = op.statistics == N::Statistics::kBatch;
  if (batch) RunColumns<V, Sweep::kDown>(tiling, MomentSums<T, V>{x}, partials, launch.stream);
  const FinishMoments<T> finish{op.statistics,
                                static_cast<float>(op.epsilon),
                                static_cast<float>(op.decay),
                                tiling.rows,
                                tiling.channels,
                                x,
                                in(N::kGamma),
                                in(N::kBeta),
                                in(N::kMeanSum),
                                in(N::kVarianceSum),
                                in(N::kWeightSum),
                                out(N::kMoments),
                                out(N::kNewMeanSum),
                                out(N::kNewVarianceSum),
                                out(N::kNewWeightSum),
                                coefficients};
  FinishColumns<2>(partials, batch ? tiling.row_blocks : 0, tiling.channels, finish, launch.stream);
  const Affine<T, V> affine{x,
                            Operand<const T>(launch.inputs, N::kShortcut),
                            coefficients,
                            tiling.channels,
                            op.relu,
                            launch.out<T>(N::kY),
                            Operand<uint8_t>(launch.outputs, N::kMask)};
  RunColumns<V, Sweep::kUp>(tiling, affine, nullptr, launch.stream);
}

template <typename T, int V>
void RunNormalizeGrad(const N& op, const ColumnTiling& tiling, const Launch& launch) {
  GradientSource<T, V> source{launch.in<T>(N::kDy), launch.in<T>(N::kDy2), launch.in<T>(N::kGradX),
                              launch.in<uint8_t>(N::kGradMask)};
  const auto* moments = launch.in<float>(N::kGradMoments);
  T* dshortcut = launch.out<T>(N::kDShortcut);
  auto* partials = static_cast<float*>(launch.workspace);
  float* coefficients = partials + tiling.partials(2);
  const FinishGradients finish{
      op.statistics == N::Statistics::kBatch, tiling.rows, tiling.channels,
      launch.in<float>(N::kGradGamma),        moments,     launch.out<float>(N::kDGamma),
      launch.out<float>(N::kDBeta),           coefficients};
  const bool summed =
      finish.batch || finish.dgamma != nullptr || finish.dbeta != nullptr || dshortcut != nullptr;
  if (summed) {
    RunColumns<V, Sweep::kDown>(tiling, GradientSums<T, V>{source, moments, dshortcut}, partials,
                                launch.stream);
  }
  FinishColumns<2>(partials, summed ? tiling.row_blocks : 0, tiling.channels, finish,
                   launch.stream);
  if (launch.out(N::kDx) == nullptr) return;
  if (dshortcut != nullptr) source = {dshortcut, nullptr, source.x, nullptr};
  if (!finish.batch) source.x = nullptr;
  RunColumns<V, Sweep::kUp>(
      tiling, InputGradient<T, V>{source, coefficients, tiling.channels, launch.out<T>(N::kDx)},
      nullptr, launch.stream);
}

TensorDesc MaskFor(const TensorDesc& x) {
  return {{x.shape.count() / (x.shape.channels() % kWide == 0 ? kWide : 1)}, DType::kU8};
}

/// Makes the listed operands channels-last, and the other real ones plain fp32.
void Arrange(std::vector<TensorDesc>& operands, DType dtype, std::initializer_list<int> images) {
  for (int i = 0; i < std::ssize(operands); ++i) {
    TensorDesc& desc = operands[i];
    if (!IsReal(desc.dtype)) continue;
    desc = std::ranges::count(images, i) > 0 ? desc.ChannelsLast(dtype) : desc.Plain(DType::kF32);
  }
}

bool ChooseNormalize(const N&, const Target&, Signature& signature) {
  if (AnyEmpty(signature)) return false;
  const DType dtype = signature.in[N::kX].dtype;
  Arrange(signature.in, dtype, {N::kX, N::kShortcut});
  Arrange(signature.out, dtype, {N::kY});
  if (signature.out[N::kMask].present()) signature.out[N::kMask] = MaskFor(signature.in[N::kX]);
  return true;
}

bool ChooseNormalizeGrad(const Grad<N>&, const Target&, Signature& signature) {
  if (AnyEmpty(signature)) return false;
  const DType dtype = signature.in[N::kGradX].dtype;
  Arrange(signature.in, dtype, {N::kDy, N::kDy2, N::kGradX});
  Arrange(signature.out, dtype, {N::kDx, N::kDShortcut});
  return true;
}

Kernel MakeEither(const N& op, const TensorDesc& x, bool backward) {
  return WithPack(x.dtype, x.shape.channels(), [&](auto element, auto width) {
    using T = decltype(element);
    const auto run = backward ? RunNormalizeGrad<T, width> : RunNormalize<T, width>;
    const ColumnTiling tiling(x.shape, width);
    return Kernel{[=](const Launch& launch) { run(op, tiling, launch); },
                  (tiling.partials(2) + 3 * tiling.channels) * sizeof(float)};
  });
}

const bool kNormalizeProvided =
    Provide<N>(Backend::kCuda, ChooseNormalize,
               [](const N& op, const Target&, const Signature& signature) {
                 return MakeEither(op, signature.in[N::kX], false);
               }) &&
    Provide<Grad<N>>(Backend::kCuda, ChooseNormalizeGrad,
                     [](const Grad<N>& op, const Target&, const Signature& signature) {
                       return MakeEither(op.forward, signature.in[N::kGradX], true);
                     });

}  // namespace
}  // namespace caffe::core::cuda

// Normalize in two passes each way: sums, unless a convolution has taken them, then one affine map.
#include "caffe/backend/cuda/normalization/affine.cuh"

namespace caffe::core::cuda {
namespace {

using N = Normalize;

/// The gradient below the ReLU: dy + dy2, masked.
template <typename T, int V>
struct GradientSource {
  struct Row {
    Pack<T, V> dy, dy2, x;
    unsigned bits;
  };
  Pitched<const T> dy, dy2, x;
  const uint8_t* mask;

  __device__ Row Read(int offset) const {
    return {Load<V>(dy + offset), LoadIf<V>(dy2.memory != nullptr, dy2 + offset),
            LoadIf<V>(x.memory != nullptr, x + offset),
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

template <typename T, int V>
struct InputGradient {
  static constexpr int kSums = 0, kUnroll = Unroll<T, V>(2);
  struct Row {
    typename GradientSource<T, V>::Row terms;
    Pack<T, V> addend;
  };
  GradientSource<T, V> source;
  StatisticsGrad statistics;
  ColumnTiling tiling;
  Pitched<const T> addend;
  T* dx;

  __device__ GradientMap<V> Begin(int column) const {
    return statistics.Map<V>(column, tiling.Leads());
  }
  __device__ Row Read(int offset) const {
    return {source.Read(offset), LoadIf<V>(addend.memory != nullptr, addend + offset)};
  }
  __device__ void Use(const GradientMap<V>& map, const Row& row, int offset, Sums<0, V>&) const {
    float out[V];
#pragma unroll
    for (int i = 0; i < V; ++i) {
      out[i] = map.a[i] * source.Gradient(row.terms, i) + (map.b[i] * row.terms.x[i] + map.c[i]) +
               row.addend[i];
    }
    Store(dx + offset, out);
  }
};

template <typename T, int V, bool kShortcut>
void RunNormalize(const N& op, const ColumnTiling& tiling, const PitchedOperands& operands) {
  RunColumns<V, Sweep::kUp>(tiling, BindAffine<T, V, kShortcut>(op, tiling, operands), nullptr,
                            operands.launch.stream);
}

template <typename T, int V>
void RunNormalizeGrad(const N& op, const ColumnTiling& tiling, const PitchedOperands& operands) {
  const Launch& launch = operands.launch;
  GradientSource<T, V> source{operands.in<T>(N::kDy), operands.in<T>(N::kDy2),
                              operands.in<T>(N::kGradX), launch.in<uint8_t>(N::kGradMask)};
  T* dshortcut = launch.out<T>(N::kDShortcut);
  StatisticsGrad statistics(op, tiling.rows, tiling.channels, launch);
  if (statistics.sums == nullptr && (statistics.needs_sums() || dshortcut != nullptr)) {
    statistics.sums =
        SumColumns<V>(tiling, GradientSums<T, V>{source, statistics.moments, dshortcut}, launch);
  }
  if (launch.out(N::kDx) == nullptr) return statistics.WriteParameterGradients(launch.stream);
  if (dshortcut != nullptr) source = {{dshortcut}, {}, source.x, nullptr};
  if (!statistics.batch) source.x = {};
  RunColumns<V, Sweep::kUp>(
      tiling,
      InputGradient<T, V>{source, statistics, tiling, operands.in<T>(N::kGradAddend),
                          launch.out<T>(N::kDx)},
      nullptr, launch.stream);
}

bool ChooseNormalize(const N&, const Target&, Signature& signature) {
  return ChooseAffineFormats(signature.in[N::kX].dtype, signature);
}

bool ChooseNormalizeGrad(const Grad<N>&, const Target&, Signature& signature) {
  if (AnyEmpty(signature)) return false;
  const DType dtype = signature.in[N::kGradX].dtype;
  ArrangeImages(signature.in, dtype, {N::kDy, N::kDy2, N::kGradX, N::kGradAddend});
  ArrangeImages(signature.out, dtype, {N::kDx, N::kDShortcut});
  return true;
}

Kernel MakeEither(const N& op, const Signature& signature, bool backward) {
  const TensorDesc& x = signature.in[backward ? int{N::kGradX} : N::kX];
  return WithPack(x.dtype, x.shape.channels(), [&](auto element, auto width) {
    using T = decltype(element);
    const auto run = backward                         ? RunNormalizeGrad<T, width>
                     : signature.has_in(N::kShortcut) ? RunNormalize<T, width, true>
                                                      : RunNormalize<T, width, false>;
    const ColumnTiling tiling(x.shape, width);
    return Kernel{[=](const Launch& launch) {
                    run(op, tiling, {signature, launch});
                  },
                  SumColumnsBytes(tiling, 2)};
  });
}

const bool kNormalizeProvided =
    Provide<N>(Backend::kCuda, ChooseNormalize,
               [](const N& op, const Target&, const Signature& signature) {
                 return MakeEither(op, signature, false);
               }) &&
    Provide<Grad<N>>(Backend::kCuda, ChooseNormalizeGrad,
                     [](const Grad<N>& op, const Target&, const Signature& signature) {
                       return MakeEither(op.forward, signature, true);
                     });

__global__ void ParameterGradientsKernel(DependentLaunch dependency, StatisticsGrad statistics) {
  dependency.Wait();
  if (ThreadIndex() < statistics.channels) statistics.Map<1>(ThreadIndex(), /*writes=*/true);
}

}  // namespace

void StatisticsGrad::WriteParameterGradients(Stream stream) const {
  LaunchEach(ParameterGradientsKernel, channels, stream, *this);
}

}  // namespace caffe::core::cuda

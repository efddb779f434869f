// LRN across channels, which lie side by side: a thread reads its pack and the two next to it. The
// backward pass computes the denominators again instead of storing them.
#include "caffe/backend/cuda/columns.cuh"
#include "caffe/backend/cuda/formats.hpp"
#include "caffe/ops/normalization/gated_lrn.hpp"

namespace caffe::core::cuda {
namespace {

/// A thread's channels, and kReach more on each side. Those beyond the pixel's are zeros.
template <typename T, int kReach>
struct Window {
  static constexpr int kSide = kReach <= 2 ? 2 : 4;

  __device__ static Window At(const T* tensor, int offset, const Divisor& groups) {
    int pixel = offset / kWide;
    const int group = groups.DivMod(pixel);
    const T* centre = tensor + offset;
    return {LoadIf<kSide>(group > 0, centre - kSide),
            LoadIf<kSide>(group + 1 < groups.value(), centre + kWide), Load<kWide>(centre)};
  }
  __device__ float operator[](int i) const {
    return i < 0 ? before[kSide + i] : i < kWide ? own[i] : after[i - kWide];
  }

  Pack<T, kSide> before, after;
  Pack<T, kWide> own;
};

template <int kRadius, typename T, int kReach>
__device__ float Denominator(const Lrn& lrn, const Window<T, kReach>& x, int i) {
  float squares = 0;
#pragma unroll
  for (int j = -kRadius; j <= kRadius; ++j) squares += x[i + j] * x[i + j];
  return lrn.k + lrn.alpha * (1.F / (2 * kRadius + 1)) * squares;
}

template <typename T, int kRadius>
__global__ void LrnKernel(DependentLaunch dependency, Lrn lrn, Divisor groups, unsigned threads,
                          const T* in, T* y) {
  dependency.Wait();
  if (ThreadIndex() >= threads) return;
  const auto x = Window<T, kRadius>::At(in, ThreadIndex() * kWide, groups);
  float out[kWide];
#pragma unroll
  for (int i = 0; i < kWide; ++i)
    out[i] = x[i] * __powf(Denominator<kRadius>(lrn, x, i), -lrn.beta);
  Store(y + ThreadIndex() * kWide, out);
}

template <typename T, int kRadius>
struct LrnGradPass {
  static constexpr int kSums = 1, kUnroll = Unroll<T, kWide>(2);
  struct Row {
    Window<T, kRadius> dy;
    Window<T, 2 * kRadius> x;
  };
  Lrn lrn;
  Divisor groups;
  bool gated;
  const T *dy, *x;
  T* dx;

  __device__ int Begin(int) const { return 0; }
  __device__ Row Read(int offset) const {
    return {Window<T, kRadius>::At(dy, offset, groups),
            Window<T, 2 * kRadius>::At(x, offset, groups)};
  }
  __device__ void Use(int, const Row& row, int offset, Sums<1, kWide>& sums) const {
    float out[kWide];
    float through[kWide + 2 * kRadius];  // dy * y / denominator
#pragma unroll
    for (int i = -kRadius; i < kWide + kRadius; ++i) {
      const float denominator = Denominator<kRadius>(lrn, row.x, i);
      const float scaled = row.dy[i] * __powf(denominator, -lrn.beta - 1);
      // Beyond the last channel the denominator is only k, which may be 0.
      through[kRadius + i] = row.x[i] == 0 ? 0 : scaled * row.x[i];
      if (i >= 0 && i < kWide) out[i] = scaled * denominator;
    }
    const float gain = lrn.alpha * lrn.beta * (2.F / (2 * kRadius + 1));
#pragma unroll
    for (int i = 0; i < kWide; ++i) {
      float sum = 0;
#pragma unroll
      for (int j = 0; j <= 2 * kRadius; ++j) sum += through[i + j];
      out[i] = !gated || row.x[i] > 0 ? out[i] - gain * row.x[i] * sum : 0;
      sums.at[0][i] += out[i];
    }
    Store(dx + offset, out);
  }
};

template <typename T, int kRadius>
Kernel LrnAs(const Lrn& lrn, const Signature& signature) {
  const Shape& shape = signature.out[0].shape;
  const Divisor groups(shape.channels() / kWide);
  if (signature.in.size() == 1) {
    const auto threads = static_cast<unsigned>(shape.count() / kWide);
    return {[=](const Launch& launch) {
      LaunchEach(LrnKernel<T, kRadius>, threads, launch.stream, lrn, groups, threads,
                 launch.in<T>(0), launch.out<T>());
    }};
  }
  const ColumnTiling tiling(shape, kWide);
  const auto run = [=, gated = signature.has_out(GatedLrnGrad::kDBias)](const Launch& launch) {
    auto* partials = static_cast<float*>(launch.workspace);
    RunColumns<kWide, Sweep::kDown>(tiling,
                                    LrnGradPass<T, kRadius>{lrn, groups, gated, launch.in<T>(0),
                                                            launch.in<T>(1), launch.out<T>()},
                                    partials, launch.stream);
    if (gated)
      SumPartials({partials, tiling.row_blocks, tiling.channels}, launch.out(GatedLrnGrad::kDBias),
                  DType::kF32, launch.stream);
  };
  return {run, tiling.partials(1) * sizeof(float)};
}

/// The forward op has one input and the two gradients have two.
bool ChooseLrn(const Lrn& lrn, const Target&, Signature& signature) {
  const TensorDesc x = signature.in.back();
  ArrangeImages(signature.in, x.dtype, {0, 1});
  ArrangeImages(signature.out, x.dtype, {0});
  return GatedLrnGrad::Fits(lrn, x.shape);
}

Kernel MakeLrn(const Lrn& lrn, const Target&, const Signature& signature) {
  return WithType(signature.out[0].dtype, [&]<typename T>(T) {
    return lrn.size == 3 ? LrnAs<T, 1>(lrn, signature) : LrnAs<T, 2>(lrn, signature);
  });
}

template <typename Gradient>
bool ProvideLrnGradient() {
  return Provide<Gradient>(
      Backend::kCuda,
      [](const Gradient& op, const Target& target, Signature& signature) {
        return ChooseLrn(op.forward, target, signature);
      },
      [](const Gradient& op, const Target& target, const Signature& signature) {
        return MakeLrn(op.forward, target, signature);
      });
}

const bool kLrnProvided = Provide<Lrn>(Backend::kCuda, ChooseLrn, MakeLrn) &&
                          ProvideLrnGradient<Grad<Lrn>>() && ProvideLrnGradient<GatedLrnGrad>();

}  // namespace
}  // namespace caffe::core::cuda

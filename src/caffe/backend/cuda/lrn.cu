// LRN across channels, which lie side by side: a thread reads its pack and the two next to it. The
// backward pass computes the denominators again instead of storing them.
#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/packs.cuh"
#include "caffe/ops/normalize.hpp"

namespace caffe::core::cuda {
namespace {

/// A thread's channels, and kReach more on each side. Those beyond the pixel's are zeros.
template <int kReach>
struct Window {
  template <typename T>
  __device__ Window(const T* centre, bool has_before, bool has_after) {
    constexpr int kSide = kReach <= 2 ? 2 : 4;
    const auto before = LoadIf<kSide>(has_before, centre - kSide);
    const auto own = Load<kWide>(centre);
    const auto after = LoadIf<kSide>(has_after, centre + kWide);
#pragma unroll
    for (int i = 0; i < kReach; ++i) {
      values[i] = before[kSide - kReach + i];
      values[kReach + kWide + i] = after[i];
    }
#pragma unroll
    for (int i = 0; i < kWide; ++i) values[kReach + i] = own[i];
  }
  __device__ float operator[](int i) const { return values[kReach + i]; }

  float values[kWide + 2 * kReach];
};

template <int kHalf, int kReach>
__device__ float Denominator(const Lrn& lrn, const Window<kReach>& x, int i) {
  float squares = 0;
#pragma unroll
  for (int j = -kHalf; j <= kHalf; ++j) squares += x[i + j] * x[i + j];
  return lrn.k + lrn.alpha * (1.F / (2 * kHalf + 1)) * squares;
}

template <typename T, int kHalf>
__global__ void LrnKernel(Turn turn, Lrn lrn, Divisor groups, unsigned threads, const T* in, T* y) {
  turn.Await();
  if (ThreadIndex() >= threads) return;
  int pixel = ThreadIndex();
  const int group = groups.Peel(pixel);
  const Window<kHalf> x(in + ThreadIndex() * kWide, group > 0, group + 1 < groups.value());
  float out[kWide];
#pragma unroll
  for (int i = 0; i < kWide; ++i) out[i] = x[i] * __powf(Denominator<kHalf>(lrn, x, i), -lrn.beta);
  Store(y + ThreadIndex() * kWide, out);
}

template <typename T, int kHalf>
__global__ void LrnGradKernel(Turn turn, Lrn lrn, Divisor groups, unsigned threads,
                              const T* gradient, const T* in, T* dx) {
  turn.Await();
  if (ThreadIndex() >= threads) return;
  int pixel = ThreadIndex();
  const int group = groups.Peel(pixel);
  const bool has_after = group + 1 < groups.value();
  const Window<2 * kHalf> x(in + ThreadIndex() * kWide, group > 0, has_after);
  const Window<kHalf> dy(gradient + ThreadIndex() * kWide, group > 0, has_after);
  float out[kWide];
  float through[kWide + 2 * kHalf];  // dy * y / denominator
#pragma unroll
  for (int i = -kHalf; i < kWide + kHalf; ++i) {
    const float denominator = Denominator<kHalf>(lrn, x, i);
    const float scaled = dy[i] * __powf(denominator, -lrn.beta - 1);
    // Beyond the last channel the denominator is only k, which may be 0.
    through[kHalf + i] = x[i] == 0 ? 0 : scaled * x[i];
    if (i >= 0 && i < kWide) out[i] = scaled * denominator;
  }
  const float gain = lrn.alpha * lrn.beta * (2.F / (2 * kHalf + 1));
#pragma unroll
  for (int i = 0; i < kWide; ++i) {
    float sum = 0;
#pragma unroll
    for (int j = 0; j <= 2 * kHalf; ++j) sum += through[i + j];
    out[i] -= gain * x[i] * sum;
  }
  Store(dx + ThreadIndex() * kWide, out);
}

template <typename T, int kHalf>
void RunLrn(const Lrn& lrn, const Shape& shape, const Launch& launch) {
  const Divisor groups(shape.channels() / kWide);
  const auto threads = static_cast<unsigned>(shape.count() / kWide);
  if (launch.inputs.size() == 1) {
    LaunchEach(LrnKernel<T, kHalf>, threads, launch.stream, lrn, groups, threads, launch.in<T>(0),
               launch.out<T>());
  } else {
    LaunchEach(LrnGradKernel<T, kHalf>, threads, launch.stream, lrn, groups, threads,
               launch.in<T>(0), launch.in<T>(1), launch.out<T>());
  }
}

bool ChooseLrn(const Lrn& lrn, const Target&, Signature& signature) {
  const TensorDesc x = signature.in.back();
  MakeChannelsLast(x.dtype, {&signature.in.front(), &signature.in.back(), &signature.out[0]});
  return (lrn.size == 3 || lrn.size == 5) && x.shape.channels() % kWide == 0;
}

Kernel MakeLrn(const Lrn& lrn, const Target&, const Signature& signature) {
  const Shape shape = signature.out[0].shape;
  const auto run = WithType(signature.out[0].dtype, [&](auto element) {
    return lrn.size == 3 ? RunLrn<decltype(element), 1> : RunLrn<decltype(element), 2>;
  });
  return {[=](const Launch& launch) { run(lrn, shape, launch); }};
}

const bool kLrnProvided =
    Provide<Lrn>(Backend::kCuda, ChooseLrn, MakeLrn) &&
    Provide<Grad<Lrn>>(
        Backend::kCuda,
        [](const Grad<Lrn>& op, const Target& target, Signature& signature) {
          return ChooseLrn(op.forward, target, signature);
        },
        [](const Grad<Lrn>& op, const Target& target, const Signature& signature) {
          return MakeLrn(op.forward, target, signature);
        });

}  // namespace
}  // namespace caffe::core::cuda

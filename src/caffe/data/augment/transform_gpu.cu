#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "caffe/data/augment/warp_math.hpp"
#include "caffe/device/cuda_check.hpp"
#include "caffe/device/device.hpp"
#include "caffe/error.hpp"

namespace caffe::core {
namespace {

constexpr int kTransformThreads = 128;

/// A thread writes one chunk, and a block stays within one sample.
template <typename Out, typename Real>
__global__ void __launch_bounds__(kTransformThreads)
    TransformKernel(const TransformJob<Real> job, unsigned blocks_per_sample) {
  const auto n = static_cast<int>(blockIdx.x / blocks_per_sample);
  const unsigned chunk = blockIdx.x % blocks_per_sample * kTransformThreads + threadIdx.x;
  const Placement placement = job.placements[n];
  if (chunk < kTransformThreads) WriteLabels(job, n, static_cast<int>(chunk), kTransformThreads);
  WithInputType(placement.dtype,
                [&](auto zero) { WriteChunk<Out, decltype(zero)>(job, placement, n, chunk); });
}

/// A thread writes one pixel, and a block stays within one sample.
template <typename Out, bool kTurns, typename Real>
__global__ void __launch_bounds__(kTransformThreads)
    WarpKernel(const TransformJob<Real> job, unsigned blocks_per_sample) {
  const auto n = static_cast<int>(blockIdx.x / blocks_per_sample);
  const unsigned pixel = blockIdx.x % blocks_per_sample * kTransformThreads + threadIdx.x;
  if (pixel < kTransformThreads) WriteLabels(job, n, static_cast<int>(pixel), kTransformThreads);
  if (pixel >= job.shape.pixels()) return;
  const Placement placement = job.placements[n];
  const Warp& warp = job.warps[n];
  const auto y = static_cast<int>(pixel / job.shape.width);
  const auto x = static_cast<int>(pixel % job.shape.width);
  WithInputType(placement.dtype, [&](auto zero) {
    using In = decltype(zero);
    const DirectResampler<In> resample{reinterpret_cast<const In*>(job.images + placement.origin),
                                       placement.strides, job.shape.channels,
                                       Filters(job, warp).weights};
    PixelWriter<Out, Real>(job, placement, warp, n).template Write<kTurns>(y, x, resample);
  });
}

template <typename Out, typename Real>
void LaunchTransform(const TransformJob<Real>& job) {
  const bool warps = job.warps != nullptr;
  const int64_t threads =
      warps ? job.shape.pixels() : ChunksPerSample<Out>(job.stored_per_sample());
  const auto blocks_per_sample = static_cast<unsigned>(CeilDiv(threads, kTransformThreads));
  const auto kernel = !warps      ? TransformKernel<Out, Real>
                      : job.turns ? WarpKernel<Out, true, Real>
                                  : WarpKernel<Out, false, Real>;
  kernel<<<blocks_per_sample * job.batch, kTransformThreads, 0, kMainStream>>>(job,
                                                                               blocks_per_sample);
  CheckLaunch();
}

}  // namespace

template <typename Real>
void TransformOnGpu(const TransformJob<Real>& job, DType out_type) {
  if (out_type == kDTypeOf<Real>) return LaunchTransform<Real>(job);
  if constexpr (kDTypeOf<Real> == DType::kF32) {
    if (out_type == DType::kBF16) return LaunchTransform<__nv_bfloat16>(job);
    if (out_type == DType::kF16) return LaunchTransform<__half>(job);
  }
  throw Error("cannot write ", out_type, " images in a net of ", kDTypeOf<Real>);
}

template void TransformOnGpu(const TransformJob<float>&, DType);
template void TransformOnGpu(const TransformJob<double>&, DType);

}  // namespace caffe::core

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "caffe/data/transform_math.hpp"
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
  if (chunk == 0 && job.labels != nullptr) job.labels[n] = static_cast<Real>(placement.label);
  WithInputType(placement.dtype,
                [&](auto zero) { WriteChunk<Out, decltype(zero)>(job, placement, n, chunk); });
}

template <typename Out, typename Real>
void LaunchTransform(const TransformJob<Real>& job) {
  const auto blocks_per_sample = static_cast<unsigned>(
      CeilDiv(ChunksPerSample<Out>(job.stored_per_sample()), kTransformThreads));
  TransformKernel<Out><<<blocks_per_sample * job.batch, kTransformThreads, 0, kMainStream>>>(
      job, blocks_per_sample);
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

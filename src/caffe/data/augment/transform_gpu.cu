#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "caffe/detection/data/scene_math.hpp"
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

/// Unlike those of Taps, these weights need no dividing by their sum.
struct SceneTaps : Interval {
  __device__ SceneTaps(const Scene& scene, const SceneLine& line)
      : Interval{line.first, line.first + line.count}, weights(scene.weights(line)) {}
  __device__ float Weight(int j) const { return weights[j - first]; }

  const float* weights;
};

/// `image` points at the first of `count` channels.
template <typename In, typename AnyTaps>
__device__ PixelGroup Resample(const In* image, const Strides& strides, int count,
                               const AnyTaps& rows, const AnyTaps& columns) {
  // Absent channels read the first again, which keeps the loop free of branches.
  const int second = count > 1 ? strides.channel : 0;
  const int third = count > 2 ? 2 * strides.channel : 0;
  PixelGroup sum;
  float total = 0;
  for (int y = rows.first; y < rows.end; ++y) {
    const float row_weight = rows.Weight(y);
    const In* tap = image + strides.At(0, y, columns.first);
    for (int x = columns.first; x < columns.end; ++x, tap += strides.column) {
      const float weight = row_weight * columns.Weight(x);
      total += weight;
      sum.at[0] += weight * static_cast<float>(tap[0]);
      sum.at[1] += weight * static_cast<float>(tap[second]);
      sum.at[2] += weight * static_cast<float>(tap[third]);
    }
  }
  const float share = std::is_same_v<AnyTaps, Taps> ? 1 / total : 1;
  for (float& value : sum.at) value *= share;
  return sum;
}

/// A thread writes one pixel, and a block stays within one sample.
template <typename Out, typename Real, bool kScenes>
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
    const auto* const image =
        reinterpret_cast<const decltype(zero)*>(job.images + placement.origin);
    PixelWriter<Out, Real>(job, placement, warp, n).Write(y, x, [&](int c, int column) {
      const auto* const channel = image + placement.strides.At(c, 0, 0);
      const int count = job.shape.channels - c;
      if constexpr (kScenes) {
        const Scene& scene = SceneOf(job, warp);
        return FinishScenePixel(
            job, placement, scene, c, y, column,
            Resample(channel, placement.strides, count, SceneTaps(scene, scene.rows()[y]),
                     SceneTaps(scene, scene.columns()[column])));
      } else {
        return Resample(channel, placement.strides, count, Taps(warp.rows, y),
                        Taps(warp.columns, column));
      }
    });
  });
}

template <typename Out, typename Real>
void LaunchTransform(const TransformJob<Real>& job) {
  const bool warps = job.warps != nullptr;
  const int64_t threads =
      warps ? job.shape.pixels() : ChunksPerSample<Out>(job.stored_per_sample());
  const auto blocks_per_sample = static_cast<unsigned>(CeilDiv(threads, kTransformThreads));
  const auto kernel = job.scenes != nullptr ? WarpKernel<Out, Real, true>
                      : warps               ? WarpKernel<Out, Real, false>
                                            : TransformKernel<Out, Real>;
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

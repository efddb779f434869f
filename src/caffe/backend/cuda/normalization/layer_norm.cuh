// LayerNorm of channels-last tensors. kLanes threads hold one pixel in registers, so each tensor is
// read once. NVRTC compiles these for each type and size.
#pragma once

#include "caffe/backend/cuda/packs.cuh"

namespace caffe::core::cuda {

inline constexpr int kNormThreads = 128;

struct LayerNormArguments {
  const void *x, *dy, *addend;
  const float *gamma, *beta;
  /// y or dx; the latter may be null.
  void* result;
  /// For each block, the sums over its pixels for gamma, for beta and of dx.
  float* partials;
  int pixels, channels;
  float epsilon;
  bool centred;
};

/// One thread's part of a pixel: kPacks packs of V channels.
template <typename T, int V, int kLanes, int kPacks>
struct PixelPart {
  static constexpr int kPixels = kNormThreads / kLanes;  // Of a block.
  using Packs = Pack<T, V>[kPacks];

  __device__ static int Channel(int p) { return (p * kLanes + threadIdx.x % kLanes) * V; }
  __device__ bool Has(int p) const { return pixel < a.pixels && Channel(p) < a.channels; }

  __device__ void Read(Packs& packs, const void* tensor) const {
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      packs[p] = LoadIf<V>(tensor != nullptr && Has(p),
                           static_cast<const T*>(tensor) + pixel * a.channels + Channel(p));
    }
  }
  __device__ void Write(int p, const Pack<T, V>& pack) const {
    T* const result = static_cast<T*>(a.result);
    if (result != nullptr && Has(p))
      *reinterpret_cast<Pack<T, V>*>(result + pixel * a.channels + Channel(p)) = pack;
  }
  __device__ Pack<float, V> Parameter(const float* values, int p, float otherwise) const {
    Pack<float, V> pack;
#pragma unroll
    for (float& value : pack.at) value = otherwise;
    if (values != nullptr && Has(p)) pack = Load<V>(values + Channel(p));
    return pack;
  }

  /// The mean over the pixel's channels, of which `sum` is this thread's share.
  __device__ float Mean(float sum) const {
#pragma unroll
    for (int reach = 1; reach < kLanes && reach < 32; reach *= 2)
      sum += __shfl_xor_sync(~0U, sum, reach);
    if constexpr (kLanes > 32) {
      __shared__ float of_warps[kNormThreads / 32];
      __syncthreads();
      if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = sum;
      __syncthreads();
      sum = 0;
#pragma unroll
      for (int i = 0; i < kLanes / 32; ++i) sum += of_warps[threadIdx.x / kLanes * kLanes / 32 + i];
    }
    return sum * inverse_channels;
  }

  __device__ void TakeMoments(const Packs& x) {
    float sum = 0, squares = 0;
#pragma unroll
    for (int at = 0; at < kPacks * V; ++at) sum += x[at / V][at % V];
    mean = a.centred ? Mean(sum) : 0;
#pragma unroll
    for (int at = 0; at < kPacks * V; ++at) {
      const float deviation = x[at / V][at % V] - mean;
      if (Has(at / V)) squares += deviation * deviation;
    }
    gain = rsqrtf(Mean(squares) + a.epsilon);
    if (pixel >= a.pixels) gain = 0;
  }
  __device__ float Unit(float x) const { return (x - mean) * gain; }

  const LayerNormArguments& a;
  int pixel;
  float inverse_channels = 1.F / static_cast<float>(a.channels), mean = 0, gain = 0;
};

template <typename T, int V, int kLanes, int kPacks>
__global__ void __launch_bounds__(kNormThreads)
    LayerNormKernel(DependentLaunch dependency, const __grid_constant__ LayerNormArguments a) {
  using Part = PixelPart<T, V, kLanes, kPacks>;
  Part part{a, static_cast<int>(blockIdx.x * Part::kPixels + threadIdx.x / kLanes)};
  dependency.Wait();
  typename Part::Packs x;
  part.Read(x, a.x);
  part.TakeMoments(x);
#pragma unroll
  for (int p = 0; p < kPacks; ++p) {
    const Pack<float, V> gamma = part.Parameter(a.gamma, p, 1), beta = part.Parameter(a.beta, p, 0);
    float y[V];
#pragma unroll
    for (int i = 0; i < V; ++i) y[i] = part.Unit(x[p][i]) * gamma[i] + beta[i];
    part.Write(p, Narrow<T>(y));
  }
}

template <typename T, int V, int kLanes, int kPacks>
__global__ void __launch_bounds__(kNormThreads, kPacks* V <= 24 && kIsHalf<T> ? 3 : 2)
    LayerNormGradKernel(DependentLaunch dependency, const __grid_constant__ LayerNormArguments a) {
  using Part = PixelPart<T, V, kLanes, kPacks>;
  dependency.Wait();
  Pack<float, V> sums[3][kPacks] = {};
  for (int first = blockIdx.x * Part::kPixels; first < a.pixels;
       first += gridDim.x * Part::kPixels) {
    Part part{a, static_cast<int>(first + threadIdx.x / kLanes)};
    typename Part::Packs x, dy, addend;
    part.Read(x, a.x);
    part.Read(dy, a.dy);
    part.Read(addend, a.addend);
    part.TakeMoments(x);
    float plain = 0, along = 0;
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      const Pack<float, V> gamma = part.Parameter(a.gamma, p, 1);
#pragma unroll
      for (int i = 0; i < V; ++i) {
        const float product = dy[p][i] * part.Unit(x[p][i]);
        sums[0][p].at[i] += product;
        sums[1][p].at[i] += dy[p][i];
        plain += dy[p][i] * gamma[i];
        along += product * gamma[i];
      }
    }
    plain = a.centred ? part.Mean(plain) : 0;
    along = part.Mean(along);
#pragma unroll
    for (int p = 0; p < kPacks; ++p) {
      const Pack<float, V> gamma = part.Parameter(a.gamma, p, 1);
      float dx[V];
#pragma unroll
      for (int i = 0; i < V; ++i) {
        dx[i] =
            part.gain * (dy[p][i] * gamma[i] - plain - along * part.Unit(x[p][i])) + addend[p][i];
        sums[2][p].at[i] += dx[i];
      }
      part.Write(p, Narrow<T>(dx));
    }
  }

  __shared__ Pack<float, V> staged[kNormThreads];
#pragma unroll
  for (int at = 0; at < 3 * kPacks; ++at) {
    const int k = at / kPacks, p = at % kPacks;
    __syncthreads();
    staged[threadIdx.x] = sums[k][p];
    __syncthreads();
    for (int i = threadIdx.x; i < kLanes * V && p * kLanes * V + i < a.channels;
         i += kNormThreads) {
      float sum = 0;
      for (int row = 0; row < Part::kPixels; ++row) sum += staged[row * kLanes + i / V].at[i % V];
      a.partials[(blockIdx.x * 3 + k) * a.channels + p * kLanes * V + i] = sum;
    }
  }
}

}  // namespace caffe::core::cuda

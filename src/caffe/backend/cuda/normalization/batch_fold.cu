// FoldBatch and its gradient. Their matrix products are small and their results cancel, so they
// are in true fp32; what counts is the latency, and so the blocks are large and few loads deep.
#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/packs.cuh"
#include "caffe/ops/elementwise.hpp"
#include "caffe/ops/product/batch_fold.hpp"

namespace caffe::core::cuda {
namespace {

using F = FoldBatch;

constexpr int kFoldThreads = 1024;
constexpr int kFoldWarps = kFoldThreads / 32;
/// The rows of a result that a block computes.
constexpr int kFoldRows = 8;
constexpr int kMostInputs = 384;

struct FoldSizes {
  int outputs, inputs;
  float share;  ///< Of one pixel in the batch.
};

template <typename T>
struct FoldOperands {
  float epsilon, decay, batch_weight, unbias;
  const float *weights, *bias, *gamma, *beta, *products, *sums, *mean_sum, *variance_sum,
      *weight_sum, *centre;
  T *folded_weights, *folded_bias;
  float *moments, *spread, *new_mean_sum, *new_variance_sum, *new_weight_sum;
};

/// A thread takes one column of the covariance, and one in `slices` of its rows. Then a warp
/// finishes each output.
template <typename T>
__global__ void __launch_bounds__(kFoldThreads)
    FoldBatchKernel(DependentLaunch dependency, FoldSizes sizes, FoldOperands<T> p) {
  dependency.Wait();
  __shared__ Pack<float, kFoldRows> weights[kMostInputs];
  __shared__ float means[kMostInputs];
  __shared__ float parts[kFoldRows][kFoldThreads];
  const int inputs = sizes.inputs;
  const int first = blockIdx.x * kFoldRows;
  for (int i = threadIdx.x; i < kFoldRows * inputs; i += kFoldThreads)
    weights[i % inputs].at[i / inputs] = p.weights[first * inputs + i];
  if (threadIdx.x < inputs) means[threadIdx.x] = p.sums[threadIdx.x] * sizes.share;
  __syncthreads();

  const int slices = kFoldThreads / inputs;
  const int column = threadIdx.x % inputs;
  float part[kFoldRows] = {};
  if (threadIdx.x < slices * inputs) {
#pragma unroll 16
    for (int j = threadIdx.x / inputs; j < inputs; j += slices) {
      const float covariance =
          p.products[j * inputs + column] * sizes.share - means[j] * means[column];
      const Pack<float, kFoldRows> factors = weights[j];
#pragma unroll
      for (int r = 0; r < kFoldRows; ++r) part[r] += factors[r] * covariance;
    }
  }
#pragma unroll
  for (int r = 0; r < kFoldRows; ++r) parts[r][threadIdx.x] = part[r];
  __syncthreads();

  const int r = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  if (r >= kFoldRows) return;
  const int n = first + r;
  const float gamma = p.gamma != nullptr ? p.gamma[n] : 1;
  const float beta = p.beta != nullptr ? p.beta[n] : 0;
  float mean = 0;
  float variance = 0;
  float offset = 0;  // Of the mean, had the input not been centred.
  for (int k = lane; k < inputs; k += 32) {
    float spread = 0;
    for (int slice = 0; slice < slices; ++slice) spread += parts[r][slice * inputs + k];
    p.spread[n * inputs + k] = spread;
    mean += weights[k][r] * means[k];
    variance += weights[k][r] * spread;
    offset += weights[k][r] * p.centre[k];
  }
  mean = SumAcrossWarp(mean);
  offset = SumAcrossWarp(offset);
  variance = Rectify(SumAcrossWarp(variance));
  const float inverse = rsqrtf(variance + p.epsilon);
  float rounded_mean = 0;  // The bias centres what the rounded weights give.
  for (int k = lane; k < inputs; k += 32) {
    const T folded = static_cast<T>(gamma * inverse * weights[k][r]);
    p.folded_weights[n * inputs + k] = folded;
    rounded_mean += static_cast<float>(folded) * means[k];
  }
  rounded_mean = SumAcrossWarp(rounded_mean);
  if (lane != 0) return;
  p.folded_bias[n] = static_cast<T>(beta - rounded_mean);
  p.moments[n] = mean;
  p.moments[sizes.outputs + n] = inverse;
  if (p.new_mean_sum == nullptr) return;
  const float mean_sum = p.decay * p.mean_sum[n] +
                         p.batch_weight * (mean + offset + (p.bias != nullptr ? p.bias[n] : 0));
  p.new_variance_sum[n] = p.decay * p.variance_sum[n] + p.batch_weight * p.unbias * variance;
  p.new_mean_sum[n] = mean_sum;
  if (n == 0 && p.new_weight_sum != nullptr)
    *p.new_weight_sum = p.decay * *p.weight_sum + p.batch_weight;
}

struct FoldGradOperands {
  const float *dfolded, *dshift, *weights, *gamma, *sums, *moments, *spread;
  float *dweights, *dbias, *dgamma, *dbeta;
  /// What the statistics add to the gradient of an unfolded result r is x * r + y.
  float2* lines;
};

/// A warp to each output.
__global__ void FoldParameterGradKernel(DependentLaunch dependency, FoldSizes sizes,
                                        FoldGradOperands p) {
  dependency.Wait();
  const int n = ThreadIndex() / 32;
  const int lane = threadIdx.x % 32;
  if (n >= sizes.outputs) return;
  const float dshift = p.dshift[n];
  const float mean = p.moments[n];
  const float inverse = p.moments[sizes.outputs + n];
  const float scale = p.gamma != nullptr ? p.gamma[n] * inverse : inverse;
  float centred[kMostInputs / 32], spread[kMostInputs / 32];
  float dscale = 0;
#pragma unroll
  for (int i = 0; i < kMostInputs / 32; ++i) {
    const int k = i * 32 + lane;
    if (k >= sizes.inputs) continue;
    centred[i] = p.dfolded[n * sizes.inputs + k] - dshift * (p.sums[k] * sizes.share);
    spread[i] = p.spread[n * sizes.inputs + k];
    dscale += centred[i] * p.weights[n * sizes.inputs + k];
  }
  dscale = SumAcrossWarp(dscale);
  const float pull = -dscale * scale * inverse * inverse;
#pragma unroll
  for (int i = 0; i < kMostInputs / 32; ++i) {
    const int k = i * 32 + lane;
    if (k < sizes.inputs && p.dweights != nullptr)
      p.dweights[n * sizes.inputs + k] = scale * centred[i] + pull * spread[i];
  }
  if (lane != 0) return;
  if (p.dbias != nullptr) p.dbias[n] = 0;
  if (p.dgamma != nullptr) p.dgamma[n] = dscale * inverse;
  if (p.dbeta != nullptr) p.dbeta[n] = dshift;
  p.lines[n] = {pull * sizes.share, -(scale * dshift + pull * mean) * sizes.share};
}

/// A block takes kFoldRows x 32 of the matrix, and its warps share the outputs. Those of the first
/// rows also take the vector.
template <typename T>
__global__ void __launch_bounds__(kFoldThreads)
    FoldGramGradKernel(DependentLaunch dependency, FoldSizes sizes, const float* weights,
                       const float2* lines, T* dproducts, T* dsums) {
  dependency.Wait();
  __shared__ float parts[kFoldWarps][kFoldRows + 1][32];
  const int warp = threadIdx.x / 32;
  const int lane = threadIdx.x % 32;
  const int first = blockIdx.y * kFoldRows;
  const int column = blockIdx.x * 32 + lane;
  float part[kFoldRows + 1] = {};
#pragma unroll 4
  for (int n = warp; n < sizes.outputs; n += kFoldWarps) {
    const float* row = weights + n * sizes.inputs;
    const float own = row[min(column, sizes.inputs - 1)];
    const Pack<float, kFoldRows> others = Load<kFoldRows>(row + first);
    const float2 line = lines[n];
#pragma unroll
    for (int r = 0; r < kFoldRows; ++r) part[r] += own * line.x * others[r];
    part[kFoldRows] += own * line.y;
  }
#pragma unroll
  for (int r = 0; r <= kFoldRows; ++r) parts[warp][r][lane] = part[r];
  __syncthreads();
  if (warp > kFoldRows || column >= sizes.inputs) return;
  float sum = 0;
#pragma unroll
  for (int w = 0; w < kFoldWarps; ++w) sum += parts[w][warp][lane];
  if (warp < kFoldRows) {
    dproducts[(first + warp) * sizes.inputs + column] = static_cast<T>(sum);
  } else if (first == 0) {
    dsums[column] = static_cast<T>(sum);
  }
}

FoldSizes SizesOf(const F& op, const Shape& weights) {
  return {static_cast<int>(weights[0]), static_cast<int>(weights[1]),
          static_cast<float>(1 / static_cast<double>(op.pixels))};
}

template <typename T>
void RunFoldBatch(const F& op, const FoldSizes& sizes, const Launch& launch) {
  const auto in = [&](int index) { return launch.in<float>(index); };
  const auto out = [&](int index) { return launch.out<float>(index); };
  const auto pixels = static_cast<double>(op.pixels);
  const FoldOperands<T> operands{static_cast<float>(op.epsilon),
                                 static_cast<float>(op.decay),
                                 static_cast<float>(op.batch_weight),
                                 static_cast<float>(pixels > 1 ? pixels / (pixels - 1) : 1),
                                 in(F::kWeights),
                                 in(F::kBias),
                                 in(F::kGamma),
                                 in(F::kBeta),
                                 in(F::kProducts),
                                 in(F::kSums),
                                 in(F::kMeanSum),
                                 in(F::kVarianceSum),
                                 in(F::kWeightSum),
                                 in(F::kCentre),
                                 launch.out<T>(F::kFoldedWeights),
                                 launch.out<T>(F::kFoldedBias),
                                 out(F::kMoments),
                                 out(F::kSpread),
                                 out(F::kNewMeanSum),
                                 out(F::kNewVarianceSum),
                                 out(F::kNewWeightSum)};
  LaunchGrid(FoldBatchKernel<T>, {dim3(sizes.outputs / kFoldRows), kFoldThreads}, launch.stream,
             sizes, operands);
}

template <typename T>
void RunFoldBatchGrad(const FoldSizes& sizes, const Launch& launch) {
  const auto in = [&](int index) { return launch.in<float>(index); };
  const auto out = [&](int index) { return launch.out<float>(index); };
  const FoldGradOperands operands{
      in(F::kDFoldedWeights), in(F::kDFoldedBias), in(F::kGradWeights),
      in(F::kGradGamma),      in(F::kGradSums),    in(F::kGradMoments),
      in(F::kGradSpread),     out(F::kWeights),    out(F::kBias),
      out(F::kGamma),         out(F::kBeta),       static_cast<float2*>(launch.workspace)};
  LaunchEach(FoldParameterGradKernel, sizes.outputs * 32, launch.stream, sizes, operands);
  if (launch.out(F::kProducts) == nullptr) return;
  const dim3 blocks(CeilDiv(sizes.inputs, 32), sizes.inputs / kFoldRows);
  LaunchGrid(FoldGramGradKernel<T>, {blocks, kFoldThreads}, launch.stream, sizes, operands.weights,
             operands.lines, launch.out<T>(F::kProducts), launch.out<T>(F::kSums));
}

/// All is plain fp32 but a matrix and a vector that a convolution reads as its weights and bias.
bool ChooseFold(const Shape& weights, const Target& target, Signature& signature, int matrix,
                int vector) {
  for (auto* operands : {&signature.in, &signature.out}) {
    for (TensorDesc& desc : *operands) desc = desc.Plain(DType::kF32);
  }
  MakePlain(target.compute(), {&signature.out[matrix], &signature.out[vector]});
  return weights[0] % kFoldRows == 0 && weights[1] % kFoldRows == 0 && weights[1] <= kMostInputs;
}

const bool kBatchFoldProvided =
    Provide<F>(
        Backend::kCuda,
        [](const F&, const Target& target, Signature& s) {
          return ChooseFold(Shape(s.in[F::kWeights].shape), target, s, F::kFoldedWeights,
                            F::kFoldedBias);
        },
        [](const F& op, const Target& target, const Signature& s) {
          const auto run =
              WithType(target.compute(), []<typename T>(T) { return &RunFoldBatch<T>; });
          const FoldSizes sizes = SizesOf(op, s.in[F::kWeights].shape);
          return Kernel{[=](const Launch& launch) { run(op, sizes, launch); }};
        }) &&
    Provide<Grad<F>>(
        Backend::kCuda,
        [](const Grad<F>&, const Target& target, Signature& s) {
          return ChooseFold(Shape(s.in[F::kGradWeights].shape), target, s, F::kProducts, F::kSums);
        },
        [](const Grad<F>& op, const Target& target, const Signature& s) {
          const auto run =
              WithType(target.compute(), []<typename T>(T) { return &RunFoldBatchGrad<T>; });
          const FoldSizes sizes = SizesOf(op.forward, s.in[F::kGradWeights].shape);
          return Kernel{[=](const Launch& launch) { run(sizes, launch); },
                        sizes.outputs * sizeof(float2)};
        });

}  // namespace
}  // namespace caffe::core::cuda

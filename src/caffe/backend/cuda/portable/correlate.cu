// The forward direction and the data gradient: patches times weights.
#include "caffe/backend/cuda/convolution/epilogue.cuh"
#include "caffe/backend/cuda/portable/block_product.cuh"
#include "caffe/backend/cuda/portable/implicit_gemm.cuh"
#include "caffe/backend/cuda/portable/tiled.hpp"

namespace caffe::core::cuda::portable {
namespace {

template <typename T, Arithmetic kArithmetic, bool kForward, int kColumns>
using CorrelateProduct =
    BlockProduct<T, kArithmetic, Major::kK, kForward ? Major::kK : Major::kMn, kColumns>;

struct CorrelateShape {
  ImplicitGemm gemm;
  /// A block's number is (tile of places, phase, group, tile of the group's results).
  Divisor column_tiles, phases;
};

/// Applies the epilogue to one warp's accumulators. They pass through shared memory, 16 rows at a
/// time, so that each thread gets neighbouring channels.
template <typename T, bool kForward, int kColumns>
struct WarpFinisher {
  static constexpr int kPitch = kColumns + 8;
  static constexpr int kLanesAcross = kColumns / 8, kLanesDown = 32 / kLanesAcross;

  __device__ void FinishEights(int first_place) {
    constexpr int kPasses = 16 / kLanesDown;
    const int lane = threadIdx.x % 32;
    const int within = lane % kLanesAcross * 8;
    if (first_column + within >= results) return;
    const Pack<T, 8> bias = finisher.template Bias<8>(first_channel + first_column + within);
    int offsets[kPasses];
    FinisherRow<T, 8> operands[kPasses];
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int start = patches.ResultOffset(first_place + pass * kLanesDown + lane / kLanesAcross);
      offsets[pass] = start < 0 ? -1 : start + first_column + within;
      operands[pass] = finisher.template Read<8>(max(offsets[pass], 0));
    }
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      Pack<float, 8> values =
          Load<8>(staged + (pass * kLanesDown + lane / kLanesAcross) * kPitch + within);
      if (offsets[pass] >= 0) finisher.Finish(values.at, bias, operands[pass], offsets[pass], sums);
    }
  }

  __device__ void FinishSingles(int first_place) const {
    Sums<2, 1> unused{};
#pragma unroll 1
    for (int at = threadIdx.x % 32; at < 16 * kColumns; at += 32) {
      const int start = patches.ResultOffset(first_place + at / kColumns);
      const int column = first_column + at % kColumns;
      if (start < 0 || column >= results) continue;
      float value[1] = {staged[at / kColumns * kPitch + at % kColumns]};
      finisher.Finish(value, finisher.template Bias<1>(first_channel + column),
                      finisher.template Read<1>(start + column), start + column, unused);
    }
  }

  /// `pair` is this warp's two rows of `channels` partial sums.
  __device__ void WriteSums(float* pair, int channels) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int k = 0; k < 2; ++k) {
#pragma unroll
      for (float& sum : sums.at[k]) sum = SumAcrossWarp<kLanesAcross>(sum);
      if (lane < kLanesAcross && first_column + lane * 8 < results)
        Store(pair + k * channels + first_channel + first_column + lane * 8, sums.at[k]);
    }
  }

  const Finisher<T, kForward>& finisher;
  const Patches<!kForward>& patches;
  float* staged;
  /// Where the group starts, how many results it has, and where among them this warp starts.
  int first_channel, results, first_column;
  Sums<2, 8> sums{};
};

template <typename T, Arithmetic kArithmetic, bool kForward, int kColumns>
__global__ void __launch_bounds__(kProductThreads, BlocksAtOnce(kColumns))
    CorrelateKernel(DependentLaunch dependency, const __grid_constant__ CorrelateShape shape,
                    const T* source, const T* weights,
                    const __grid_constant__ Finisher<T, kForward> finisher, float* partials) {
  using Product = CorrelateProduct<T, kArithmetic, kForward, kColumns>;
  const ImplicitGemm& gemm = shape.gemm;
  const int results = gemm.results.value();
  int tile = blockIdx.x;
  const int first_column = shape.column_tiles.DivMod(tile) * kColumns;
  const int group = gemm.groups.DivMod(tile);
  const int part = tile;
  const Patches<!kForward> patches(gemm, group, shape.phases.DivMod(tile));
  const auto filters = RowsFrom(
      [&](int row) {
        if constexpr (!kForward) return patches.WeightsOffset(row);
        return row < results ? (group * results + row) * gemm.terms() : -1;
      },
      kForward ? gemm.terms() : results);
  dependency.Wait();

  Product product;
  product.template Multiply<Patches<!kForward>, std::remove_const_t<decltype(filters)>>(
      {patches, source, tile * kTileRows}, {filters, weights, first_column}, 0,
      (patches.terms() + kStepTerms<T> - 1) / kStepTerms<T>);

  using Finish = WarpFinisher<T, kForward, Product::kWarpColumns>;
  Finish finish{finisher,
                patches,
                static_cast<float*>(Product::memory()) + threadIdx.x / 32 * 16 * Finish::kPitch,
                group * results,
                results,
                first_column + Product::warp_column()};
#pragma unroll 1
  for (int down = 0; down < Product::kDown; ++down) {
#pragma unroll
    for (int i = 0; i < Product::kDown; ++i) {  // Registers have no index at run time.
      if (i != down) continue;
      product.ForEachPair(i, [&](int row, int column, const float(&pair)[2]) {
        Store(finish.staged + row * Finish::kPitch + column, pair);
      });
    }
    __syncwarp();
    const int first_place = tile * kTileRows + Product::warp_row() + 16 * down;
    if (results % 8 == 0) {
      finish.FinishEights(first_place);
    } else {
      finish.FinishSingles(first_place);
    }
    __syncwarp();
  }
  if (!finisher.summed) return;
  const int channels = results * gemm.groups.value();
  finish.WriteSums(partials + (int64_t{part} * 2 + threadIdx.x / 64) * 2 * channels, channels);
}

template <bool kForward>
Kernel MakeCorrelate(const ConvolutionProblem& p, const Target& target, Variant variant) {
  return WithProduct(target, variant, [&]<typename T>(T, auto arithmetic, auto columns) {
    const ImplicitGemm gemm(p);
    const CorrelateShape shape{gemm, Divisor(CeilDiv(gemm.results.value(), columns)),
                               Divisor(gemm.phases)};
    const int64_t parts = CeilDiv(gemm.places, kTileRows) * gemm.phases;
    const Grid grid{dim3(parts * gemm.groups.value() * shape.column_tiles.value()), kProductThreads,
                    CorrelateProduct<T, arithmetic, kForward, columns>::kSharedBytes};
    const auto kernel = CorrelateKernel<T, arithmetic, kForward, columns>;
    const auto channels = static_cast<int>(p.finished().shape[1]);
    const auto run = [=, epilogue = p.epilogue, result = p.finished()](const Launch& launch) {
      LaunchGrid(kernel, grid, launch.stream, shape, launch.in<T>(0), launch.in<T>(1),
                 Finisher<T, kForward>(epilogue, result, launch),
                 static_cast<float*>(launch.workspace));
      FinishSums(epilogue, static_cast<int>(2 * parts), channels, launch);
    };
    return Kernel{run, p.epilogue.sums > 0 ? sizeof(float) * 2 * parts * 2 * channels : 0};
  });
}

}  // namespace

Kernel MakeForward(const ConvolutionProblem& problem, const Target& target, Variant variant) {
  return MakeCorrelate<true>(problem, target, variant);
}

Kernel MakeDataGrad(const ConvolutionProblem& problem, const Target& target, Variant variant) {
  return MakeCorrelate<false>(problem, target, variant);
}

}  // namespace caffe::core::cuda::portable

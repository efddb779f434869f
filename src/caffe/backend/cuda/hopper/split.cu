// A split-K convolution. With few pixels, as in inference on one image, the time goes into the
// launch and into reading the weights. So the blocks of a cluster each compute a part of a tile's
// sum, and prefetch their weights while the previous kernel still runs. Each block then sends every
// row of its partial sum to the block that finishes that row.
#include "caffe/backend/cuda/convolution/epilogue.cuh"
#include "caffe/backend/cuda/hopper/kernels.hpp"
#include "caffe/backend/cuda/hopper/pipeline.cuh"

namespace caffe::core::cuda::hopper {
namespace {

using SplitPipeline = Pipeline<1, 1, kBox * kBox * sizeof(float)>;

struct SplitShape {
  Windows windows;
  int places, results, group_results;
  Divisor splits, group_tiles, groups;  ///< A block's number is (row tile, group, tile, split).
  Divisor own_rows;                     ///< How many rows of a tile each block finishes.
};

template <typename T>
__global__ void __launch_bounds__(kBlockThreads, kBlocksAtOnce)
    SplitKernel(DependentLaunch dependency, const __grid_constant__ CUtensorMap image,
                const __grid_constant__ CUtensorMap weights,
                const __grid_constant__ SplitShape shape,
                const __grid_constant__ Finisher<T, true> finisher) {
  int tile = blockIdx.x;
  const int split = shape.splits.DivMod(tile);
  const int within = shape.group_tiles.DivMod(tile) * kBox;
  const int group = shape.groups.DivMod(tile);
  const int begin = shape.splits.Divide(split * shape.windows.units);
  const int end = shape.splits.Divide((split + 1) * shape.windows.units);
  const auto weights_at = [&](int unit) {
    const int term = shape.windows.chunks.DivMod(unit) * kBox;
    return int4{term, unit, within, group};
  };
  if (threadIdx.x == kConsumerThreads) {
    PrefetchMap(image);
    PrefetchMap(weights);
    for (int unit = begin; tile == 0 && unit < end; ++unit) PrefetchBox(weights, weights_at(unit));
  }
  SplitPipeline pipeline;
  ArriveInCluster();  // No block is written to before it has started.
  WaitForCluster();
  dependency.Wait();
  dependency.Trigger();

  if (IsProducerWarp()) {
    const int4 corner = shape.windows.Corner(tile * kBox, group);
    for (int unit = begin; threadIdx.x == kConsumerThreads && unit < end; ++unit) {
      pipeline.Fill([&](uint32_t left, uint32_t right, Barrier full) {
        shape.windows.Load(left, full, image, corner, unit);
        LoadBox(right, full, weights, weights_at(unit));
      });
    }
    __syncwarp();
    ArriveInCluster();
    return WaitForCluster();
  }

  constexpr int kPasses = kBox * 8 / kConsumerThreads;
  const int own_rows = shape.own_rows.value();
  const int eight = threadIdx.x % 8;
  const int column = group * shape.group_results + within + eight * 8;
  const auto row = [&](int pass) {
    return (pass * kConsumerThreads + static_cast<int>(threadIdx.x)) / 8;
  };
  const auto offset = [&](int pass) {  // Negative where there is no result.
    const int place = tile * kBox + split * own_rows + row(pass);
    const bool real =
        row(pass) < own_rows && place < shape.places && within + eight * 8 < shape.group_results;
    return real ? place * shape.results + column : -1;
  };
  const Pack<T, 8> bias = finisher.template Bias<8>(offset(0) >= 0 ? column : 0);
  FinisherRow<T, 8> operands[kPasses];
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass)
    operands[pass] = finisher.template Read<8>(max(offset(pass), 0));

  SplitPipeline::Tile products;
  pipeline.Multiply<T, Major::kK, Major::kK>(products, end - begin);
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int row_group = 0; row_group < 2; ++row_group) {
    int owner = threadIdx.x / 32 * 16 + row_group * 8 + lane / 4;
    const int own_row = shape.own_rows.DivMod(owner);
    const float* inbox = pipeline.scratch() + split * own_rows * kBox;
#pragma unroll
    for (int j = 0; j < kBox / 8; ++j) {
      StoreInCluster(owner,
                     SharedAddress(inbox + StagedRows<kBox>::At(own_row, 8 * j + lane % 4 * 2)),
                     products[0][4 * j + 2 * row_group], products[0][4 * j + 2 * row_group + 1]);
    }
  }
  ArriveInCluster();
  WaitForCluster();

  Sums<2, 8> unused{};
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    if (offset(pass) < 0) continue;
    float values[8] = {};
    for (int from = 0; from < kBox; from += own_rows) {
      float part[8];
      StagedRows<kBox>{pipeline.scratch() + from * kBox}.Read(row(pass), 8 * eight, part);
#pragma unroll
      for (int i = 0; i < 8; ++i) values[i] += part[i];
    }
    finisher.Finish(values, bias, operands[pass], offset(pass), unused);
  }
}

}  // namespace

Kernel MakeSplit(const ConvolutionProblem& problem, const Operands& operands, int splits) {
  const int group_results = operands.results / operands.groups;
  const int64_t group_tiles = CeilDiv(group_results, kBox);
  const SplitShape shape{
      Windows(operands), operands.places(),    operands.results,         group_results,
      Divisor(splits),   Divisor(group_tiles), Divisor(operands.groups), Divisor(kBox / splits)};
  const Grid grid{dim3(CeilDiv(operands.places(), kBox) * operands.groups * group_tiles * splits),
                  kBlockThreads, SplitPipeline::kSharedBytes, static_cast<unsigned>(splits)};
  return WithHalf(operands.dtype, [&]<typename T>(T) {
    const auto run = [=, epilogue = problem.epilogue, y = problem.y](const Launch& launch) {
      LaunchGrid(SplitKernel<T>, grid, launch.stream, operands.Image(launch.in(0), kBox),
                 operands.Weights(launch.in(1)), shape, Finisher<T, true>(epilogue, y, launch));
    };
    return Kernel{run, 0, "64x64 in " + std::to_string(splits)};
  });
}

}  // namespace caffe::core::cuda::hopper

// The weight gradient sums over pixels, so both factors are MN-major. The sum is split (split-K)
// among teams of blocks, each of which writes a whole partial gradient in fp32. A product with a
// matrix of ones gives the sums of dy.
#include "caffe/backend/cuda/hopper/grad_shape.cuh"
#include "caffe/backend/cuda/hopper/kernels.hpp"
#include "caffe/backend/cuda/partials.hpp"

namespace caffe::core::cuda::hopper {
namespace {

constexpr int kOnesBytes = 1024;

template <int kLeft, int kRight, bool kSums>
using GradPipeline = Pipeline<kLeft, kRight, kSums ? kOnesBytes : 0>;

template <typename T, int kLeft, int kRight, bool kSums>
__global__ void __launch_bounds__(kBlockThreads, kBlocksAtOnce)
    WeightGradKernel(DependentLaunch dependency, const __grid_constant__ CUtensorMap image,
                     const __grid_constant__ CUtensorMap dy,
                     const __grid_constant__ GradShape shape, float* partials) {
  using Stages = GradPipeline<kLeft, kRight, kSums>;
  int team = blockIdx.x;
  const int first_unit = shape.unit_tiles.DivMod(team) * kRight;
  const int first_output = shape.output_tiles.DivMod(team) * kLeft * kBox;
  const int group = shape.groups.DivMod(team);
  if (threadIdx.x == kConsumerThreads) {
    PrefetchMap(image);
    PrefetchMap(dy);
  }
  for (int i = threadIdx.x; kSums && i < kOnesBytes / sizeof(T); i += kBlockThreads)
    reinterpret_cast<T*>(Stages::scratch())[i] = static_cast<T>(1.F);
  Stages pipeline;
  dependency.Wait();

  if (IsProducerWarp()) {
    if (threadIdx.x != kConsumerThreads) return;
    for (int step = shape.steps - 1 - team; step >= 0; step -= shape.teams) {
      const int4 corner = shape.windows.Corner(step * kBox, group);
      pipeline.Fill([&](uint32_t left, uint32_t right, Barrier full) {
#pragma unroll
        for (int i = 0; i < kLeft; ++i) {
          LoadBox(left + i * kBoxBytes, full, dy,
                  int2{group * shape.outputs + first_output + i * kBox, step * kBox});
        }
#pragma unroll
        for (int j = 0; j < kRight; ++j) {
          shape.windows.Load(right + j * kBoxBytes, full, image, corner,
                             min(first_unit + j, shape.windows.units - 1));
        }
      });
    }
    return;
  }

  typename Stages::Tile products;
  float sums[kLeft][4];
  const uint64_t ones = Factor<Major::kK>(SharedAddress(Stages::scratch()), 0);
  pipeline.template Multiply<T, Major::kMn, Major::kMn>(
      products, (shape.steps - 1 - team) / shape.teams + 1, /*adds=*/false,
      [&](int i, uint64_t factor, bool accumulate) {
        if constexpr (kSums)
          StartProduct<T, Major::kMn, Major::kK>(sums[i], factor, ones, accumulate);
      });

  float* gradient = partials + int64_t{team} * shape.pitch;
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int part = 0; part < 2 * kLeft; ++part) {
    const int i = part / 2, row_group = part % 2;
    if constexpr (kSums) Pin(sums[i]);
    const int within = first_output + i * kBox + threadIdx.x / 32 * 16 + row_group * 8 + lane / 4;
    if (within >= shape.outputs) continue;
    const int output = group * shape.outputs + within;
    if (kSums && first_unit == 0 && lane % 4 == 0)
      gradient[shape.weight_count + output] = sums[i][2 * row_group];
#pragma unroll
    for (int j = 0; j < kRight; ++j) {
      int tap = first_unit + j;
      const int first = shape.windows.chunks.DivMod(tap) * kBox + lane % 4 * 2;
      float* row = gradient + (output * shape.taps + tap) * shape.windows.depth;
#pragma unroll
      for (int eight = 0; eight < kBox / 8; ++eight) {
        const int at = 4 * (j * kBox / 8 + eight) + 2 * row_group;
        const float pair[2] = {products[i][at], products[i][at + 1]};
        if (tap < shape.taps && first + 8 * eight < shape.windows.depth)
          Store(row + first + 8 * eight, pair);
      }
    }
  }
}

/// Enough teams to fill the GPU; or more, if a team is so large that the last wave of blocks would
/// be nearly empty. A tile has so many `boxes`.
int BestTeams(int64_t team_size, int64_t steps, int boxes, int64_t weights) {
  constexpr double kBoxCycles = 160, kPartialsPerCycle = 200;
  const int multiprocessors = CurrentGpuInfo().multiprocessors;
  const auto cycles = [&](int64_t teams) {
    // A block that is alone on its multiprocessor does not run twice as fast.
    const int64_t blocks = CeilDiv(teams * team_size, multiprocessors);
    const double turns = static_cast<double>(blocks) + (blocks % kBlocksAtOnce != 0 ? 0.3 : 0);
    return turns * static_cast<double>(CeilDiv(steps, teams) * boxes) * kBoxCycles +
           static_cast<double>(teams * weights) / kPartialsPerCycle;
  };
  const int64_t most = CeilDiv(steps, 4);
  int64_t best = std::clamp<int64_t>(multiprocessors * kBlocksAtOnce / team_size, 1, most);
  for (int64_t teams = best + 1; teams <= std::min<int64_t>(most, 8); ++teams) {
    if (cycles(teams) < cycles(best)) best = teams;
  }
  return static_cast<int>(best);
}

template <typename T, int kLeft, int kRight, bool kSums>
Kernel WeightGradAs(const ConvolutionProblem& problem, const Operands& operands) {
  GradShape shape(problem, operands, kRight, kLeft * kBox);
  const int weight_count = shape.weight_count;
  const int teams = shape.teams =
      BestTeams(shape.team_size(), shape.steps, kLeft * kRight, weight_count);
  if (kSums) shape.pitch += operands.results;
  const auto run = [=, dtype = problem.weights.dtype,
                    pitch = problem.y.layout.pitch](const Launch& launch) {
    auto* partials = static_cast<float*>(launch.workspace);
    LaunchGrid(WeightGradKernel<T, kLeft, kRight, kSums>,
               {dim3(teams * shape.team_size()), kBlockThreads,
                GradPipeline<kLeft, kRight, kSums>::kSharedBytes},
               launch.stream, operands.Image(launch.in(0), kBox),
               operands.Result(launch.in(1), kBox, pitch), shape, partials);
    SumPartials({partials, teams, weight_count, shape.pitch}, launch.out(), dtype, launch.stream);
    if (kSums) {
      SumPartials({partials + weight_count, teams, operands.results, shape.pitch}, launch.out(1),
                  DType::kF32, launch.stream);
    }
  };
  return {run, sizeof(float) * teams * shape.pitch,
          std::to_string(kLeft * kBox) + "x" + std::to_string(kRight * kBox)};
}

}  // namespace

Kernel MakeWeightGrad(const ConvolutionProblem& problem, const Operands& operands, bool tall,
                      bool wide) {
  return WithHalf(operands.dtype, [&]<typename T>(T) {
    const auto make = problem.epilogue.sums > 0
                          ? (tall ? WeightGradAs<T, 2, 2, true> : WeightGradAs<T, 1, 1, true>)
                      : tall ? (wide ? WeightGradAs<T, 2, 2, false> : WeightGradAs<T, 2, 1, false>)
                             : (wide ? WeightGradAs<T, 1, 2, false> : WeightGradAs<T, 1, 1, false>);
    return make(problem, operands);
  });
}

}  // namespace caffe::core::cuda::hopper

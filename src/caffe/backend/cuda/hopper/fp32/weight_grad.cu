// The weight gradient. A tile's rows are boxes of the image's channels at some tap, and its columns
// are outputs. The sum over pixels is split (split-K) among teams of blocks.
#include "caffe/backend/cuda/hopper/fp32/kernels.hpp"
#include "caffe/backend/cuda/hopper/fp32/product.cuh"
#include "caffe/backend/cuda/hopper/grad_shape.cuh"
#include "caffe/backend/cuda/partials.hpp"
#include "caffe/error.hpp"

namespace caffe::core::cuda::hopper::fp32 {
namespace {

template <typename Tile>
struct GradJob {
  /// So are gradients behind ReLUs, max pools and LRNs.
  static constexpr bool kSparse = true;

  struct Finisher {
    __device__ explicit Finisher(const GradJob& job) : job(job) {}
    __device__ void Begin(int /*tile*/) const {}
    __device__ void End() const {}

    __device__ void Finish(int /*tile*/, const Results<Tile::kRuns>& results) const {
      const GradShape& shape = job.shape;
      int tap = job.first_unit + results.row() / kBox;
      const int input = shape.windows.chunks.DivMod(tap) * kBox + results.row() % kBox;
      if (tap >= shape.taps || input >= shape.windows.depth) return;
      float* gradient = job.partials + int64_t{job.team} * shape.weight_count + input;
#pragma unroll
      for (int at = 0; at < 8 * Tile::kRuns; ++at) {
        const int run = at / 8, i = at % 8, within = job.first_output + results.column(run) + i;
        const int filter = (job.group * shape.outputs + within) * shape.taps + tap;
        const float pair[2] = {results.at[0][run][i], results.at[1][run][i]};
        if (within < shape.outputs) Store(gradient + filter * shape.windows.depth, pair);
      }
    }

    const GradJob& job;
  };

  __device__ static int tiles() { return 1; }
  __device__ int steps() const { return (shape.steps - 1 - team) / shape.teams + 1; }
  __device__ static int Terms(int /*step*/) { return kBox; }

  template <typename Next>
  __device__ void Load(int /*tile*/, Next next) const {
#pragma unroll 1
    for (int step = shape.steps - 1 - team; step >= 0; step -= shape.teams) {
      const int4 corner = shape.windows.Corner(step * kBox, group);
      const auto load_image = [&](uint32_t to, Barrier full) {
#pragma unroll 1
        for (int i = 0; i < Tile::kGroups; ++i) {
          const int unit = min(first_unit + i, shape.windows.units - 1);
          shape.windows.Load(to + i * kRunBytes, full, image, corner, unit);
          shape.windows.Load(to + (Tile::kGroups + i) * kRunBytes, full, image,
                             {corner.x + kRun, corner.y, corner.z, corner.w}, unit);
        }
      };
      next(step, load_image, [&](uint32_t to, Barrier full) {
#pragma unroll
        for (int run = 0; run < Tile::kRuns; ++run) {
          LoadBox(to + run * kRunBytes, full, dy,
                  int2{group * shape.outputs + first_output + run * kRun, step * kBox});
        }
      });
    }
  }

  const GradShape& shape;
  const CUtensorMap &image, &dy;
  float* partials;
  int first_unit, first_output, group, team;
};

template <typename Tile>
__global__ void __launch_bounds__(ProductThreads<Tile>(false), 1)
    WeightGradKernel(DependentLaunch dependency, const __grid_constant__ CUtensorMap image,
                     const __grid_constant__ CUtensorMap dy,
                     const __grid_constant__ GradShape shape, float* partials) {
  int team = blockIdx.x;
  const int first_unit = shape.unit_tiles.DivMod(team) * Tile::kGroups;
  const int first_output = shape.output_tiles.DivMod(team) * Tile::kColumns;
  const int group = shape.groups.DivMod(team);
  const GradJob<Tile> job{shape, image, dy, partials, first_unit, first_output, group, team};
  Block<Tile, Major::kMn, Major::kMn, /*kPresplit=*/false, GradJob<Tile>> block(job);
  dependency.Wait();
  block.Run();
}

/// The teams whose waves of blocks end soonest, counted in steps.
int BestTeams(int64_t team_size, int64_t steps) {
  constexpr int64_t kStepsToStartAndEnd = 5, kMostWaves = 12;
  const int64_t at_once = CurrentGpuInfo().multiprocessors;
  const auto time = [&](int64_t teams) {
    return CeilDiv(teams * team_size, at_once) * (CeilDiv(steps, teams) + kStepsToStartAndEnd);
  };
  int64_t best = 1;
  for (int64_t teams = 2; teams <= steps && teams * team_size <= kMostWaves * at_once; ++teams) {
    if (time(teams) < time(best)) best = teams;
  }
  return static_cast<int>(best);
}

template <typename Tile>
Kernel MakeWeightGrad(const ConvolutionProblem& p, const Operands& operands) {
  GradShape shape(p, operands, Tile::kGroups, Tile::kColumns);
  const int weight_count = shape.weight_count;
  const int teams = shape.teams = BestTeams(shape.team_size(), shape.steps);
  const auto run = [=, pitch = p.y.layout.pitch](const Launch& launch) {
    auto* partials = static_cast<float*>(teams > 1 ? launch.workspace : launch.out());
    LaunchGrid(WeightGradKernel<Tile>,
               {dim3(teams * shape.team_size()), ProductThreads<Tile>(false), Tile::kSharedBytes},
               launch.stream, operands.Image(launch.in(0), kBox),
               operands.Result(launch.in(1), kBox, pitch), shape, partials);
    if (teams > 1)
      SumPartials({partials, teams, weight_count}, launch.out(), DType::kF32, launch.stream);
  };
  return {run, teams > 1 ? sizeof(float) * teams * weight_count : 0,
          Text(Tile::kRows, 'x', Tile::kColumns, " in halves")};
}

}  // namespace

std::vector<Candidate> WeightGradCandidates(const ConvolutionProblem& p) {
  const std::optional<Operands> operands = Operands::Of(p);
  if (!operands || !p.epilogue.empty()) return {};
  std::vector<Candidate> candidates;
  if (operands->outputs > kBox)
    candidates.emplace_back([=] { return MakeWeightGrad<Tiling<2 * kBox>>(p, *operands); });
  candidates.emplace_back([=] { return MakeWeightGrad<Tiling<kBox>>(p, *operands); });
  return candidates;
}

}  // namespace caffe::core::cuda::hopper::fp32

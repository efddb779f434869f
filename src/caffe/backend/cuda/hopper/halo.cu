#include <numeric>

#include "caffe/backend/cuda/hopper/halo_plan.cuh"
#include "caffe/backend/cuda/hopper/kernels.hpp"
#include "caffe/backend/cuda/region/launch.cuh"
#include "caffe/error.hpp"

namespace caffe::core::cuda::hopper {
namespace {

/// How many neighbouring channels the epilogue takes at a time.
int EpilogueWidth(const ConvolutionProblem& p) {
  return static_cast<int>(std::gcd<int64_t>(p.finished().shape[1] / p.geometry.groups, 8));
}

KernelSource SourceOf(const ConvolutionProblem& p, const HaloTiling& tiling) {
  const int width = EpilogueWidth(p);
  return {"caffe/backend/cuda/hopper/halo.cuh",
          JitEpilogue(p, width).text() + JitPrologue(p).text(),
          Text("hopper::HaloKernel<", TypeName(p.x.dtype),
               p.direction == Direction::kForward ? ", true" : ", false", ", hopper::HaloTiling{",
               tiling.chunk, ", ", tiling.columns, ", ", tiling.rows, ", ", tiling.warp_groups,
               "}, ", width, ", Generated, Prologue>")};
}

Kernel MakeHalo(const ConvolutionProblem& p, const HaloPlan& plan) {
  const auto [chunk, columns, rows, warp_groups] = plan.tiling;
  const HaloShape& shape = plan.shape;
  const bool forward = p.direction == Direction::kForward;
  const Shape& filters = p.weights.shape;
  const std::vector<MapAxis> weights = {{filters[1], forward ? chunk : std::min(columns, 64)},
                                        {filters.pixels()},
                                        {filters[0] / p.geometry.groups, forward ? columns : chunk},
                                        {p.geometry.groups}};
  const Grid grid{dim3(shape.teams * shape.group_tiles.value() * shape.groups.value()),
                  128U * (warp_groups + 1), plan.shared_bytes};
  const JitKernel kernel(SourceOf(p, plan.tiling));
  const JitEpilogue epilogue(p, EpilogueWidth(p));
  const auto run = [=, prologue = JitPrologue(p), dtype = p.x.dtype,
                    pitch = (forward ? p.x : p.y).pitch()](const Launch& launch) {
    LaunchCompiled(kernel.get(), grid, launch.stream,
                   TiledMap(dtype, launch.in(0), plan.image, pitch),
                   TiledMap(dtype, launch.in(1), weights, weights[0].size), plan.shape,
                   epilogue.Bind(launch), prologue.Bind(launch), launch.workspace);
    epilogue.FinishSums(plan.shape.teams, launch);
  };
  return {run, epilogue.summed() ? sizeof(float) * shape.teams * 2 * shape.results : 0,
          Text(warp_groups, 'x', rows, 'x', columns)};
}

}  // namespace

std::vector<KernelSource> HaloSources(const ConvolutionProblem& problem, int multiprocessors) {
  std::vector<KernelSource> sources;
  for (const HaloPlan& plan :
       HaloPlans(problem, JitPrologue(problem).state_bytes(), multiprocessors))
    sources.push_back(SourceOf(problem, plan.tiling));
  return sources;
}

std::vector<Candidate> HaloCandidates(const ConvolutionProblem& problem) {
  const GpuInfo& gpu = CurrentGpuInfo();
  if (gpu.capability != 90) return {};
  if (problem.direction == Direction::kWeightGrad) return HaloGradCandidates(problem);
  std::vector<Candidate> candidates;
  for (const HaloPlan& plan :
       HaloPlans(problem, JitPrologue(problem).state_bytes(), gpu.multiprocessors)) {
    candidates.emplace_back([=] { return MakeHalo(problem, plan); });
  }
  return candidates;
}

}  // namespace caffe::core::cuda::hopper

#include <numeric>

#include "caffe/backend/cuda/convolution/depthwise.cuh"
#include "caffe/backend/cuda/convolution/depthwise.hpp"
#include "caffe/backend/cuda/region/launch.cuh"
#include "caffe/error.hpp"

namespace caffe::core::cuda {
namespace {

int64_t TapsOf(const ConvolutionProblem& p) { return p.geometry.kernel[0] * p.geometry.kernel[1]; }

/// Two blocks on a multiprocessor leave a thread 128 registers, of which its filters may take 60.
int ResidentBlocks(const ConvolutionProblem& p, const DepthwiseTiling& tile) {
  const std::vector<int64_t>& kernel = p.geometry.kernel;
  const int64_t words = p.x.dtype == DType::kU8 ? CeilDiv(kernel[1], 4) : kernel[1];
  return kernel[0] * words * tile.channels <= 60 ? 2 : 1;
}

DepthwiseAxis AxisOf(const ConvolutionProblem& p, int axis, int tile) {
  const bool transposed = p.direction == Direction::kDataGrad;
  const ConvGeometry& g = p.geometry;
  const int64_t sources = (transposed ? p.y : p.x).shape[2 + axis];
  const int64_t results = (transposed ? p.x : p.y).shape[2 + axis];
  const int64_t covered = results + (transposed ? g.pad[axis] % g.stride[axis] : 0);
  return {Divisor(CeilDiv(covered, tile * g.dilation[axis]) * g.dilation[axis]),
          Divisor(g.dilation[axis]), static_cast<int>(sources), static_cast<int>(results),
          static_cast<int>(g.pad[axis])};
}

}  // namespace

std::vector<DepthwiseTiling> DepthwiseTilings(const ConvolutionProblem& p) {
  constexpr int64_t kMostTaps = 121, kMostStride = 4;
  const ConvGeometry& g = p.geometry;
  if (g.rank() != 2 || p.x.shape[1] != g.groups || p.y.shape[1] != g.groups || g.groups == 1 ||
      TapsOf(p) > kMostTaps || p.epilogue.mask || p.weights.dtype != p.x.dtype || p.ReadsView()) {
    return {};
  }
  for (const int axis : {0, 1}) {
    if (g.stride[axis] > (g.dilation[axis] == 1 ? kMostStride : 1)) return {};
  }
  const int64_t widest = TapsOf(p) <= 12 ? 4 : TapsOf(p) <= 49 ? 2 : 1;
  const auto channels = static_cast<int>(std::gcd(g.groups, widest));
  const int more = channels < 4 ? 2 : 1;  // With fewer channels, there is room for more results.
  const auto down = static_cast<int>(g.stride[0]), across = static_cast<int>(g.stride[1]);
  // The sizes of image nets are multiples of 7.
  if (down * across == 1) return {{channels, 7, more}, {channels, 4, 2 * more}};
  if (p.direction != Direction::kDataGrad) return {{channels, 4, more}, {channels, 2, 2 * more}};
  // Such a tile holds whole periods of the stride.
  const int periods = std::max(16 / (down * across), 2);
  return {{channels, periods * down, across}, {channels, periods / 2 * down, across}};
}

DepthwisePlan::DepthwisePlan(const ConvolutionProblem& problem, const DepthwiseTiling& tile)
    : p(problem),
      tile(tile),
      shape{Divisor(p.x.shape[1]), AxisOf(p, 0, tile.rows), AxisOf(p, 1, tile.columns)} {}

std::string DepthwisePlan::KernelOf(const std::string& pass, const std::string& finisher) const {
  const auto axis = [&](int index, int results) {
    return Text("TileAxis<", p.geometry.kernel[index], ", ", p.geometry.stride[index], ", ",
                results, p.direction == Direction::kDataGrad ? ", true>" : ", false>");
  };
  return Text("ColumnKernel<", tile.channels, ", Sweep::kDown, ", ResidentBlocks(p, tile), ", ",
              pass, ", ", axis(0, tile.rows), ", ", axis(1, tile.columns), ", ", finisher, ">>");
}

ColumnTiling DepthwisePlan::Tiling() const {
  return {{p.x.shape[0], p.x.shape[1], shape.down.tiles.value(), shape.across.tiles.value()},
          tile.channels,
          ResidentBlocks(p, tile)};
}

KernelSource DepthwiseSource(const ConvolutionProblem& p, const DepthwiseTiling& tile) {
  const std::string pass =
      Text(p.direction == Direction::kWeightGrad ? "DepthwiseWeightGradPass<" : "DepthwisePass<",
           TypeName(p.x.dtype), ", ", tile.channels);
  return {"caffe/backend/cuda/convolution/depthwise.cuh", JitEpilogue(p, tile.channels).text(),
          DepthwisePlan(p, tile).KernelOf(pass, "Generated")};
}

Kernel MakeDepthwise(const ConvolutionProblem& p, const DepthwiseTiling& tile) {
  const DepthwisePlan plan(p, tile);
  const DepthwiseShape shape = plan.shape;
  const ColumnTiling tiling = plan.Tiling();
  const JitKernel kernel(DepthwiseSource(p, tile));
  const JitEpilogue epilogue(p, tile.channels);
  const bool of_weights = p.direction == Direction::kWeightGrad;
  const int sums = of_weights ? static_cast<int>(TapsOf(p)) : 2;
  const auto run = [=, dtype = p.x.dtype](const Launch& launch) {
    const DepthwiseOperands<JitEpilogue::Arguments> operands{shape, launch.in(0), launch.in(1),
                                                             epilogue.Bind(launch)};
    LaunchCompiled(kernel.get(), {tiling.blocks(), kThreads}, launch.stream, tiling, operands,
                   launch.workspace);
    if (!of_weights) return epilogue.FinishSums(tiling.row_blocks, launch);
    SumPartials({.values = static_cast<float*>(launch.workspace),
                 .count = tiling.row_blocks,
                 .size = sums * tiling.channels,
                 .transposed_rows = sums},
                launch.out(), dtype, launch.stream);
  };
  return {run, tiling.partials(sums) * sizeof(float), Text(tile.rows, 'x', tile.columns)};
}

}  // namespace caffe::core::cuda

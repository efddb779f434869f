#include "caffe/backend/cuda/hopper/kernels.hpp"
#include "caffe/backend/cuda/hopper/tensor_map.hpp"
#include "caffe/backend/cuda/hopper/tiled.cuh"
#include "caffe/backend/cuda/region/launch.cuh"
#include "caffe/error.hpp"

namespace caffe::core::cuda::hopper {
namespace {

TiledShape ShapeOf(const Operands& operands, int columns) {
  const int group_results = operands.results / operands.groups;
  const auto group_tiles = static_cast<int>(CeilDiv(group_results, columns));
  const auto row_tiles = static_cast<int>(CeilDiv(operands.places(), kTileRows));
  const int resident = CurrentGpuInfo().multiprocessors * kBlocksAtOnce;
  return {Windows(operands),
          operands.places(),
          operands.results,
          group_results,
          operands.taps(),
          Divisor(group_tiles),
          Divisor(operands.groups),
          std::clamp(resident / (group_tiles * operands.groups), 1, row_tiles),
          row_tiles};
}

template <typename T, bool kForward, int kRight>
const void* Precompiled() {
  return reinterpret_cast<const void*>(TiledKernel<T, kForward, kRight, Finisher<T, kForward>>);
}

}  // namespace

KernelSource TiledSource(const ConvolutionProblem& problem, bool wide) {
  return {"caffe/backend/cuda/hopper/tiled.cuh", JitEpilogue(problem, 8).text(),
          Text("hopper::TiledKernel<", TypeName(problem.x.dtype),
               problem.direction == Direction::kForward ? ", true, " : ", false, ", wide ? 2 : 1,
               ", Generated>")};
}

Kernel MakeTiled(const ConvolutionProblem& problem, const Operands& operands, bool wide) {
  const int columns = wide ? 2 * kBox : kBox;
  const TiledShape shape = ShapeOf(operands, columns);
  const JitEpilogue epilogue(problem, 8);
  std::function<const void*()> kernel = WithHalf(operands.dtype, [&]<typename T>(T) {
    return problem.direction == Direction::kForward
               ? (wide ? Precompiled<T, true, 2> : Precompiled<T, true, 1>)
               : (wide ? Precompiled<T, false, 2> : Precompiled<T, false, 1>);
  });
  if (problem.fused_region)
    kernel = [compiled = JitKernel(TiledSource(problem, wide))] { return compiled.get(); };
  const Grid grid{dim3(shape.teams * shape.group_tiles.value() * operands.groups), kTiledThreads,
                  size_t(wide ? TiledPipeline<2>::kSharedBytes : TiledPipeline<1>::kSharedBytes)};
  const auto run = [=, joined = problem.joined](const Launch& launch) {
    // A precompiled kernel takes only its first part, the plain Finisher.
    const JitEpilogue::Arguments finisher = epilogue.Bind(launch);
    const auto beside = [&](const void* operand, int gap) {
      return operand != nullptr ? operands.Result(operand, kTileRows, operands.results + gap)
                                : CUtensorMap{};
    };
    TiledMaps maps{operands.Image(launch.in(0), kTileRows), operands.Weights(launch.in(1)),
                   beside(finisher.addend, 0),
                   beside(finisher.partner.memory, finisher.partner.gap)};
    TiledShape bound = shape;
    if (joined.present()) {
      const auto matrix = [&](int input, int rows, int box_rows) {
        return TiledMap(joined.dtype, launch.in(input), {{joined.shape[1], kBox}, {rows, box_rows}},
                        joined.shape[1]);
      };
      maps.joined_image = matrix(JoinedProducts::kX, shape.places, kTileRows);
      maps.joined_weights = matrix(JoinedProducts::kWeights, shape.results, kBox);
      bound.joined_units = static_cast<int>(CeilDiv(joined.shape[1], kBox));
      bound.joined_bias = launch.in(JoinedProducts::kBias);
    }
    LaunchCompiled(kernel(), grid, launch.stream, maps, bound, finisher, launch.workspace);
    epilogue.FinishSums(shape.teams, launch);
  };
  return {run, epilogue.summed() ? sizeof(float) * shape.teams * 2 * operands.results : 0,
          Text("128x", columns)};
}

}  // namespace caffe::core::cuda::hopper

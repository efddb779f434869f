#include <numeric>

#include "caffe/backend/cuda/convolution/few_channels.cuh"
#include "caffe/backend/cuda/convolution/few_channels.hpp"
#include "caffe/backend/cuda/region/launch.cuh"
#include "caffe/error.hpp"

namespace caffe::core::cuda {
namespace {

struct FewChannelPlan {
  static std::optional<FewChannelPlan> Of(const ConvolutionProblem& p);

  NarrowWindow window;
  FewChannelShape shape;
  /// A block's channels of the wide image.
  int columns;
  /// For the weights' gradient, the runs of each warp.
  int runs = 0;

  int team_warps() const { return static_cast<int>(CeilDiv(window.runs(), runs)); }
  int warp_sums() const { return window.Sixteens(runs) * columns / 2; }
  size_t shared_bytes() const {
    if (runs > 0) {
      return std::max(2 * kFewChannelGradWarps * kFewChannelGradStages *
                          (window.runs() * window.pitch() + 16 * (columns + 8)),
                      4 * 32 * team_warps() * warp_sums());
    }
    return 2 * (window.products() * 16 * columns +
                FewChannelThreads(columns) / 32 * 4 * window.runs() * window.pitch());
  }
};

std::optional<FewChannelPlan> FewChannelPlan::Of(const ConvolutionProblem& p) {
  constexpr int kMostProducts = 20, kMostWarpSums = 96;  // For the code's size, and for registers.
  const ConvGeometry& g = p.geometry;
  const bool of_weights = p.direction == Direction::kWeightGrad;
  const bool transposed = of_weights ? p.x.shape[1] >= 8 : p.direction == Direction::kDataGrad;
  const Shape &narrow = (transposed ? p.y : p.x).shape, &wide = (transposed ? p.x : p.y).shape;
  if (!IsHalf(p.x.dtype) || p.weights.dtype != p.x.dtype || g.groups != 1 || narrow[1] >= 8 ||
      wide[1] % 8 != 0 || Shape(g.dilation).count() != 1 || (g.rank() == 3 && g.kernel[0] == 1) ||
      p.ReadsView() || p.prologue || (of_weights && !p.epilogue.empty()) ||
      p.weights.shape.pixels() > 16 * kMostProducts ||
      (transposed && Shape(g.stride).count() != 1)) {
    return std::nullopt;
  }
  // Along the columns, rows and layers. `unit` is what a step along the columns is worth.
  const auto each = [&](int unit, int absent, const auto& value) {
    const auto along = [&](int axis) { return axis >= 0 ? static_cast<int>(value(axis)) : absent; };
    return int3{unit * along(g.rank() - 1), along(g.rank() - 2), along(g.rank() - 3)};
  };
  const auto channels = static_cast<int>(narrow[1]);
  const int3 kernel = each(1, 1, [&](int i) { return g.kernel[i]; });
  const int3 places = each(1, 1, [&](int i) { return wide[2 + i]; });
  const int64_t row_segments = CeilDiv(places.x, 16),
                segments = wide.count() / wide[1] / places.x * row_segments;
  FewChannelShape shape{Divisor(row_segments),
                        Divisor(places.y),
                        Divisor(places.z),
                        places.x,
                        static_cast<int>(segments),
                        static_cast<int>(wide[1]),
                        each(channels, 1, [&](int i) { return narrow[2 + i]; }),
                        each(channels, 1, [&](int i) { return g.stride[i]; }),
                        each(channels, 0, [&](int i) {
                          return transposed ? g.pad[i] - g.extent(i) + 1 : -g.pad[i];
                        })};
  // A copy lies wholly inside a row, or outside.
  const int copied = std::gcd(shape.size.x, 8), skipped = shape.origin.x & (copied - 1);
  shape.origin.x -= skipped;
  FewChannelPlan plan{
      {channels, kernel.z, kernel.y, kernel.x, shape.stride.x, copied, skipped, transposed},
      shape,
      wide[1] <= 32 || wide[1] == 96 ? 32 : 64};
  if (!of_weights)
    return plan.window.products() <= kMostProducts ? std::optional(plan) : std::nullopt;
  for (int warps = 1; warps <= kFewChannelGradWarps / 2; ++warps) {
    plan.runs = static_cast<int>(CeilDiv(plan.window.runs(), warps));
    if (plan.warp_sums() <= kMostWarpSums) return plan;
  }
  return std::nullopt;
}

KernelSource SourceOf(const ConvolutionProblem& p, const FewChannelPlan& plan) {
  const NarrowWindow& w = plan.window;
  const std::string arguments =
      Text('<', TypeName(p.x.dtype), ", NarrowWindow{", w.channels, ", ", w.layers, ", ", w.rows,
           ", ", w.columns, ", ", w.step, ", ", w.copied, ", ", w.skipped,
           w.transposed ? ", true}, " : ", false}, ", plan.columns, ", ");
  const char* header = "caffe/backend/cuda/convolution/few_channels.cuh";
  if (plan.runs > 0) return {header, "", Text("FewChannelGradKernel", arguments, plan.runs, '>')};
  return {header, JitEpilogue(p, 8).text(), Text("FewChannelKernel", arguments, "Generated>")};
}

/// One wave of blocks, unless there are too few places for them.
dim3 BlocksOf(const FewChannelPlan& plan) {
  const int64_t tiles = CeilDiv(plan.shape.channels, plan.columns);
  return dim3(std::clamp<int64_t>(CurrentGpuInfo().multiprocessors / tiles, 1,
                                  CeilDiv(plan.shape.segments, 16)),
              tiles);
}

Kernel MakeFewChannelGrad(const ConvolutionProblem& p, const FewChannelPlan& plan) {
  const Grid grid{BlocksOf(plan), 32 * kFewChannelGradWarps, plan.shared_bytes()};
  const auto count = static_cast<int>(p.weights.shape.count());
  const auto run = [=, kernel = JitKernel(SourceOf(p, plan)),
                    dtype = p.x.dtype](const Launch& launch) {
    const int narrow = plan.window.transposed ? 1 : 0;
    auto* partials = static_cast<float*>(launch.workspace);
    LaunchCompiled(kernel.get(), grid, launch.stream, plan.shape, launch.in(narrow),
                   launch.in(1 - narrow), partials);
    SumPartials({partials, static_cast<int>(grid.blocks.x), count}, launch.out(), dtype,
                launch.stream);
  };
  return {run, sizeof(float) * grid.blocks.x * count};
}

Kernel MakeFewChannels(const ConvolutionProblem& p, const FewChannelPlan& plan) {
  const Grid grid{BlocksOf(plan), static_cast<unsigned>(FewChannelThreads(plan.columns)),
                  plan.shared_bytes()};
  const JitEpilogue epilogue(p, 8);
  const auto run = [=, kernel = JitKernel(SourceOf(p, plan))](const Launch& launch) {
    LaunchCompiled(kernel.get(), grid, launch.stream, plan.shape, launch.in(0), launch.in(1),
                   epilogue.Bind(launch), launch.workspace);
    epilogue.FinishSums(static_cast<int>(grid.blocks.x), launch);
  };
  return {run, epilogue.summed() ? sizeof(float) * grid.blocks.x * 2 * plan.shape.channels : 0};
}

}  // namespace

std::optional<KernelSource> FewChannelSource(const ConvolutionProblem& p) {
  const std::optional<FewChannelPlan> plan = FewChannelPlan::Of(p);
  return plan ? std::optional(SourceOf(p, *plan)) : std::nullopt;
}

std::vector<Candidate> FewChannelCandidates(const ConvolutionProblem& p) {
  const std::optional<FewChannelPlan> plan = FewChannelPlan::Of(p);
  constexpr size_t kStaticBytes = 8 << 10;
  // GPUs before Ampere have no asynchronous copies.
  if (!plan || CurrentGpuInfo().capability < 80 ||
      plan->shared_bytes() + kStaticBytes >
          AttributeOfGpu(cudaDevAttrMaxSharedMemoryPerBlockOptin)) {
    return {};
  }
  return {
      [=] { return plan->runs > 0 ? MakeFewChannelGrad(p, *plan) : MakeFewChannels(p, *plan); }};
}

}  // namespace caffe::core::cuda

// Offers the tuner the kernels of an Int8Convolution. NVRTC compiles all, each with its epilogue.
#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/int8/depthwise.cuh"
#include "caffe/backend/cuda/int8/portable.cuh"
#include "caffe/backend/cuda/int8/problem.cuh"
#include "caffe/backend/cuda/int8/sources.hpp"
#include "caffe/backend/cuda/tuning/engines.hpp"
#include "caffe/error.hpp"

namespace caffe::core::cuda::int8 {
namespace {

int PortableColumns(const Problem& p) { return std::min(p.shape.filters, 64); }

KernelSource PortableSource(const Problem& p) {
  return p.Source("caffe/backend/cuda/int8/portable.cuh",
                  Text("int8::PortableKernel<", PortableColumns(p), ", Finish>"));
}

Kernel MakePortable(const Problem& p) {
  const ProductShape shape = p.Tiled(128, PortableColumns(p), kPortableRun);
  const Grid grid{dim3(shape.teams * shape.groups.value() * shape.group_tiles.value()),
                  kTileThreads};
  return {[=, kernel = JitKernel(PortableSource(p))](const Launch& launch) {
    LaunchCompiled(kernel.get(), grid, launch.stream, shape, p.Bind(launch));
  }};
}

/// Bytes are worth moving only in fours, whatever that costs in registers.
std::vector<DepthwiseTiling> TilingsOf(const Problem& p) {
  std::vector<DepthwiseTiling> tilings = DepthwiseTilings(p.filters.AsDepthwise(p.x, p.y));
  if (p.x[1] % 4 != 0 || p.filters.taps() > 25) return tilings;
  for (DepthwiseTiling& tile : tilings) tile.channels = 4;
  tilings.push_back({4, tilings.front().rows, 2 * tilings.front().columns});
  return tilings;
}

KernelSource DepthwiseSource(const Problem& p, const DepthwiseTiling& tile) {
  const DepthwisePlan plan(p.filters.AsDepthwise(p.x, p.y), tile);
  return p.Source("caffe/backend/cuda/int8/depthwise.cuh",
                  plan.KernelOf(Text("int8::DepthwisePass<", tile.channels), "Finish"));
}

Kernel MakeDepthwise(const Problem& p, const DepthwiseTiling& tile) {
  const DepthwisePlan plan(p.filters.AsDepthwise(p.x, p.y), tile);
  const auto run = [=, tiling = plan.Tiling(),
                    kernel = JitKernel(DepthwiseSource(p, tile))](const Launch& launch) {
    LaunchCompiled(kernel.get(), {tiling.blocks(), kThreads}, launch.stream, tiling,
                   DepthwiseArguments<Operands>{p.Bind(launch), plan.shape}, launch.workspace);
  };
  return {run, 0, Text(tile.rows, 'x', tile.columns)};
}

/// The others cannot win where Hopper's kernels run. A copy of the image is outside the limit on
/// the workspace, since no kernel could do without it.
Family FamilyOf(const Problem& p) {
  std::vector<Candidate> candidates;
  std::string name = "Hopper";
  if (p.filters.depthwise) {
    name = "depthwise";
    for (const DepthwiseTiling& tile : TilingsOf(p))
      candidates.emplace_back([=] { return MakeDepthwise(p, tile); });
  } else if (const auto hopper = OptionalKernels::Get().hopper_int8) {
    candidates = hopper(p);
  }
  if (candidates.empty()) {
    name = "portable";
    candidates = {[p] { return MakePortable(p); }};
  }
  candidates =
      Transform(candidates, [p](const Kernel& inner) { return WithGatheredImage(p, inner); });
  return {.name = name, .list = [candidates] { return candidates; }, .compiles = true};
}

bool ChooseInt8Convolution(const Int8Convolution& op, const Target& target, Signature& s) {
  TensorDesc& x = s.in[Int8Convolution::kX];
  if (!x.plain() || !Filters(op.geometry, op.weights).folds()) x = x.ChannelsLast(DType::kU8);
  MakePlain(DType::kF32, {&s.in[Int8Convolution::kBias]});
  if (op.addend) MakeChannelsLast(DType::kU8, {&s.in[Int8Convolution::kAddend]});
  MakeChannelsLast(op.output ? DType::kU8 : target.compute(), {&s.out[0]});
  return true;
}

/// Calls `use` with the arguments of Tune.
template <typename Use>
auto WithTuning(const Int8Convolution& op, Target target, const Signature& s, Use use) {
  const Problem p(op, s);
  const ConvGeometry& g = p.filters.geometry;
  const KernelSource epilogue = p.Source("", "");
  target.policy.workspace_mb = std::numeric_limits<int>::max();
  const std::vector<Family> families = {FamilyOf(p)};
  return use(Text("int8 ", op.weights, " stride ", Shape(g.stride), " pad ", Shape(g.pad),
                  " dilation ", Shape(g.dilation), ' ', std::hash<std::string>()(epilogue.code)),
             target, s, 2 * static_cast<double>(p.y.count() * op.weights.count(1)),
             FamilyList([&](int /*halvings*/) { return families; }));
}

Kernel MakeInt8Convolution(const Int8Convolution& op, const Target& target, const Signature& s) {
  return WithTuning(op, target, s, Tune);
}

std::vector<Kernel> PrepareInt8Convolution(const Op& op, const Target& target, const Signature& s) {
  if (!WithTuning(op.As<Int8Convolution>(), target, s, NeedsTuning)) return {};
  return StartCompiling({FamilyOf(Problem(op.As<Int8Convolution>(), s))});
}

const bool kInt8ConvolutionProvided = Provide<Int8Convolution>(
    Backend::kCuda, ChooseInt8Convolution, MakeInt8Convolution, PrepareInt8Convolution);

}  // namespace

KernelSource SourceOf(const Int8Convolution& op, const Signature& signature) {
  const Problem p(op, signature);
  return p.filters.depthwise ? DepthwiseSource(p, TilingsOf(p).front()) : PortableSource(p);
}

}  // namespace caffe::core::cuda::int8

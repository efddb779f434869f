// Offers the tuner the kernels of an Int8Convolution. NVRTC compiles all, each with its epilogue.
#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/int8/depthwise.cuh"
#include "caffe/backend/cuda/int8/portable.cuh"
#include "caffe/backend/cuda/int8/problem.cuh"
#include "caffe/backend/cuda/int8/sources.hpp"
#include "caffe/backend/cuda/tuning/engines.hpp"
#include "caffe/backend/fused_product.hpp"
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

std::vector<DepthwiseTiling> TilingsOf(const Problem& p) {
  const ConvGeometry& g = p.filters.geometry;
  const auto channels = static_cast<int>(std::gcd(p.x[1], p.filters.taps() <= 49 ? 4 : 1));
  if (g.stride[0] * g.stride[1] > 1) return {{channels, 4, 2}, {channels, 2, 2}, {channels, 4, 1}};
  return {{channels, 7, 2}, {channels, 4, 2}, {channels, 4, 4}, {channels, 7, 1}};
}

KernelSource DepthwiseSource(const Problem& p, const DepthwiseTiling& tile) {
  const DepthwisePlan plan(p.filters.AsDepthwise(p.x, p.y), tile);
  const bool means = p.signature.has_out(Int8Convolution::kMeans);
  return p.Source(
      "caffe/backend/cuda/int8/depthwise.cuh",
      plan.KernelOf(Text("int8::DepthwisePass<", tile.channels, ", ", means), "Finish"));
}

Kernel MakeDepthwise(const Problem& p, const DepthwiseTiling& tile) {
  const DepthwisePlan plan(p.filters.AsDepthwise(p.x, p.y), tile);
  const int tiles = plan.shape.down.tiles.value() * plan.shape.across.tiles.value();
  const auto images = static_cast<int>(p.y[0]);
  const int means =
      p.signature.has_out(Int8Convolution::kMeans) ? images * static_cast<int>(p.y[1]) : 0;
  const auto run = [=, tiling = plan.Tiling(),
                    kernel = JitKernel(DepthwiseSource(p, tile))](const Launch& launch) {
    auto* const partials = static_cast<float*>(launch.workspace);
    LaunchCompiled(kernel.get(), {tiling.blocks(), kThreads}, launch.stream, tiling,
                   DepthwiseArguments<Operands>{p.Bind(launch), plan.shape, partials, images,
                                                1 / static_cast<float>(p.y.pixels())},
                   partials);
    if (means > 0)
      SumPartials({partials, tiles, means}, launch.out(Int8Convolution::kMeans), DType::kF32,
                  launch.stream);
  };
  return {run, sizeof(float) * tiles * means, Text(tile.rows, 'x', tile.columns)};
}

Family Compiled(const std::string& name, const std::vector<Candidate>& candidates) {
  return {.name = name, .list = [candidates] { return candidates; }, .compiles = true};
}

/// The portable kernel cannot win where Hopper's run.
Family TiledFamily(const Problem& p) {
  const auto hopper = OptionalKernels::Get().hopper_int8;
  std::vector<Candidate> candidates = hopper != nullptr ? hopper(p) : std::vector<Candidate>();
  const bool portable = candidates.empty();
  if (portable) candidates = {[p] { return MakePortable(p); }};
  return Compiled(portable ? "portable" : "Hopper", Transform(candidates, [p](const Kernel& inner) {
                    return WithGatheredImage(p, inner);
                  }));
}

std::vector<Family> FamiliesOf(const Op& op, const Target& target, const Signature& s) {
  const Problem p(op, s);
  if (p.filters.depthwise) {
    std::vector<Candidate> candidates;
    for (const DepthwiseTiling& tile : TilingsOf(p))
      candidates.emplace_back([=] { return MakeDepthwise(p, tile); });
    return {Compiled("depthwise", candidates)};
  }
  const Family direct = Compiled("direct", DirectCandidates(p));
  if (!p.prologue)
    return p.gathered ? std::vector{direct, TiledFamily(p)} : std::vector{TiledFamily(p), direct};
  const Candidate unfused = [=] { return RegionThenProduct(op.As<FusedPrologue>(), target, s); };
  return {direct, {"unfused", [=] { return std::vector{unfused}; }}};
}

bool ChooseInt8Convolution(const Int8Convolution& op, const Target& target, Signature& s) {
  const Filters filters(op.geometry, op.weights, op.input.zero_point);
  TensorDesc& x = s.in[Int8Convolution::kX];
  if (!x.plain() || !filters.folds()) x = x.ChannelsLast(DType::kU8);
  MakePlain(DType::kF32, {&s.in[Int8Convolution::kBias]});
  if (op.addend) MakeChannelsLast(DType::kU8, {&s.in[Int8Convolution::kAddend]});
  MakeChannelsLast(op.output ? DType::kU8 : target.compute(), {&s.out[0]});
  if (!s.has_out(Int8Convolution::kMeans)) return true;
  MakePlain(DType::kF32, {&s.out[Int8Convolution::kMeans]});
  return filters.depthwise;
}

bool ChooseInt8Prologue(const FusedPrologue& op, const Target& target, Signature& s) {
  if (!op.product.Is<Int8Convolution>()) return false;
  for (TensorDesc& desc : std::span(s.in).last(op.region.inputs.size()))
    desc = desc.Plain(desc.dtype);
  ChooseInt8Convolution(op.product.As<Int8Convolution>(), target, s);
  MakeChannelsLast(target.compute(), {&s.in[Int8Convolution::kX]});
  return true;
}

/// Calls `use` with the arguments of Tune. A copy of the image is outside the limit on the
/// workspace, since some problems have no kernel without it.
template <typename Use>
auto WithTuning(const Op& op, Target target, const Signature& s, Use use) {
  const Problem p(op, s);
  const ConvGeometry& g = p.filters.geometry;
  const KernelSource regions = DirectSource(p).value_or(p.Source("", ""));
  target.policy.workspace_mb = std::numeric_limits<int>::max();
  const std::vector<Family> families = FamiliesOf(op, target, s);
  return use(Text("int8 ", p.op.weights, " stride ", Shape(g.stride), " pad ", Shape(g.pad),
                  " dilation ", Shape(g.dilation), ' ', std::hash<std::string>()(regions.code)),
             target, s, 2 * static_cast<double>(p.y.count() * p.op.weights.count(1)),
             FamilyList([&](int /*halvings*/) { return families; }));
}

Kernel MakeInt8Convolution(const Op& op, const Target& target, const Signature& s) {
  return WithTuning(op, target, s, Tune);
}

std::vector<Kernel> PrepareInt8Convolution(const Op& op, const Target& target, const Signature& s) {
  if (!WithTuning(op, target, s, NeedsTuning)) return {};
  return StartCompiling(FamiliesOf(op, target, s));
}

const bool kInt8ConvolutionProvided =
    Provide<Int8Convolution>(Backend::kCuda, ChooseInt8Convolution, MakeInt8Convolution,
                             PrepareInt8Convolution) &&
    Provide<FusedPrologue>(Backend::kCuda, ChooseInt8Prologue, MakeInt8Convolution,
                           PrepareInt8Convolution);

}  // namespace

std::vector<KernelSource> SourcesOf(const Op& op, const Signature& signature) {
  const Problem p(op, signature);
  if (p.filters.depthwise) return {DepthwiseSource(p, TilingsOf(p).front())};
  std::vector<KernelSource> sources = {PortableSource(p)};
  if (const std::optional<KernelSource> direct = DirectSource(p)) sources.push_back(*direct);
  return sources;
}

}  // namespace caffe::core::cuda::int8

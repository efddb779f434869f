#include "caffe/backend/cuda/int8/direct.cuh"

#include "caffe/backend/cuda/int8/problem.cuh"
#include "caffe/backend/cuda/region/launch.cuh"
#include "caffe/error.hpp"

namespace caffe::core::cuda::int8 {
namespace {

struct DirectTiling {
  int rows, columns;

  int blocks_at_once() const {
    const int sums = rows * columns / kTileThreads;
    return sums > 64 ? 3 : sums > 32 ? 4 : sums > 16 ? 5 : 6;
  }
};

/// Which Source a problem's codes come through.
enum class DirectInput { kRows, kPatches, kWindows };

DirectInput InputOf(const Problem& p) {
  const Filters& f = p.filters;
  const bool pointwise = p.shape.flat && !f.folds();
  if (pointwise && f.inputs % 8 == 0) return DirectInput::kRows;
  const bool one_patch = f.folds() ? std::ranges::equal(f.patch, f.geometry.kernel) : pointwise;
  return one_patch && f.depth <= kDirectRun && std::ranges::max(f.patch) <= PatchSource::kMostTaps
             ? DirectInput::kPatches
             : DirectInput::kWindows;
}

int64_t TermsOf(const Problem& p) {
  return InputOf(p) == DirectInput::kWindows ? p.filters.taps() * p.filters.depth
                                             : p.op.weights.count(1);
}

std::vector<DirectTiling> DirectTilings(const Problem& p) {
  // Beyond these, a code serves so many products that the tiled kernels win.
  constexpr int64_t kMostTerms = 256, kMostOfWindow = 576, kMostWindowOutputs = 128;
  const Filters& f = p.filters;
  if (f.depthwise || f.geometry.groups != 1) return {};
  if (InputOf(p) == DirectInput::kWindows
          ? TermsOf(p) > kMostOfWindow || f.outputs > kMostWindowOutputs
          : TermsOf(p) > kMostTerms && !p.prologue) {
    return {};
  }
  const auto span = static_cast<int>(f.span()), all = static_cast<int>(RoundUp(f.outputs, span));
  if (all <= 64) return {{64, all}, {128, all}};
  if (all <= 160) return {{64, all}, {128, span}};
  return {{64, 64}, {128, 64}, {64, 128}};
}

RegionCode PrologueCode(const Problem& p) {
  if (!p.prologue) return {"using Prologue = NoPrologue;\n"};
  Region region = p.prologue->op.region;
  region.outputs[0].value = core::Grid::Unrounded(region.outputs[0].value);
  return GeneratePrologue(region, p.prologue->signature, /*width=*/8);
}

KernelSource DirectSourceOf(const Problem& p, const DirectTiling& t) {
  std::string from = "PatchSource";
  if (InputOf(p) == DirectInput::kRows)
    from = Text("RowSource<", TypeName(p.signature.in[0].dtype), ", before::Prologue>");
  if (InputOf(p) == DirectInput::kWindows)
    from = Text("WindowSource<", p.shape.depth, ", ", p.shape.across.taps, '>');
  KernelSource source =
      p.Source("caffe/backend/cuda/int8/direct.cuh",
               Text("int8::DirectKernel<", t.rows / 64, ", ", t.columns, ", ", TermsOf(p), ", ",
                    t.blocks_at_once(), ", int8::", from, ", Finish>"));
  source.code += Text("namespace before {\n", PrologueCode(p).text, "}\n");
  return source;
}

Kernel MakeDirect(const Problem& p, const DirectTiling& t) {
  ProductShape shape = p.Tiled(t.rows, t.columns, kDirectRun);
  const int team_size = shape.group_tiles.value();
  shape.teams = std::clamp(CurrentGpuInfo().multiprocessors * t.blocks_at_once() / team_size, 1,
                           shape.row_tiles);
  const Grid grid{dim3(shape.teams * team_size), kTileThreads};
  const auto run = [=, code = PrologueCode(p),
                    kernel = JitKernel(DirectSourceOf(p, t))](const Launch& launch) {
    const auto start = [&](const auto& source) {
      LaunchCompiled(kernel.get(), grid, launch.stream, shape, source, p.Bind(launch));
    };
    if (InputOf(p) == DirectInput::kPatches) return start(p.DescribeGather());
    if (InputOf(p) == DirectInput::kWindows) return start(shape);
    RowArguments rows{.pitch =
                          static_cast<int>(p.prologue ? p.signature.in[0].pitch() : TermsOf(p))};
    if (p.prologue) {
      const Region& region = p.prologue->op.region;
      rows.prologue = ArgumentsOf(region, p.prologue->signature, code,
                                  launch.inputs.last(region.inputs.size()), {});
    }
    start(rows);
  };
  const Kernel direct{run, 0, Text(t.rows, 'x', t.columns)};
  return InputOf(p) == DirectInput::kWindows ? WithGatheredImage(p, direct) : direct;
}

}  // namespace

std::vector<Candidate> DirectCandidates(const Problem& p) {
  std::vector<Candidate> candidates;
  for (const DirectTiling& tiling : DirectTilings(p))
    candidates.emplace_back([=] { return MakeDirect(p, tiling); });
  return candidates;
}

std::optional<KernelSource> DirectSource(const Problem& p) {
  const std::vector<DirectTiling> tilings = DirectTilings(p);
  if (tilings.empty()) return std::nullopt;
  return DirectSourceOf(p, tilings.front());
}

}  // namespace caffe::core::cuda::int8

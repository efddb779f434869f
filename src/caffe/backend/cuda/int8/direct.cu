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

int64_t TermsOf(const Problem& p) { return p.op.weights.count(1); }

bool ReadsRows(const Problem& p) {
  return p.shape.flat && !p.filters.folds() && TermsOf(p) % 8 == 0;
}

bool ReadsPatches(const Problem& p) {
  const Filters& f = p.filters;
  return (f.folds() ? f.taps() == 1 : p.shape.flat) && TermsOf(p) <= kDirectRun &&
         f.depth <= kDirectRun && p.gathered && f.patch[0] == f.geometry.kernel[0] &&
         f.patch[1] == f.geometry.kernel[1] &&
         std::max(f.patch[0], f.patch[1]) <= PatchSource::kMostTaps;
}

std::vector<DirectTiling> DirectTilings(const Problem& p) {
  // Beyond this, the weights are better shared through shared memory.
  constexpr int64_t kMostTerms = 256;
  const Filters& f = p.filters;
  if (f.depthwise || f.geometry.groups != 1 || !(ReadsRows(p) || ReadsPatches(p)) ||
      (TermsOf(p) > kMostTerms && !p.prologue)) {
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
  const std::string from =
      ReadsRows(p) ? Text("RowSource<", TypeName(p.signature.in[0].dtype), ", before::Prologue>")
                   : "PatchSource";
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
    if (!ReadsRows(p))
      return LaunchCompiled(kernel.get(), grid, launch.stream, shape, p.DescribeGather(),
                            p.Bind(launch));
    RowArguments rows{.pitch =
                          static_cast<int>(p.prologue ? p.signature.in[0].pitch() : TermsOf(p))};
    if (p.prologue) {
      const Region& region = p.prologue->op.region;
      rows.prologue = ArgumentsOf(region, p.prologue->signature, code,
                                  launch.inputs.last(region.inputs.size()), {});
    }
    LaunchCompiled(kernel.get(), grid, launch.stream, shape, rows, p.Bind(launch));
  };
  return {run, 0, Text(t.rows, 'x', t.columns)};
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

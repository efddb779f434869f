#include "caffe/backend/cuda/hopper/int8/product.cuh"

#include "caffe/backend/cuda/hopper/tensor_map.hpp"
#include "caffe/backend/cuda/int8/problem.cuh"
#include "caffe/backend/cuda/int8/sources.hpp"
#include "caffe/backend/cuda/tuning/engines.hpp"
#include "caffe/error.hpp"

namespace caffe::core::cuda::int8 {
namespace {

struct Tiling {
  int rows, columns, run;

  int blocks_at_once() const { return rows * columns > 8192 ? 2 : rows * columns > 4096 ? 3 : 4; }
};

/// None if the TMA cannot describe the problem.
std::vector<Tiling> TilingsOf(const Problem& p) {
  constexpr int kMostReach = 127, kMostStride = 8;
  for (const hopper::WindowAxis& axis : {p.shape.across, p.shape.down}) {
    if (axis.taps * axis.dilation > kMostReach || -axis.lower > kMostReach ||
        axis.stride > kMostStride)
      return {};
  }
  const int run = p.shape.depth > 64 ? 128 : p.shape.depth > 32 ? 64 : 32;
  const int narrow = std::min(p.shape.filters, 64);
  if (p.shape.group_results <= 64)
    return {{128, narrow, run}, {256, narrow, run}, {64, narrow, run}};
  return {{128, 128, run}, {64, 128, run}, {128, 64, run}, {64, 64, run}};
}

KernelSource SourceOf(const Problem& p, const Tiling& t) {
  return p.Source("caffe/backend/cuda/hopper/int8/product.cuh",
                  Text("int8::HopperKernel<", t.rows / 64, ", ", t.columns, ", ", t.run, ", ",
                       t.blocks_at_once(), ", Finish>"));
}

Kernel MakeProduct(const Problem& p, const Tiling& t) {
  constexpr int kMostStages = 8, kReserved = 1024;
  ProductShape s = p.Tiled(t.rows, t.columns, t.run);
  const int groups = s.groups.value(), team_size = s.group_tiles.value() * groups;
  const int multiprocessors = CurrentGpuInfo().multiprocessors;
  s.teams = std::clamp(multiprocessors * t.blocks_at_once() / team_size, 1, s.row_tiles);
  // Few blocks may have deeper rings, but leave room for those of the next kernel.
  const int sharing = s.teams * team_size <= multiprocessors ? 2 : t.blocks_at_once();
  const int stage = (t.rows + t.columns) * t.run + 16;
  const int terms = 12 * t.columns + 4 * (p.pack() < kLeastPack ? kStagedSums : 4);
  s.stages =
      std::clamp((hopper::kMostSharedBytes / sharing - kReserved - terms) / stage, 2, kMostStages);
  const Grid grid{dim3(s.teams * team_size), unsigned(HopperThreads(t.blocks_at_once())),
                  size_t(s.stages * stage + terms)};
  const auto run = [=, kernel = JitKernel(SourceOf(p, t))](const Launch& launch) {
    const Operands operands = p.Bind(launch);
    const hopper::MapAxis channels{s.depth * groups, t.run};
    const ProductMaps maps{
        s.flat ? hopper::TiledMap(DType::kU8, operands.image, {channels, {s.places, t.rows}},
                                  s.pixel_pitch)
               : hopper::WindowMap(DType::kU8, operands.image, channels, s.across, s.down,
                                   static_cast<int>(p.x[0]), {s.pixel_pitch, s.row_pitch}, t.rows),
        hopper::TiledMap(
            DType::kU8, operands.filters,
            {{s.depth, t.run}, {s.across.taps * s.down.taps}, {s.filters, t.columns}, {groups}},
            s.depth)};
    LaunchCompiled(kernel.get(), grid, launch.stream, maps, s, operands);
  };
  return {run, 0, Text(t.rows, 'x', t.columns)};
}

std::vector<Candidate> Candidates(const Problem& p) {
  std::vector<Candidate> candidates;
  if (CurrentGpuInfo().capability != 90) return candidates;
  for (const Tiling& tiling : TilingsOf(p))
    candidates.emplace_back([=] { return MakeProduct(p, tiling); });
  return candidates;
}

const bool kHopperInt8Registered = (OptionalKernels::Get().hopper_int8 = Candidates) != nullptr;

}  // namespace

std::optional<KernelSource> HopperSourceOf(const Op& op, const Signature& signature) {
  const Problem p(op, signature);
  if (p.filters.depthwise || TilingsOf(p).empty()) return std::nullopt;
  return SourceOf(p, TilingsOf(p).front());
}

}  // namespace caffe::core::cuda::int8

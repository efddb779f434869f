// The forward direction and the data gradient. A block keeps its channels from start to end. A
// strided data gradient takes one launch for each phase, which meets only some of the taps.
#include <numeric>

#include "caffe/backend/cuda/hopper/fp32/kernels.hpp"
#include "caffe/backend/cuda/hopper/fp32/product.cuh"
#include "caffe/error.hpp"

namespace caffe::core::cuda::hopper::fp32 {
namespace {

/// Along one axis, which results a launch writes, and which weights its window's taps have.
struct PhaseAxis {
  int results, first_result = 0, result_step = 1;
  int first_tap = 0, tap_step = 1;
};

struct Phase {
  Operands operands;
  PhaseAxis across, down;
};

struct CorrelateShape {
  Windows windows;
  PhaseAxis across, down;
  int places, results, group_results, kernel_width;
  /// A block's number is (team, group, tile of the group's channels).
  Divisor group_tiles, groups;
  int teams, row_tiles;
};

struct CorrelateMaps {
  CUtensorMap image, weights;
};

/// The weights of one group's tile of channels.
template <typename Tile, bool kForward>
struct WeightTiles {
  /// Leaves the rest of the block's number in `number`.
  __device__ WeightTiles(const CorrelateShape& shape, const CUtensorMap& map, int& number)
      : shape(shape), map(map) {
    within = shape.group_tiles.DivMod(number) * Tile::kColumns;
    group = shape.groups.DivMod(number);
  }

  __device__ void Load(uint32_t to, Barrier full, int unit) const {
    const int term = shape.windows.chunks.DivMod(unit) * kBox;
    const int across = shape.windows.taps_across.DivMod(unit);
    const int tap = (shape.down.first_tap + unit * shape.down.tap_step) * shape.kernel_width +
                    shape.across.first_tap + across * shape.across.tap_step;
#pragma unroll 1
    for (int column = within; column < within + Tile::kColumns; column += kRun, to += kRunBytes) {
      if constexpr (kForward) {
        LoadBox(to, full, map, int4{term, tap, column, group});
        LoadBox(to + kRunBytes / 2, full, map, int4{term + kRun, tap, column, group});
      } else {
        LoadBox(to, full, map, int4{column, tap, term, group});
      }
    }
  }

  /// Of a unit, among those of all tiles.
  __device__ size_t Number(int unit) const {
    const int tile = group * shape.group_tiles.value() + within / Tile::kColumns;
    return static_cast<size_t>(tile * shape.windows.units + unit);
  }

  const CorrelateShape& shape;
  const CUtensorMap& map;
  int group, within;
};

/// Splits the weights once for all rows. A block's number is (unit, group, tile). The first launch
/// only leaves each unit's largest magnitudes in `maxima`.
template <typename Tile, bool kForward>
__global__ void SplitWeightsKernel(DependentLaunch dependency,
                                   const __grid_constant__ CUtensorMap map,
                                   const __grid_constant__ CorrelateShape shape, float* maxima,
                                   unsigned char* halves) {
  int unit = blockIdx.x;
  const WeightTiles<Tile, kForward> weights(shape, map, unit);
  unsigned char* memory = SwizzledMemory();
  const Barrier full{SharedAddress(memory + Tile::kSplitBytes)};
  if (threadIdx.x == 0) full.Init(1);
  FenceForAsyncReaders();
  __syncthreads();
  dependency.Wait();
  if (threadIdx.x == 0) {
    full.ArriveExpecting(Tile::kRightBytes);
    weights.Load(SharedAddress(memory), full, unit);
  }
  __syncwarp();
  const int run = threadIdx.x / 32;
  const RightColumns<kForward ? Major::kK : Major::kMn> right{memory + run * kRunBytes};
  maxima += weights.Number(0) * Tile::kColumns + threadIdx.x;
  float terms[kBox], largest = 0;
#pragma unroll 8
  for (int each = 0; halves != nullptr && each < shape.windows.units; ++each)
    largest = fmaxf(largest, maxima[each * Tile::kColumns]);
  full.Wait(0);
  right.Read(terms);
  if (halves == nullptr) {
    maxima[unit * Tile::kColumns] = LargestMagnitude<1>(terms);
    return;
  }
  const Scale scale(largest);
  right.Write(terms, scale);
  reinterpret_cast<float*>(memory + Tile::kRightBytes)[run * kRun + right.column()] = scale.unit;
  __syncthreads();
  auto* to = reinterpret_cast<uint4*>(halves + weights.Number(unit) * Tile::kSplitBytes);
  for (int i = threadIdx.x; i < Tile::kSplitBytes / 16; i += Tile::kColumns)
    to[i] = reinterpret_cast<const uint4*>(memory)[i];
}

template <typename Tile, bool kForward>
struct CorrelateJob {
  static constexpr bool kSparse = false;

  class Finisher {
   public:
    __device__ explicit Finisher(const CorrelateJob& job) : job_(job) {}

    __device__ void Begin(int tile) const {
      if (!job_.epilogue.reads()) return;
#pragma unroll
      for (int at = 0; at < 2 * Tile::kRuns; ++at) {
        const int start = RowOffset(tile, at / Tile::kRuns), run = at % Tile::kRuns;
        if (start >= 0 && Exists(run)) job_.epilogue.Prefetch(start + Column(run));
      }
    }

    __device__ void Finish(int tile, Results<Tile::kRuns>& results) {
      const auto& epilogue = job_.epilogue;
      const int starts[2] = {RowOffset(tile, 0), RowOffset(tile, 1)};
      const auto offset = [&](int h, int run) {
        return starts[h] >= 0 && Exists(run) ? starts[h] + Column(run) : -1;
      };
      // Each run's operands are loaded while the run before is finished.
      FinisherRow<float, 8> operands[2][2];
#pragma unroll
      for (int run = -1; run < Tile::kRuns; ++run) {
#pragma unroll
        for (int h = 0; h < 2 && run + 1 < Tile::kRuns; ++h)
          operands[(run + 1) % 2][h] = epilogue.template Read<8>(max(offset(h, run + 1), 0));
        if (run < 0) continue;
        const Pack<float, 8> bias = epilogue.template Bias<8>(Exists(run) ? Column(run) : 0);
        Sums<2, 8> sums{};
#pragma unroll
        for (int h = 0; h < 2; ++h) {
          if (offset(h, run) >= 0)
            epilogue.Finish(results.at[h][run], bias, operands[run % 2][h], offset(h, run), sums);
        }
        if (!epilogue.summed) continue;
#pragma unroll
        for (int at = 0; at < 16; ++at) {
          const float sum = SumAcrossWarp<4>(sums.at[at / 8][at % 8]);
          if (threadIdx.x % 32 / 4 == at % 8) sums_[at / 8][run] += sum;
        }
      }
    }

    __device__ void End() const {
      const int channels = job_.shape().results;
      float* pair =
          job_.partials + (job_.team * 4 * Tile::kGroups + threadIdx.x / 32) * 2 * channels;
#pragma unroll
      for (int at = 0; at < 2 * Tile::kRuns; ++at) {
        const int k = at / Tile::kRuns, run = at % Tile::kRuns;
        if (job_.epilogue.summed && Exists(run))
          pair[k * channels + Column(run) + threadIdx.x % 32 / 4] = sums_[k][run];
      }
    }

   private:
    __device__ bool Exists(int run) const {
      return job_.weights.within + Results<Tile::kRuns>::column(run) < job_.shape().group_results;
    }
    __device__ int Column(int run) const {
      return job_.weights.group * job_.shape().group_results + job_.weights.within +
             Results<Tile::kRuns>::column(run);
    }
    /// Negative beyond the last row.
    __device__ int RowOffset(int tile, int h) const {
      const CorrelateShape& s = job_.shape();
      int place = job_.FirstPlace(tile) + Results<Tile::kRuns>::row() + h;
      if (place >= s.places) return -1;
      if (kForward) return place * s.results;
      const int x = s.windows.columns.DivMod(place) * s.across.result_step + s.across.first_result;
      const int y = s.windows.rows.DivMod(place) * s.down.result_step + s.down.first_result;
      return ((place * s.down.results + y) * s.across.results + x) * s.results;
    }

    const CorrelateJob& job_;
    /// Of one of the thread's eight columns in each run, over the warp's rows.
    float sums_[2][Tile::kRuns] = {};
  };

  __device__ const CorrelateShape& shape() const { return weights.shape; }
  __device__ int tiles() const { return (shape().row_tiles - 1 - team) / shape().teams + 1; }
  __device__ int steps() const { return shape().windows.units; }
  __device__ int Terms(int step) const {
    return min(kBox, shape().windows.depth - shape().windows.chunks.DivMod(step) * kBox);
  }
  /// From the last pixels on, which the previous kernel has left in the L2 cache.
  __device__ int FirstPlace(int tile) const {
    return (shape().row_tiles - 1 - team - tile * shape().teams) * Tile::kRows;
  }

  template <typename Next>
  __device__ void Load(int tile, Next next) const {
    const Windows& windows = shape().windows;
    const int4 corner = windows.Corner(FirstPlace(tile), weights.group);
#pragma unroll 1
    for (int unit = 0; unit < windows.units; ++unit) {
      const auto load_image = [&](uint32_t to, Barrier full) {
        windows.Load(to, full, image, corner, unit);
        windows.Load(to + Tile::kLeftBytes / 2, full, image,
                     {corner.x + kRun, corner.y, corner.z, corner.w}, unit);
      };
      next(unit, load_image, [&](uint32_t to, Barrier full) { weights.Load(to, full, unit); });
    }
  }
  __device__ void LoadHalves(int unit, uint32_t to, Barrier full) const {
    LoadBytes(to, full, halves + weights.Number(unit) * Tile::kSplitBytes, Tile::kSplitBytes);
  }

  WeightTiles<Tile, kForward> weights;
  int team;
  const CUtensorMap& image;
  const unsigned char* halves;
  const cuda::Finisher<float, kForward>& epilogue;
  float* partials;
};

template <typename Tile, bool kForward, bool kPresplit>
__global__ void __launch_bounds__(ProductThreads<Tile>(kPresplit), 1)
    CorrelateKernel(DependentLaunch dependency, const __grid_constant__ CorrelateMaps maps,
                    const __grid_constant__ CorrelateShape shape, const unsigned char* halves,
                    const __grid_constant__ Finisher<float, kForward> epilogue, float* partials) {
  using Job = CorrelateJob<Tile, kForward>;
  int team = blockIdx.x;
  const WeightTiles<Tile, kForward> weights(shape, maps.weights, team);
  const Job job{weights, team, maps.image, halves, epilogue, partials};
  Block<Tile, Major::kK, kForward ? Major::kK : Major::kMn, kPresplit, Job> block(job);
  dependency.Wait();
  block.Run();
}

/// Along one axis of a data gradient, the window over dy for the results from `first` on.
std::pair<WindowAxis, PhaseAxis> PhaseAlong(const ConvolutionProblem& p, int axis, int first) {
  const auto along = [axis](const auto& values) { return static_cast<int>(values[axis]); };
  const ConvGeometry& g = p.geometry;
  const int stride = along(g.stride), dilation = along(g.dilation), reach = first + along(g.pad);
  const int period = stride / std::gcd(stride, dilation);
  const auto size = static_cast<int>(p.y.shape[2 + axis]);
  const auto results = static_cast<int>(p.x.shape[2 + axis]);
  const auto places = static_cast<int>(CeilDiv(results - first, stride));
  int last = along(g.kernel) - 1;
  while (last >= 0 && (reach - last * dilation) % stride != 0) --last;
  const int lower = (reach - last * dilation) / stride;
  return {{size, places, last < 0 ? 0 : last / period + 1, 1, dilation * period / stride, lower,
           places - size + lower},
          {results, first, stride, last, -period}};
}

std::vector<Phase> PhasesOf(const ConvolutionProblem& p) {
  constexpr int64_t kMostStride = 4;
  const bool forward = p.direction == Direction::kForward;
  ConvolutionProblem unstrided = p;
  if (!forward) unstrided.geometry.stride.assign(p.geometry.rank(), 1);
  const std::optional<Operands> whole = Operands::Of(unstrided);
  if (!whole) return {};
  if (forward) return {{*whole, {whole->across.places}, {whole->down.places}}};
  if (std::ranges::max(p.geometry.stride) > kMostStride) return {};
  std::vector<Phase> phases;
  for (int y = 0; y < std::min(p.geometry.stride[0], p.x.shape[2]); ++y) {
    for (int x = 0; x < std::min(p.geometry.stride[1], p.x.shape[3]); ++x) {
      Phase& phase = phases.emplace_back(Phase{*whole});
      std::tie(phase.operands.down, phase.down) = PhaseAlong(p, 0, y);
      std::tie(phase.operands.across, phase.across) = PhaseAlong(p, 1, x);
    }
  }
  return phases;
}

template <typename Tile, bool kForward>
Kernel MakeCorrelate(const ConvolutionProblem& p, const std::vector<Phase>& phases, bool presplit) {
  const Operands& all = phases.front().operands;
  const int group_results = all.results / all.groups;
  const int64_t group_tiles = CeilDiv(group_results, Tile::kColumns);
  const auto team_size = static_cast<int>(group_tiles * all.groups);
  std::vector<CorrelateShape> shapes;
  int warps = 0, most_units = 0;
  for (const auto& [operands, across, down] : phases) {
    const auto row_tiles = static_cast<int>(CeilDiv(operands.places(), Tile::kRows));
    const int teams = std::clamp(CurrentGpuInfo().multiprocessors / team_size, 1, row_tiles);
    shapes.push_back({Windows(operands), across, down, operands.places(), all.results,
                      group_results,
                      kForward ? all.across.taps : static_cast<int>(p.geometry.kernel[1]),
                      Divisor(group_tiles), Divisor(all.groups), teams, row_tiles});
    warps += teams * 4 * Tile::kGroups;
    most_units = std::max(most_units, shapes.back().windows.units);
  }
  // The workspace holds the epilogue's sums, the weights' maxima, and their halves.
  const size_t sum_bytes = p.epilogue.sums > 0 ? sizeof(float) * warps * 2 * all.results : 0;
  const size_t units = presplit ? size_t{1} * team_size * most_units : 0;
  const auto run = [=, epilogue = p.epilogue, result = p.finished()](const Launch& launch) {
    auto* partials = static_cast<float*>(launch.workspace);
    float* const maxima = partials + sum_bytes / sizeof(float);
    auto* const halves = reinterpret_cast<unsigned char*>(maxima + units * Tile::kColumns);
    CorrelateMaps maps{{}, phases.front().operands.Weights(launch.in(1), kForward ? kRun : kBox)};
    for (size_t i = 0; i < shapes.size(); ++i) {
      const CorrelateShape& shape = shapes[i];
      const bool splits = presplit && shape.windows.units > 0;
      if (shape.windows.units > 0) maps.image = phases[i].operands.Image(launch.in(0), Tile::kRows);
      for (int pass = 0; splits && pass < 2; ++pass) {
        LaunchGrid(SplitWeightsKernel<Tile, kForward>,
                   {dim3(shape.windows.units * team_size), Tile::kColumns, Tile::kSplitBytes + 8},
                   launch.stream, maps.weights, shape, maxima, pass == 0 ? nullptr : halves);
      }
      LaunchGrid(
          splits ? CorrelateKernel<Tile, kForward, true> : CorrelateKernel<Tile, kForward, false>,
          {dim3(shape.teams * team_size), unsigned(ProductThreads<Tile>(splits)),
           Tile::kSharedBytes},
          launch.stream, maps, shape, halves, Finisher<float, kForward>(epilogue, result, launch),
          partials);
      if (epilogue.sums > 0) partials += shape.teams * 4 * Tile::kGroups * 2 * shape.results;
    }
    FinishSums(epilogue, warps, shapes.front().results, launch);
  };
  return {run, sum_bytes + units * (Tile::kColumns * sizeof(float) + Tile::kSplitBytes),
          Text(Tile::kRows, 'x', Tile::kColumns, " in halves", presplit ? ", weights first" : "")};
}

}  // namespace

std::vector<Candidate> CorrelateCandidates(const ConvolutionProblem& p) {
  const std::vector<Phase> phases = PhasesOf(p);
  // With few rows, a column of doubtful results would pass for chance.
  if (phases.empty() || phases.back().operands.places() < kRun) return {};
  const int64_t columns = p.finished().shape[1] / p.geometry.groups;
  const bool forward = p.direction == Direction::kForward;
  std::vector<Candidate> candidates;
  for (const bool wide : {true, false}) {
    if (wide && columns <= kBox) continue;
    using Wide = Tiling<2 * kBox>;
    using Narrow = Tiling<kBox>;
    const auto make = wide ? (forward ? MakeCorrelate<Wide, true> : MakeCorrelate<Wide, false>)
                           : (forward ? MakeCorrelate<Narrow, true> : MakeCorrelate<Narrow, false>);
    for (const bool presplit : {true, false})
      candidates.emplace_back([=] { return make(p, phases, presplit); });
  }
  return candidates;
}

}  // namespace caffe::core::cuda::hopper::fp32

#include <numeric>

#include "caffe/backend/cuda/hopper/halo_grad.cuh"
#include "caffe/backend/cuda/hopper/kernels.hpp"
#include "caffe/backend/cuda/hopper/tensor_map.hpp"
#include "caffe/backend/cuda/partials.hpp"
#include "caffe/error.hpp"

namespace caffe::core::cuda::hopper {
namespace {

class HaloGradPlanner {
 public:
  explicit HaloGradPlanner(const ConvolutionProblem& p)
      : p_(p),
        taps_(static_cast<int>(p.weights.shape.pixels())),
        depth_(static_cast<int>(p.weights.shape[1])),
        outputs_(static_cast<int>(p.weights.shape[0] / p.geometry.groups)),
        chunk_((depth_ - 1) % 64 < 32 ? 32 : 64),
        columns_((outputs_ - 1) % 64 < 32 ? 32 : 64),
        cells_(
            static_cast<int>(std::min<int64_t>(CeilDiv(taps_ * chunk_ / 16, kHaloGradWarps), 3))) {}

  /// With the tiles that promise to be fastest, if any fit into shared memory.
  std::optional<HaloGradShape> Plan(int multiprocessors) const {
    constexpr int kMostWidth = 128, kMostPlaces = 256;
    std::optional<HaloGradShape> best;
    const auto columns = static_cast<int>(p_.y.shape[3]);
    const int unit = 64 / columns_;  // The TMA writes to multiples of 128 bytes.
    for (int width = std::min(RoundUp(columns, unit), int64_t{kMostWidth});
         width >= std::min(8, columns); width -= unit) {
      for (int rows = 1; rows * width <= kMostPlaces; ++rows) {
        const std::optional<HaloGradShape> shape = WithTiles(width, rows, multiprocessors);
        if (shape && (!best || Cycles(*shape) < Cycles(*best))) best = shape;
      }
    }
    return best;
  }

  KernelSource Source() const {
    return {"caffe/backend/cuda/hopper/halo_grad.cuh", "",
            Text("hopper::HaloGradKernel<", TypeName(p_.x.dtype), ", ", chunk_, ", ", columns_,
                 ", ", cells_, '>')};
  }

  Kernel Make(const HaloGradShape& shape) const {
    const auto axes = [](const Shape& image, int channels, int width) {
      return std::vector<MapAxis>{{image[1], channels}, {image[3], width}, {image[2]}, {image[0]}};
    };
    const Grid grid{dim3(shape.teams * TeamSize(shape)), kHaloGradThreads,
                    size_t{1} * shape.stages * (shape.stage_bytes + 16)};
    const auto run =
        [=, p = p_, kernel = JitKernel(Source()), x = axes(p_.x.shape, chunk_, shape.patch_width),
         dy = axes(p_.y.shape, columns_, shape.strip_width.value())](const Launch& launch) {
          auto* partials = static_cast<float*>(launch.workspace);
          LaunchCompiled(kernel.get(), grid, launch.stream,
                         TiledMap(p.x.dtype, launch.in(0), x, p.x.pitch()),
                         TiledMap(p.x.dtype, launch.in(1), dy, p.y.pitch()), shape, partials);
          SumPartials({partials, shape.teams, shape.weight_count}, launch.out(), p.weights.dtype,
                      launch.stream);
        };
    return {run, sizeof(float) * shape.teams * shape.weight_count, Text(chunk_, 'x', columns_)};
  }

 private:
  static int64_t TeamSize(const HaloGradShape& shape) {
    return int64_t{shape.cell_sets.value()} * shape.chunks.value() * shape.output_tiles.value() *
           shape.groups.value();
  }

  /// An estimate of the time that shared memory and the TMA take.
  double Cycles(const HaloGradShape& shape) const {
    const double product =
        GatherCycles(shape.strip_width.value(), shape.patch_width) + columns_ / 4.0;
    const double loads = 30.0 * (2 * shape.tile_rows + shape.halo_rows) + shape.stage_bytes / 128.0;
    return static_cast<double>(CeilDiv(shape.tiles, shape.teams)) *
           (shape.places / 16.0 * 3 * cells_ * product + loads + 100);
  }

  std::optional<HaloGradShape> WithTiles(int width, int tile_rows, int multiprocessors) const {
    constexpr int kFewestStages = 3, kMostStages = 8;
    const ConvGeometry& g = p_.geometry;
    const auto narrow = [](int64_t value) { return static_cast<int>(value); };
    const int height = narrow(p_.y.shape[2]), halo_rows = narrow(g.extent(0) - 1);
    const int64_t strips = CeilDiv(p_.y.shape[3], width);
    const int patch_width = narrow(RoundUp(width + g.extent(1) - 1, 64 / chunk_));
    const int crossings = (height - std::gcd(height, tile_rows) + tile_rows - 1) / height;
    const int64_t patch_bytes = RoundUp(
        int64_t{2} * chunk_ * patch_width * (tile_rows + (1 + crossings) * int64_t{halo_rows}),
        1024);
    const int places = narrow(RoundUp(int64_t{width} * tile_rows, 32));
    const int64_t stage_bytes = patch_bytes + int64_t{2} * places * columns_;
    const int stages =
        narrow(std::min<int64_t>(kMostSharedBytes / (stage_bytes + 16), kMostStages));
    const int64_t all_strips = p_.y.shape[0] * strips;
    if (stages < kFewestStages || patch_width > kMostBox ||
        all_strips * (height + halo_rows) * patch_width > kMostGpuElements) {
      return std::nullopt;
    }
    HaloGradShape shape{
        .strip_width = Divisor(width),
        .rows = Divisor(height),
        .strips = Divisor(strips),
        .patch_rows = Divisor(height + halo_rows),
        .halo_rows = halo_rows,
        .patch_width = patch_width,
        .tile_rows = tile_rows,
        .tiles = narrow(CeilDiv(all_strips * height, tile_rows)),
        .places = places,
        .pad = {narrow(g.pad[1]), narrow(g.pad[0])},
        .dilation = {narrow(g.dilation[1]), narrow(g.dilation[0])},
        .taps_across = Divisor(g.kernel[1]),
        .taps = taps_,
        .depth = depth_,
        .outputs = outputs_,
        .cell_sets = Divisor(CeilDiv(taps_ * chunk_ / 16, int64_t{kHaloGradWarps} * cells_)),
        .chunks = Divisor(CeilDiv(depth_, chunk_)),
        .output_tiles = Divisor(CeilDiv(outputs_, columns_)),
        .groups = Divisor(g.groups),
        .weight_count = narrow(p_.weights.shape.count()),
        .stages = stages,
        .patch_bytes = narrow(patch_bytes),
        .stage_bytes = narrow(stage_bytes)};
    shape.teams = narrow(std::clamp<int64_t>(multiprocessors / TeamSize(shape), 1, shape.tiles));
    return shape;
  }

  const ConvolutionProblem p_;
  int taps_, depth_, outputs_, chunk_, columns_;
  /// Of each warp.
  int cells_;
};

/// With more outputs, the wider tiles of weight_grad.cu are faster.
bool SuitsHaloGrad(const ConvolutionProblem& p) {
  const int64_t outputs = p.weights.shape[0] / p.geometry.groups;
  return IsHalf(p.x.dtype) && p.geometry.stride == std::vector<int64_t>{1, 1} &&
         p.weights.shape.pixels() > 1 && p.weights.shape[1] % 8 == 0 && outputs % 8 == 0 &&
         outputs <= 64;
}

}  // namespace

std::optional<KernelSource> HaloGradSource(const ConvolutionProblem& p) {
  return SuitsHaloGrad(p) ? std::optional(HaloGradPlanner(p).Source()) : std::nullopt;
}

std::vector<Candidate> HaloGradCandidates(const ConvolutionProblem& p) {
  if (!SuitsHaloGrad(p)) return {};
  return {[planner = HaloGradPlanner(p)]() -> std::optional<Kernel> {
    const std::optional<HaloGradShape> shape = planner.Plan(CurrentGpuInfo().multiprocessors);
    return shape ? std::optional(planner.Make(*shape)) : std::nullopt;
  }};
}

}  // namespace caffe::core::cuda::hopper

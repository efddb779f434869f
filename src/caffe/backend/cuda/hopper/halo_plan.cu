#include <map>
#include <numeric>

#include "caffe/backend/cuda/hopper/halo_plan.cuh"

namespace caffe::core::cuda::hopper {
namespace {

/// The phases and planes (see HaloTables) along one axis. The tables are their outer product.
struct AxisPlan {
  struct Tap {
    int offset, index;
  };
  struct Plane {
    int origin;
    std::vector<Tap> taps;
  };

  int taps = 1, sources = 1, results = 1;
  int image_step = 1, result_step = 1;
  /// The greatest offset of a tap.
  int halo = 0;
  std::vector<std::vector<Plane>> phases = {{{0, {{0, 0}}}}};

  int places() const { return static_cast<int>(CeilDiv(results, result_step)); }
};

/// Without `halo`, every tap has a plane of its own.
AxisPlan PlanAxis(const ConvolutionProblem& p, int axis, bool halo) {
  if (axis < 0) return {};
  const ConvGeometry& g = p.geometry;
  const bool forward = p.direction == Direction::kForward;
  const auto stride = static_cast<int>(g.stride[axis]);
  AxisPlan plan{
      static_cast<int>(g.kernel[axis]), static_cast<int>((forward ? p.x : p.y).shape[2 + axis]),
      static_cast<int>(p.finished().shape[2 + axis]), forward ? stride : 1, forward ? 1 : stride};
  plan.phases.assign(plan.result_step, {});
  for (int phase = 0; phase < plan.result_step; ++phase) {
    std::map<int, int> taps;  // By the pixel that they read for the phase's first result.
    for (int tap = 0; tap < plan.taps; ++tap) {
      const auto reach = static_cast<int>(tap * g.dilation[axis] - g.pad[axis]);
      if (forward) taps[reach] = tap;
      if (!forward && (phase - reach) % stride == 0) taps[(phase - reach) / stride] = tap;
    }
    std::vector<AxisPlan::Plane>& planes = plan.phases[phase];
    for (const auto& [pixel, tap] : taps) {
      auto plane = std::ranges::find_if(planes, [&, pixel = pixel](const AxisPlan::Plane& each) {
        return halo && (pixel - each.origin) % plan.image_step == 0;
      });
      if (plane == planes.end()) plane = planes.insert(plane, {pixel});
      plane->taps.push_back({(pixel - plane->origin) / plan.image_step, tap});
      plan.halo = std::max(plan.halo, plane->taps.back().offset);
    }
    if (planes.empty()) planes.emplace_back();  // The kernel stages its results in a patch.
  }
  return plan;
}

class HaloPlanner {
 public:
  HaloPlanner(const ConvolutionProblem& p, bool halo, int table_bytes, int multiprocessors)
      : x_(PlanAxis(p, p.geometry.rank() - 1, halo)),
        y_(PlanAxis(p, p.geometry.rank() - 2, halo)),
        z_(PlanAxis(p, p.geometry.rank() - 3, /*halo=*/false)),
        batch_(p.x.shape[0]),
        groups_(p.geometry.groups),
        depth_((p.direction == Direction::kForward ? p.x : p.y).shape[1] / groups_),
        results_(p.finished().shape[1] / groups_),
        table_bytes_(RoundUp(table_bytes * depth_ / 2, 16)),
        multiprocessors_(multiprocessors) {
    const auto unit = [](const AxisPlan& axis) {
      return axis.taps * axis.image_step * axis.result_step == 1 && axis.sources == axis.results;
    };
    if (unit(x_) && unit(y_) && unit(z_)) {  // All pixels are then one row.
      x_.sources = x_.results = static_cast<int>(batch_ * p.x.shape.pixels());
      y_ = z_ = {};
      batch_ = 1;
    }
  }

  /// With the strips that promise to be fastest, if any fit into shared memory.
  std::optional<HaloPlan> Plan(const HaloTiling& tiling) const {
    std::optional<HaloPlan> best;
    double least = 0;
    for (int width = std::min(tiling.rows, x_.places()); width >= std::min(8, x_.places());
         --width) {
      const std::optional<HaloPlan> plan = WithStrips(tiling, width);
      if (!plan || (best && Cycles(*plan) >= least)) continue;
      best = plan;
      least = Cycles(*plan);
    }
    return best;
  }

 private:
  static int64_t CountPlanes(const AxisPlan& axis) {
    int64_t planes = 0;
    for (const auto& phase : axis.phases) planes += std::ssize(phase);
    return planes;
  }
  int64_t planes() const { return CountPlanes(x_) * CountPlanes(y_) * CountPlanes(z_); }
  int taps() const { return x_.taps * y_.taps * z_.taps; }

  /// An estimate, for one chunk of channels, of the time that shared memory and the TMA take.
  double Cycles(const HaloPlan& plan) const {
    const auto [chunk, columns, rows, warp_groups] = plan.tiling;
    const HaloShape& shape = plan.shape;
    const double width = shape.strip_width.value();
    const double gather = GatherCycles(shape.strip_width.value(), shape.patch_width);
    const double product = std::max(columns / 2.0, gather + columns / 4.0) + gather / 8;
    const double patch_rows =
        rows / width + shape.halo_rows * (1 + rows / width / shape.rows.value());
    const double patch = patch_rows * (30 + shape.patch_width * chunk / 64.0);
    const double waits = shape.resident || shape.weight_stages >= 5 ? 1 : 1.1;
    return shape.tiles * waits * (taps() * chunk / 16.0 * rows / 64 * product + planes() * patch);
  }

  /// No tile's patch has more rows than this.
  static int MostPatchRows(const HaloShape& shape, int tile_rows) {
    const auto crossings = [&](int period) {
      return std::min(period - std::gcd(period, tile_rows) + tile_rows - 1, shape.places - 1) /
             period;
    };
    const int width = shape.strip_width.value();
    return 1 + crossings(width) + (1 + crossings(width * shape.rows.value())) * shape.halo_rows;
  }

  std::optional<HaloPlan> WithStrips(const HaloTiling& tiling, int width) const {
    const int64_t strips = CeilDiv(x_.places(), width);
    const int64_t rows = batch_ * z_.places() * strips * y_.places();
    const int64_t group_tiles = CeilDiv(results_, tiling.columns);
    const int pixel_bytes = 2 * tiling.chunk;
    // The TMA writes to multiples of 128 bytes.
    const auto patch_width = static_cast<int>(RoundUp(width + x_.halo, 128 / pixel_bytes));
    if (rows * std::max(width, 1 + y_.halo) > kMostGpuElements ||
        patch_width * x_.image_step > kMostBox || planes() > HaloTables::kMostPlanes ||
        x_.result_step * y_.result_step * z_.result_step > HaloTables::kMostPhases) {
      return std::nullopt;
    }
    const auto tiles = static_cast<int>(CeilDiv(rows * width, tiling.rows));
    HaloShape shape{.strip_width = Divisor(width),
                    .rows = Divisor(y_.places()),
                    .strips = Divisor(strips),
                    .layers = Divisor(z_.places()),
                    .places = static_cast<int>(rows * width),
                    .tiles = tiles,
                    .halo_rows = y_.halo,
                    .patch_width = patch_width,
                    .patch_rows = Divisor(y_.places() + y_.halo),
                    .image_size = {x_.sources, y_.sources, z_.sources},
                    .size = {x_.results, y_.results, z_.results},
                    .result_step = {x_.result_step, y_.result_step, z_.result_step},
                    .image_step = {x_.image_step, y_.image_step, z_.image_step},
                    .depth = static_cast<int>(depth_),
                    .chunks = static_cast<int>(CeilDiv(depth_, tiling.chunk)),
                    .results = static_cast<int>(results_ * groups_),
                    .group_results = static_cast<int>(results_),
                    .group_tiles = Divisor(group_tiles),
                    .groups = Divisor(groups_),
                    .teams = std::clamp(
                        static_cast<int>(multiprocessors_ / (group_tiles * groups_)), 1, tiles)};
    const int staging = 4 * 8 * tiling.columns * static_cast<int>(sizeof(float));
    shape.patch_bytes = static_cast<int>(RoundUp(
        std::max(MostPatchRows(shape, tiling.rows) * patch_width * pixel_bytes, staging), 1024));
    const std::optional<size_t> bytes = ShareMemory(tiling, shape);
    if (!bytes) return std::nullopt;
    FillTables(shape);
    return HaloPlan{tiling,
                    shape,
                    {{depth_ * groups_, tiling.chunk},
                     {x_.sources, patch_width, x_.image_step},
                     {y_.sources},
                     {z_.sources},
                     {batch_}},
                    *bytes};
  }

  /// Divides shared memory among the rings, and returns how much they take.
  std::optional<size_t> ShareMemory(const HaloTiling& tiling, HaloShape& shape) const {
    constexpr int kBarrierBytes = 16, kFewestWeightStages = 3, kMostStages = 8;
    const int weight_bytes = 2 * tiling.chunk * tiling.columns;
    const int64_t weight_stage = weight_bytes + kBarrierBytes;
    const int64_t patch_stage = tiling.warp_groups * int64_t{shape.patch_bytes + kBarrierBytes};
    const int64_t room = kMostSharedBytes - table_bytes_, steps = int64_t{taps()} * shape.chunks;
    shape.resident = steps * weight_stage + 2 * patch_stage <= room;
    int64_t weight_stages = steps;
    if (!shape.resident) {
      // Each ring should last about as long as the other.
      const int64_t ratio = CeilDiv(taps(), planes());
      weight_stages = std::min(room / (weight_stage * ratio + patch_stage) * ratio + ratio - 1,
                               (room - 2 * patch_stage) / weight_stage);
      if (weight_stages < kFewestWeightStages) return std::nullopt;
    }
    shape.weight_stages = static_cast<int>(weight_stages);
    shape.patch_stages = static_cast<int>(
        std::min<int64_t>((room - weight_stages * weight_stage) / patch_stage, kMostStages));
    shape.patches_at = shape.weight_stages * weight_bytes;
    shape.table_at = shape.patches_at + tiling.warp_groups * shape.patch_stages * shape.patch_bytes;
    shape.barriers_at = static_cast<int>(shape.table_at + table_bytes_);
    return shape.barriers_at +
           kBarrierBytes * (shape.weight_stages + tiling.warp_groups * shape.patch_stages);
  }

  template <typename Items, typename Visit>
  static void ForEachTriple(const Items& zs, const Items& ys, const Items& xs, Visit visit) {
    for (const auto& z : zs) {
      for (const auto& y : ys) {
        for (const auto& x : xs) visit(z, y, x);
      }
    }
  }

  void FillTables(HaloShape& shape) const {
    HaloTables& tables = shape.tables;
    const auto part = [](auto... values) {
      return HaloTables::Part{static_cast<short>(values)...};
    };
    int planes = 0;
    ForEachTriple(z_.phases, y_.phases, x_.phases, [&](auto& zs, auto& ys, auto& xs) {
      const int first_plane = planes;
      ForEachTriple(zs, ys, xs, [&](auto& z, auto& y, auto& x) {
        const int first_tap = tables.tap_count;
        ForEachTriple(z.taps, y.taps, x.taps, [&](auto& layer, auto& row, auto& column) {
          tables.taps[tables.tap_count++] = {
              static_cast<short>(row.offset * shape.patch_width + column.offset),
              static_cast<short>((layer.index * y_.taps + row.index) * x_.taps + column.index)};
        });
        tables.planes[planes++] = part(x.origin, y.origin, z.origin, first_tap, tables.tap_count);
      });
      tables.phases[tables.phase_count++] = part(&xs - x_.phases.data(), &ys - y_.phases.data(),
                                                 &zs - z_.phases.data(), first_plane, planes);
    });
  }

  AxisPlan x_, y_, z_;
  int64_t batch_, groups_, depth_, results_, table_bytes_;
  int multiprocessors_;
};

bool Describable(const ConvolutionProblem& p) {
  constexpr int64_t kMostReach = 1024, kMostStride = 8;
  const ConvGeometry& g = p.geometry;
  for (int axis = 0; axis < g.rank(); ++axis) {
    if (g.extent(axis) > kMostReach || g.pad[axis] > kMostReach || g.stride[axis] > kMostStride)
      return false;
  }
  // Rows of the image and of the weights are multiples of 16 bytes.
  return IsHalf(p.x.dtype) && p.direction != Direction::kWeightGrad &&
         p.weights.shape[1] % 8 == 0 &&
         (p.direction == Direction::kForward || p.weights.shape[0] / g.groups % 8 == 0) &&
         p.weights.shape.pixels() <= HaloTables::kMostTaps;
}

}  // namespace

std::vector<HaloPlan> HaloPlans(const ConvolutionProblem& p, int table_bytes, int multiprocessors) {
  if (!Describable(p)) return {};
  const int64_t groups = p.geometry.groups, results = p.finished().shape[1] / groups;
  const int64_t depth = (p.direction == Direction::kForward ? p.x : p.y).shape[1] / groups;
  const int chunk = depth <= 16 ? 16 : depth < 128 && (depth - 1) % 64 < 32 ? 32 : 64;
  std::vector<HaloTiling> tilings;
  if (results > 64) tilings = {{chunk, 128, 128, 2}, {chunk, 128, 64, 3}};
  // Narrow tiles pay only where memory is the limit, or where wide ones would be partly empty.
  if (results > 32 && ((results - 1) % 128 < 64 || depth * p.weights.shape.pixels() <= 1024))
    tilings.insert(tilings.end(), {{chunk, 64, 128, 3}, {chunk, 64, 128, 2}});
  if (results <= 32) tilings = {{chunk, 32, 128, 3}, {chunk, 32, 128, 2}};

  const HaloPlanner with_halo(p, true, table_bytes, multiprocessors);
  const HaloPlanner without(p, false, table_bytes, multiprocessors);
  std::vector<HaloPlan> plans;
  for (const HaloTiling& tiling : tilings) {
    std::optional<HaloPlan> plan = with_halo.Plan(tiling);
    if (!plan) plan = with_halo.Plan({32, tiling.columns, tiling.rows, tiling.warp_groups});
    if (!plan) plan = without.Plan(tiling);
    if (plan) plans.push_back(*plan);
  }
  return plans;
}

}  // namespace caffe::core::cuda::hopper

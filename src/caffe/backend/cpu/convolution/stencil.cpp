#include "caffe/backend/cpu/convolution/stencil.hpp"

#include "caffe/backend/cpu/loops/parallel.hpp"

namespace caffe::core::cpu {
namespace {

// A band of this size stays in the first-level cache.
constexpr int64_t kStencilBandFloats = 6144;

// A place in the kernel along one axis, and how far into the window it reads.
struct AxisTap {
  int place, offset;
};

// Returns the taps of each phase.
std::vector<std::vector<AxisTap>> PlanAxis(const ConvProblem& problem, int index, int target_size,
                                           Stencil::Axis& axis) {
  const ConvGeometry& geometry = problem.geometry;
  const auto stride = static_cast<int>(geometry.stride[index]);
  const auto pad = static_cast<int>(geometry.pad[index]);
  const auto dilation = static_cast<int>(geometry.dilation[index]);
  const auto extent = static_cast<int>(geometry.extent(index));
  const bool transposed = problem.direction == Direction::kData;
  // Of the transpose, position i * stride + phase reads i + (phase + pad - reach) / stride.
  const auto before = static_cast<int>(CeilDiv(std::max(extent - 1 - pad, 0), stride));
  axis = transposed ? Stencil::Axis{1, before, 1, stride} : Stencil::Axis{stride, pad, extent, 1};
  axis.positions = static_cast<int>(CeilDiv(target_size, axis.target_step));

  std::vector<std::vector<AxisTap>> phases(std::min(axis.target_step, target_size));
  for (int phase = 0; phase < std::ssize(phases); ++phase) {
    for (int place = 0; place < geometry.kernel[index]; ++place) {
      const int shift = phase + pad - place * dilation;
      if (transposed && shift % stride != 0) continue;
      phases[phase].push_back({place, transposed ? shift / stride + before : place * dilation});
      axis.reach = std::max(axis.reach, phases[phase].back().offset + 1);
    }
  }
  return phases;
}

}  // namespace

Stencil::Stencil(const ConvProblem& problem)
    : source(problem.direction == Direction::kData ? problem.y : problem.x),
      target(problem.direction == Direction::kData ? problem.x : problem.y),
      lanes(VectorLanes()) {
  const auto row_phases = PlanAxis(problem, 0, target.height, rows);
  const auto column_phases = PlanAxis(problem, 1, target.width, columns);
  const int step = columns.source_step;
  pitch = columns.positions + (columns.reach - 1) / step;
  row_floats = int64_t{step} * pitch * lanes;
  step_floats = rows.source_step * row_floats;
  // The rows that two bands share are copied twice, so they are kept to a third of one.
  const int64_t fitting = (kStencilBandFloats / row_floats - rows.reach) / rows.source_step + 1;
  const int64_t fewest = std::max(2 * (rows.reach - 1) / rows.source_step, 1);
  band_rows = static_cast<int>(std::min<int64_t>(std::max(fitting, fewest), rows.positions));

  for (int row = 0; row < std::ssize(row_phases); ++row) {
    for (int column = 0; column < std::ssize(column_phases); ++column) {
      const auto count = static_cast<int>(CeilDiv(target.width - column, columns.target_step));
      std::vector<Tap>& taps = phases.emplace_back(Phase{row, column, count}).taps;
      for (const AxisTap& down : row_phases[row]) {
        for (const AxisTap& across : column_phases[column]) {
          const int64_t place = down.place * problem.geometry.kernel[1] + across.place;
          const int64_t vector = across.offset % step * int64_t{pitch} + across.offset / step;
          taps.push_back({down.offset * row_floats + vector * lanes, place * lanes});
        }
      }
    }
  }
}

int64_t Stencil::band_floats() const {
  return (band_rows - 1) * step_floats + rows.reach * row_floats + int64_t{kWidestTile} * lanes;
}

Planes Stencil::PhasePlanes() const {
  Planes planes = target;
  planes.height = rows.positions;
  return planes;
}

TaskGrid Stencil::Grid(int threads, int vectors) const {
  const int lines = target.batch * rows.positions;
  return CheapestGrid(threads, lines, vectors, [&](TaskGrid grid) {
    const auto work = CeilDiv(lines, grid.parts) * CeilDiv(vectors, grid.shares);
    return static_cast<double>(work) * (grid.shares > 1 ? 1.1 : 1);
  });
}

}  // namespace caffe::core::cpu

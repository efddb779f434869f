// Convolution whose groups lie within a vector of channels, so that each vector of the result comes
// from one of the source. Depthwise convolution is the case of groups of one. A larger group has
// as many sets of weights, and the sums of set k move from lane i to lane i ^ k at the end.
#include "caffe/backend/cpu/convolution/depthwise.hpp"

#include <cmath>

#include "caffe/backend/cpu/loops/parallel.hpp"
#include "caffe/backend/cpu/onednn/formats.hpp"

namespace caffe::core::cpu {
namespace {

// From places x a group's inputs x lanes of outputs, to passes x places x kSets x lanes.
template <int kLanes, int kSets>
void ArrangeSets(const DepthwisePlan& plan, const float* weights, float* sets) {
  const int group = plan.group;
  const int64_t places = plan.set_weights / kLanes;
  Ints<kLanes> lanes;
  NumberLanes<kLanes>(lanes);
  for (int64_t place = 0; place < places; ++place, weights += group * kLanes) {
    for (int set = 0; set < group; ++set) {
      const Ints<kLanes> partners = lanes ^ set;
      Floats<kLanes> chosen = {}, of_input;
      for (int input = 0; input < group; ++input) {
        LoadLanes(of_input, weights + input * kLanes);
        chosen = (partners & (group - 1)) == input ? of_input : chosen;
      }
      // So far each weight is in its output's lane, which only the transpose reads.
      if (!plan.transposed) PermuteLanes(chosen, chosen, partners);
      StoreLanes(chosen, sets + ((set / kSets * places + place) * kSets + set % kSets) * kLanes);
    }
  }
}

template <int kLanes, int kSets, int kColumns>
void AddTile(const DepthwisePlan& plan, const Stencil::Phase& phase, const float* band,
             const float* weights, Floats<kLanes> (&totals)[1][kColumns]) {
  if constexpr (kSets == 1) return AddTaps<kLanes>(phase.taps, band, weights, totals);
  for (int first = 0; first < plan.group; first += kSets, weights += plan.set_weights * kSets) {
    Floats<kLanes> sums[kSets][kColumns];
    Unroll<kSets * kColumns>([&](auto i) { sums[i / kColumns][i % kColumns] = Floats<kLanes>{}; });
    AddTaps<kLanes>(phase.taps, band, weights, sums);
    Ints<kLanes> lanes;
    NumberLanes<kLanes>(lanes);
    Unroll<kSets * kColumns>([&](auto i) {
      Floats<kLanes> moved;
      PermuteLanes(moved, sums[i / kColumns][i % kColumns], lanes ^ (first + i / kColumns));
      totals[0][i % kColumns] += moved;
    });
  }
}

template <int kLanes, int kSets, int kColumns>
void SweepPlane(const DepthwisePlan& plan, const DepthwisePlan::Operands operands, int image,
                int vector, Range all_rows) {
  const Stencil& stencil = plan.stencil;
  const Planes &source = stencil.source, target = stencil.target;
  const float* plane =
      operands.source + image * source.image_stride + vector * source.vector_stride(kLanes);
  float* const band = operands.scratch;
  const float* weights = operands.weights + vector * plan.group * plan.set_weights;
  if constexpr (kSets > 1) {
    ArrangeSets<kLanes, kSets>(plan, weights, band + stencil.band_floats());
    weights = band + stencil.band_floats();
  }
  float biases[kLanes];
  for (int lane = 0, c = vector * kLanes; lane < kLanes; ++lane, ++c)
    biases[lane] = operands.bias != nullptr && c < target.channels ? operands.bias[c] : 0;
  Floats<kLanes> bias;
  LoadLanes(bias, biases);
  const Floats<kLanes> floor = (plan.relu ? 0.0F : -INFINITY) - Floats<kLanes>{};
  const int64_t column_stride = stencil.columns.target_step * target.pixel_stride;
  const int64_t fetched =
      CeilDiv(kColumns * kLanes * stencil.rows.source_step * stencil.columns.source_step,
              std::ssize(stencil.phases));

  stencil.ForEachBand(all_rows, [&](Range rows) {
    stencil.CopyBand<kLanes>(plane, rows, band);
    // The next band is fetched meanwhile: the further rows, or else the next vector's first.
    const bool last = rows.end == all_rows.end;
    const float* upcoming =
        plane + (last ? source.block_stride : 0) +
        (last ? all_rows.begin : rows.end) * stencil.rows.source_step * source.row_stride;
    for (int i = rows.begin; i < rows.end; ++i) {
      for (const Stencil::Phase& phase : stencil.phases) {
        const int row = i * stencil.rows.target_step + phase.row;
        if (row >= target.height) continue;
        const float* values = band + (i - rows.begin) * stencil.step_floats;
        int64_t at = operands.origin + vector * operands.vector_stride + row * target.row_stride +
                     phase.column * target.pixel_stride;
        for (int left = phase.columns; left > 0; left -= kColumns, values += kColumns * kLanes) {
          PrefetchRange<PrefetchToRead>(std::exchange(upcoming, upcoming + fetched), fetched);
          Floats<kLanes> sums[1][kColumns];
          Unroll<kColumns>([&](auto column) { sums[0][column] = bias; });
          AddTile<kLanes, kSets>(plan, phase, values, weights, sums);
          Unroll<kColumns>([&](auto column) {
            if (column >= left) return;
            Floats<kLanes> value = sums[0][column];
            if (operands.addend != nullptr) [[unlikely]] {
              Floats<kLanes> addend;
              LoadLanes(addend, operands.addend + at);
              value += addend;
            }
            StoreLanes(floor > value ? floor : value, operands.target + at);
            at += column_stride;
          });
        }
      }
    }
  });
}

bool ChooseDepthwise(ConvProblem& problem) {
  const int64_t group = problem.weights.shape[1];
  if (!SuitsOwnKernels(problem) || problem.x.shape[1] != problem.y.shape[1] ||
      VectorLanes() % group != 0) {
    return false;
  }
  const int lanes = VectorLanes();
  problem.x = problem.x.Blocked(lanes, DType::kF32);
  problem.y = problem.y.Blocked(lanes, DType::kF32);
  using Tag = dnnl::memory::format_tag;
  problem.weights = PackedFormat(problem.weights.shape, lanes == 16 ? Tag::Ohwi16o : Tag::Ohwi8o);
  return true;
}

PiecewiseKernel MakeDepthwiseByPieces(const ConvProblem& problem) {
  const DepthwisePlan plan(problem);
  const TaskGrid grid =
      plan.stencil.Grid(ThreadsForElements(problem.x.shape.count() * plan.group), plan.vectors);
  const auto run = [plan, grid](const Launch& launch, const PieceVisitor& visit) {
    const Planes& target = plan.stencil.target;
    const int step = plan.stencil.rows.target_step;
    const std::span scratch = TaskScratch(grid.tasks(), plan.scratch_floats());
    ForEachTask(grid.tasks(), [&](int task) {
      const Range vectors = Range{0, plan.vectors}.Part(grid.share(task), grid.shares);
      ForEachImageOf(
          plan.stencil.PhasePlanes(), grid.part(task), grid.parts, [&](int image, Range rows) {
            const DepthwisePlan::Operands operands = {launch.in<float>(0),
                                                      launch.in<float>(Convolution::kWeights),
                                                      launch.in<float>(Convolution::kBias),
                                                      image * target.image_stride,
                                                      target.vector_stride(plan.stencil.lanes),
                                                      launch.in<float>(Convolution::kAddend),
                                                      launch.out<float>(),
                                                      scratch[task].data<float>()};
            const Range pixels = {rows.begin * step * target.width,
                                  std::min(rows.end * step, target.height) * target.width};
            for (int v = vectors.begin; v < vectors.end; ++v) {
              plan.Run(operands, image, v, rows);
              if (visit) visit(task, image, v, pixels);
            }
          });
    });
  };
  return {grid.tasks(), run, 0, std::string("depthwise, ") + IsaName()};
}

Kernel MakeDepthwise(const ConvProblem& problem) {
  return problem.direction == Direction::kWeights ? MakeDepthwiseGradient(problem)
                                                  : MakeDepthwiseByPieces(problem).Whole();
}

}  // namespace

DepthwisePlan::DepthwisePlan(const ConvProblem& problem)
    : stencil(problem),
      relu(problem.relu),
      transposed(problem.direction == Direction::kData),
      group(static_cast<int>(problem.weights.shape[1])),
      vectors(static_cast<int>(CeilDiv(stencil.target.channels, stencil.lanes))),
      set_weights(problem.weights.shape.count(2) * stencil.lanes) {}

void DepthwisePlan::Run(const Operands& operands, int image, int vector, Range rows) const {
  const int columns = stencil.columns.positions;
  WithLanes([&](auto lanes) {
    if (group > 2) return SweepPlane<lanes, 4, 3>(*this, operands, image, vector, rows);
    if (group == 2) return SweepPlane<lanes, 2, 6>(*this, operands, image, vector, rows);
    // Either width nearly keeps the units busy, so the one with less waste is taken.
    if (CeilDiv(columns, 7) == CeilDiv(columns, 8))
      return SweepPlane<lanes, 1, 7>(*this, operands, image, vector, rows);
    SweepPlane<lanes, 1, 8>(*this, operands, image, vector, rows);
  });
}

const ConvAlgorithm kDepthwiseConvolution = {ChooseDepthwise, MakeDepthwise, MakeDepthwiseByPieces};

}  // namespace caffe::core::cpu

// Convolution to fewer channels than a vector holds, such as an image's three. The lanes take the
// source's channels, so each result is a vector of partial sums, which are added up at the end.
#include <cmath>

#include "caffe/backend/cpu/convolution/stencil.hpp"
#include "caffe/backend/cpu/loops/parallel.hpp"

namespace caffe::core::cpu {
namespace {

class NarrowPlan {
 public:
  explicit NarrowPlan(const ConvProblem& problem)
      : stencil_(problem),
        transposed_(problem.direction == Direction::kData),
        relu_(problem.relu),
        outputs_(stencil_.target.channels),
        tile_outputs_(outputs_ == 1                            ? 1
                      : outputs_ % 2 == 0 && outputs_ % 3 != 0 ? 2
                                                               : 3),
        vectors_(static_cast<int>(CeilDiv(stencil_.source.channels, stencil_.lanes))),
        places_(problem.weights.shape.count(2)),
        vector_weights_(RoundUp(outputs_, tile_outputs_) * places_ * stencil_.lanes),
        tasks_(std::min(problem.threads(), stencil_.target.batch * stencil_.rows.positions)) {
    scratch_.Add(stencil_.band_floats());
    weights_at_ = scratch_.Add(vectors_ * vector_weights_);
    sums_at_ = scratch_.Add(stencil_.band_rows * std::ssize(stencil_.phases) *
                            (stencil_.columns.positions + Stencil::kWidestTile) *
                            RoundUp(outputs_, tile_outputs_) * stencil_.lanes);
  }

  void operator()(const Launch& launch) const {
    const std::span scratch = TaskScratch(tasks_, scratch_.floats());
    ForEachTask(tasks_, [&](int task) {
      auto* memory = scratch[task].data<float>();
      PackWeights(launch.in<float>(Convolution::kWeights), memory + weights_at_);
      ForEachImageOf(stencil_.PhasePlanes(), task, tasks_, [&](int image, Range all_rows) {
        stencil_.ForEachBand(all_rows, [&](Range rows) {
          WithLanes([&](auto lanes) {
            if (tile_outputs_ == 1) SumBand<lanes, 1>(launch, image, rows, memory);
            if (tile_outputs_ == 2) SumBand<lanes, 2>(launch, image, rows, memory);
            if (tile_outputs_ == 3) SumBand<lanes, 3>(launch, image, rows, memory);
          });
          StoreBand(launch, image, rows, memory + sums_at_);
        });
      });
    });
  }

 private:
  struct Tile {
    const Stencil::Phase& phase;
    int row, column, first_output;
  };

  // Into vectors x tiles of outputs x places x a tile's outputs x lanes.
  void PackWeights(const float* weights, float* packed) const {
    const int channels = stencil_.source.channels, lanes = stencil_.lanes;
    std::fill_n(packed, vectors_ * vector_weights_, 0.0F);
    for (int k = 0; k < outputs_; ++k) {
      for (int c = 0; c < channels; ++c) {
        const float* from = weights + (transposed_ ? c * outputs_ + k : k * channels + c) * places_;
        float* to = packed + c / lanes * vector_weights_ + c % lanes +
                    ((k - k % tile_outputs_) * places_ + k % tile_outputs_) * lanes;
        for (int64_t place = 0; place < places_; ++place)
          to[place * tile_outputs_ * lanes] = from[place];
      }
    }
  }

  // Calls `visit(tile)` in the order in which the tiles' sums lie in scratch memory.
  template <typename Visit>
  void ForEachTile(Range rows, const Visit& visit) const {
    const int tile_columns = Stencil::kWidestTile / tile_outputs_;
    for (int row = rows.begin; row < rows.end; ++row) {
      for (const Stencil::Phase& phase : stencil_.phases) {
        for (int k = 0; k < outputs_; k += tile_outputs_) {
          for (int column = 0; column < phase.columns; column += tile_columns)
            visit(Tile{phase, row, column, k});
        }
      }
    }
  }

  template <int kLanes, int kOutputs>
  void SumBand(const Launch& launch, int image, Range rows, float* memory) const {
    constexpr int kColumns = Stencil::kWidestTile / kOutputs;
    const Planes& source = stencil_.source;
    for (int v = 0; v < vectors_; ++v) {
      stencil_.CopyBand<kLanes>(
          launch.in<float>(0) + image * source.image_stride + v * source.vector_stride(kLanes),
          rows, memory);
      const float* weights = memory + weights_at_ + v * vector_weights_;
      float* stored = memory + sums_at_;
      ForEachTile(rows, [&](const Tile& tile) {
        Floats<kLanes> sums[kOutputs][kColumns];
        const auto each = [&](const auto& visit) {
          Unroll<kOutputs * kColumns>(
              [&](auto i) { visit(sums[i / kColumns][i % kColumns], stored + i * kLanes); });
        };
        each([](auto& sum, float*) { sum = Floats<kLanes>{}; });
        if (v > 0) each([](auto& sum, float* at) { LoadLanes(sum, at); });
        AddTaps<kLanes>(
            tile.phase.taps,
            memory + (tile.row - rows.begin) * stencil_.step_floats + tile.column * kLanes,
            weights + tile.first_output * places_ * kLanes, sums);
        each([](auto& sum, float* at) { StoreLanes(sum, at); });
        stored += Stencil::kWidestTile * kLanes;
      });
      if (v + 1 == vectors_) AddUpLanes<kLanes>(memory + sums_at_, stored - (memory + sums_at_));
    }
  }

  // Halves the sums until one is left of each vector. A store trails the loads that it could spoil.
  template <int kLanes>
  static void AddUpLanes(float* sums, int64_t count) {
    for (int lanes = kLanes; lanes > 1; lanes /= 2) {
      count /= 2;
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) sums[i] = sums[2 * i] + sums[2 * i + 1];
    }
  }

  void StoreBand(const Launch& launch, int image, Range rows, const float* sums) const {
    const Planes& target = stencil_.target;
    const auto* bias = launch.in<float>(Convolution::kBias);
    const auto* addend = launch.in<float>(Convolution::kAddend);
    auto* result = launch.out<float>();
    const float floor = relu_ ? 0 : -INFINITY;
    const int step = stencil_.columns.target_step;
    const int tile_columns = Stencil::kWidestTile / tile_outputs_;
    ForEachTile(rows, [&](const Tile& tile) {
      const float* tile_sums = std::exchange(sums, sums + Stencil::kWidestTile);
      const int row = tile.row * stencil_.rows.target_step + tile.phase.row;
      const int columns = std::min(tile_columns, tile.phase.columns - tile.column);
      const int end = std::min(tile.first_output + tile_outputs_, outputs_);
      for (int k = tile.first_output; k < end && row < target.height; ++k) {
        const float* terms = std::exchange(tile_sums, tile_sums + tile_columns);
        int64_t at = image * target.image_stride + k * target.block_stride +
                     row * target.row_stride + tile.column * step + tile.phase.column;
        for (int column = 0; column < columns; ++column, at += step) {
          float value = terms[column] + (bias != nullptr ? bias[k] : 0.0F);
          if (addend != nullptr) value += addend[at];
          result[at] = std::max(value, floor);
        }
      }
    });
  }

  Stencil stencil_;
  bool transposed_, relu_;
  int outputs_, tile_outputs_, vectors_;
  int64_t places_, vector_weights_;
  int tasks_;
  ScratchLayout scratch_;  // Of a task. It starts with the band.
  int64_t weights_at_, sums_at_;
};

bool ChooseNarrow(ConvProblem& problem) {
  const bool transposed = problem.direction == Direction::kData;
  TensorDesc& source = transposed ? problem.y : problem.x;
  TensorDesc& target = transposed ? problem.x : problem.y;
  const int lanes = VectorLanes();
  if (!SuitsOwnKernels(problem) || problem.geometry.groups != 1 || target.shape[1] >= lanes ||
      source.shape[1] < lanes || target.shape.pixels() == 1) {
    return false;
  }
  source = VectorFormat(source, source);
  target = target.Plain(DType::kF32);
  problem.weights = problem.weights.Plain(DType::kF32);
  return true;
}

Kernel MakeNarrow(const ConvProblem& problem) {
  if (problem.direction == Direction::kWeights) return MakeNarrowGradient(problem);
  return {NarrowPlan(problem), 0, std::string("narrow, ") + IsaName()};
}

}  // namespace

const ConvAlgorithm kNarrowConvolution = {ChooseNarrow, MakeNarrow};

}  // namespace caffe::core::cpu

// A convolution as a product of matrices, whose elements are found by their row and column.
//
// A window slides over the source: dy for the data gradient, else x. Its places are the rows of the
// patch matrix, and the columns are the terms of the sum, a tap and a channel of one group each.
// A strided data gradient falls into phases, one for each remainder of a result's coordinates by
// the stride. Each is a convolution of stride 1 that meets only some of the taps.
#pragma once

#include <numeric>

#include "caffe/backend/cuda/convolution/convolution.hpp"
#include "caffe/backend/cuda/packs.cuh"

namespace caffe::core::cuda::portable {

inline constexpr int kAxes = 3;
/// A coordinate that stays outside the source, whatever is added to it.
inline constexpr int kOutOfBounds = -(1 << 30);

/// One axis of one phase.
struct PhaseAxis {
  int first_result, first_source, first_tap, tap_count;
  Divisor taps;
};

struct Axis {
  Axis() = default;
  Axis(const ConvolutionProblem& p, int axis) {
    const auto narrow = [axis](const auto& values) { return static_cast<int>(values[axis]); };
    const ConvGeometry& g = p.geometry;
    source = narrow(p.x.shape.Slice(2, p.x.shape.rank()));
    result = narrow(p.y.shape.Slice(2, p.y.shape.rank()));
    kernel = narrow(g.kernel);
    dilation = tap_step = narrow(g.dilation);
    if (p.direction == Direction::kDataGrad) {
      std::swap(source, result);
      origin = narrow(g.pad);
      result_step = narrow(g.stride);
      tap_period = result_step / std::gcd(result_step, dilation);
      tap_step = -dilation / std::gcd(result_step, dilation);
    } else {
      origin = -narrow(g.pad);
      step = narrow(g.stride);
    }
    places = Divisor(CeilDiv(result, result_step));
    phases = Divisor(std::min(result, result_step));
    most_taps = Divisor(CeilDiv(kernel, tap_period));
    fewer_taps = Divisor(most_taps.value() - 1);
  }

  __device__ PhaseAxis OnlyPhase() const { return {0, origin, 0, kernel, most_taps}; }

  /// The phase whose first result is `first`.
  __device__ PhaseAxis Phase(int first) const {
    if (result_step == 1) return OnlyPhase();
    for (int tap = 0; tap < min(kernel, tap_period); ++tap) {
      const int reach = first + origin - tap * dilation;
      if (reach % result_step != 0) continue;
      const int count = (kernel - 1 - tap) / tap_period + 1;
      return {first, reach / result_step, tap, count,
              count == most_taps.value() ? most_taps : fewer_taps};
    }
    return {first, 0, 0, 0, most_taps};
  }

  int source = 1, result = 1, kernel = 1, dilation = 1, origin = 0;
  /// From one place to the next, in the source and in the result.
  int step = 1, result_step = 1;
  /// From one tap of a phase to the next, in the source and in the weights.
  int tap_step = 1, tap_period = 1;
  Divisor places, phases, most_taps, fewer_taps;
};

/// The sizes of a convolution's implicit GEMM. The weight gradient uses the forward direction's.
struct ImplicitGemm {
  /// Whether coordinates stay clear of kOutOfBounds.
  static bool Covers(const ConvolutionProblem& p) {
    for (int axis = 0; axis < p.geometry.rank(); ++axis) {
      const int64_t span = p.x.shape[2 + axis] + 2 * p.geometry.pad[axis];
      if (std::max({span, p.geometry.stride[axis], p.geometry.dilation[axis]}) >= -kOutOfBounds / 2)
        return false;
    }
    return true;
  }

  explicit ImplicitGemm(const ConvolutionProblem& p)
      : groups(p.geometry.groups), places(static_cast<int>(p.x.shape[0])) {
    const TensorDesc& source = p.direction == Direction::kDataGrad ? p.y : p.x;
    depth = Divisor(source.shape[1] / p.geometry.groups);
    source_pitch = static_cast<int>(source.pitch());
    results = Divisor(p.finished().shape[1] / p.geometry.groups);
    // A Finisher counts as in a dense result. The weights' gradient reads dy in its place.
    result_pitch = static_cast<int>(p.direction == Direction::kWeightGrad ? p.y.pitch()
                                                                          : p.finished().shape[1]);
    const int missing = kAxes - p.geometry.rank();
    for (int i = missing; i < kAxes; ++i) {
      axes[i] = Axis(p, i - missing);
      places *= axes[i].places.value();
      phases *= axes[i].phases.value();
      taps *= axes[i].kernel;
    }
  }

  /// The number of terms in the sum for one result of the forward direction.
  __host__ __device__ int terms() const { return taps * depth.value(); }

  Axis axes[kAxes];
  Divisor groups;
  /// The channels of one group of the source, and of the result.
  Divisor depth, results;
  int source_pitch, result_pitch;
  /// The number of window positions in each phase, over the whole batch.
  int places;
  int phases = 1, taps = 1;
};

// Each matrix below turns a number into a Row or a Column, and both into the offset of an element,
// or a negative number if it is a zero. `run` neighbouring columns are neighbours in memory.

template <bool kBackward>
class Patches {
 public:
  /// An offset in the source and its coordinates, or how far a term moves them.
  struct Coordinates {
    unsigned offset;
    int at[kAxes];
  };
  using Row = Coordinates;
  using Column = Coordinates;

  __device__ Patches(const ImplicitGemm& gemm, int group, int phase) : gemm_(gemm), group_(group) {
#pragma unroll
    for (int i = kAxes - 1; i >= 0; --i) {
      const Axis& axis = gemm.axes[i];
      phase_axes_[i] = kBackward ? axis.Phase(axis.phases.DivMod(phase)) : axis.OnlyPhase();
    }
  }

  __device__ int run() const { return gemm_.depth.value(); }
  __device__ int terms() const {
    return phase_axes_[0].tap_count * phase_axes_[1].tap_count * phase_axes_[2].tap_count *
           gemm_.depth.value();
  }

  __device__ Row RowAt(int place) const {
    const bool real = place < gemm_.places;
    Row row;
#pragma unroll
    for (int i = kAxes - 1; i >= 0; --i) {
      const Axis& axis = gemm_.axes[i];
      row.at[i] = axis.places.DivMod(place) * axis.step + phase_axes_[i].first_source;
    }
    row.offset = SourceOffset(place, row.at) + group_ * gemm_.depth.value();
    if (!real) row.at[0] = kOutOfBounds;
    return row;
  }

  __device__ Column ColumnAt(int term) const {
    Column column;
    const bool real = term < terms();
    const int channel = SplitTerm(term, column.at);
#pragma unroll
    for (int i = 0; i < kAxes; ++i) column.at[i] *= gemm_.axes[i].tap_step;
    column.offset = SourceOffset(0, column.at) + channel;
    if (!real) column.at[0] = kOutOfBounds;
    return column;
  }

  __device__ int Offset(const Row& row, const Column& column) const {
    bool inside = true;
#pragma unroll
    for (int i = 0; i < kAxes; ++i)
      inside &= static_cast<unsigned>(row.at[i]) + column.at[i] < gemm_.axes[i].source;
    return inside ? static_cast<int>(row.offset + column.offset) : -1;
  }

  /// Where the group's results at a place start; negative if it has none.
  __device__ int ResultOffset(int place) const {
    bool inside = place < gemm_.places;
    unsigned pixel = place;
    if constexpr (kBackward) {
      int at[kAxes];
#pragma unroll
      for (int i = kAxes - 1; i >= 0; --i) {
        const Axis& axis = gemm_.axes[i];
        at[i] = axis.places.DivMod(place) * axis.result_step + phase_axes_[i].first_result;
        inside &= at[i] < axis.result;
      }
      pixel = place;
#pragma unroll
      for (int i = 0; i < kAxes; ++i) pixel = pixel * gemm_.axes[i].result + at[i];
    }
    return inside ? static_cast<int>(pixel * gemm_.result_pitch + group_ * gemm_.results.value())
                  : -1;
  }

  /// In a data gradient, where a term's weights for the group's results start; negative if there
  /// is no such term.
  __device__ int WeightsOffset(int term) const {
    int taps[kAxes];
    unsigned offset = group_ * gemm_.depth.value() + SplitTerm(term, taps);
#pragma unroll
    for (int i = 0; i < kAxes; ++i) {
      const Axis& axis = gemm_.axes[i];
      offset = offset * axis.kernel + phase_axes_[i].first_tap + taps[i] * axis.tap_period;
    }
    return term < terms() ? static_cast<int>(offset * gemm_.results.value()) : -1;
  }

 private:
  /// Returns the channel.
  __device__ int SplitTerm(int term, int (&taps)[kAxes]) const {
    const int channel = gemm_.depth.DivMod(term);
    taps[2] = phase_axes_[2].taps.DivMod(term);
    taps[1] = phase_axes_[1].taps.DivMod(term);
    taps[0] = term;
    return channel;
  }

  /// It wraps around for coordinates outside the source, and is right again in a sum that is
  /// inside.
  __device__ unsigned SourceOffset(unsigned image, const int (&at)[kAxes]) const {
#pragma unroll
    for (int i = 0; i < kAxes; ++i) image = image * gemm_.axes[i].source + at[i];
    return image * gemm_.source_pitch;
  }

  const ImplicitGemm& gemm_;
  int group_;
  PhaseAxis phase_axes_[kAxes];
};

/// A matrix whose rows are stored whole; `start(row)` is negative for one that does not exist.
template <typename Start>
struct StoredRows {
  using Row = int;
  using Column = int;

  __device__ int run() const { return columns; }
  __device__ Row RowAt(int row) const { return start(row); }
  __device__ Column ColumnAt(int column) const { return column; }
  __device__ int Offset(Row row, Column column) const {
    return row >= 0 && column < columns ? row + column : -1;
  }

  Start start;
  int columns;
};

template <typename Start>
__device__ StoredRows<Start> RowsFrom(Start start, int columns) {
  return {start, columns};
}

}  // namespace caffe::core::cuda::portable

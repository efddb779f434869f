// What the kernels share that slide a window over one vector of channels at a time: the depthwise
// one and the narrow one. They copy a band of the source's rows, with its padding, and with the
// columns of a stride's phases apart. A tap is then one offset, from which the values for adjacent
// results follow each other, whatever the kernel's size, stride and dilation.
#pragma once

#include <span>
#include <vector>

#include "caffe/backend/cpu/convolution/conv_parts.hpp"
#include "caffe/backend/cpu/loops/permute.hpp"
#include "caffe/backend/cpu/loops/prefetch.hpp"

namespace caffe::core::cpu {

/// The source is x and the target y, but for the data's gradient, where it is the reverse.
struct Stencil {
  /// The most results of a row that a kernel may compute at once, even beyond the row's end.
  static constexpr int kWidestTile = 12;

  struct Axis {
    /// Position i of a phase starts its window at the source's i * source_step - before.
    int source_step, before, reach;
    /// The target's position is i * target_step plus the phase's number.
    int target_step, positions;
  };
  /// Offsets, in floats, into a band and into the weights of one vector.
  struct Tap {
    int64_t offset, weight;
  };
  /// The target's pixels that take the same taps. Only a strided data gradient has several.
  struct Phase {
    int row, column, columns;
    std::vector<Tap> taps;
  };

  explicit Stencil(const ConvProblem& problem);

  int64_t band_floats() const;
  /// The target, with the rows of one phase in the place of its own, for ForEachImageOf.
  Planes PhasePlanes() const;
  /// Threads divide the rows, as in the neighbouring layers, unless those cannot be divided evenly.
  TaskGrid Grid(int threads, int vectors) const;

  /// Calls `visit(rows)` for each band of these rows of a phase.
  template <typename Visit>
  void ForEachBand(Range all, const Visit& visit) const {
    const int64_t bands = CeilDiv(all.size(), band_rows);
    for (int64_t band = 0; band < bands; ++band) visit(all.Part(band, bands));
  }

  /// Copies what those rows read from one vector of one image of the source.
  template <int kLanes>
  void CopyBand(const float* plane, Range target_rows, float* band) const;

  Planes source, target;
  Axis rows, columns;
  int lanes;
  /// The vectors in one line of a band. A row of the source has a line for each phase.
  int pitch;
  /// In a band, from one row of the source to the next, and from one of a phase to the next.
  int64_t row_floats, step_floats;
  int band_rows;
  std::vector<Phase> phases;
};

template <int kLanes>
void Stencil::CopyBand(const float* plane, Range target_rows, float* band) const {
  const int top = target_rows.begin * rows.source_step - rows.before;
  const int bottom = top + (target_rows.size() - 1) * rows.source_step + rows.reach;
  const int step = columns.source_step, first_column = -columns.before;
  const int64_t line_floats = int64_t{pitch} * kLanes, pixel_stride = source.pixel_stride;
  for (int row = top; row < bottom; ++row) {
    const bool inside = row >= 0 && row < source.height;
    const unsigned width = inside ? source.width : 0;
    const float* from = plane + (inside ? row : 0) * source.row_stride;
    for (int phase = 0; phase < step; ++phase) {
      int column = first_column + phase;
      for (const float* end = band + line_floats; band != end; band += kLanes, column += step) {
        Floats<kLanes> value = {};
        if (static_cast<unsigned>(column) < width) [[likely]]
          LoadLanes(value, from + column * pixel_stride);
        StoreLanes(value, band);
      }
    }
  }
}

/// Adds a tile of adjacent results, each of which has `kOutputs` sets of weights.
template <int kLanes, int kOutputs, int kColumns>
void AddTaps(std::span<const Stencil::Tap> taps, const float* band, const float* weights,
             Floats<kLanes> (&sums)[kOutputs][kColumns]) {
  for (const Stencil::Tap& tap : taps) {
    const float* values = band + tap.offset;
    const float* factors = weights + tap.weight * kOutputs;
    __asm__("" : "+r"(values));  // One pointer, not one for each column.
    // The registers hold the sums, the shorter side of the tile, and one vector of the other.
    constexpr bool kWide = kColumns > kOutputs;
    Floats<kLanes> held[kWide ? kOutputs : kColumns];
    Unroll<(kWide ? kOutputs : kColumns)>(
        [&](auto i) { LoadLanes(held[i], (kWide ? factors : values) + i * kLanes); });
    Unroll<(kWide ? kColumns : kOutputs)>([&](auto j) {
      Floats<kLanes> other;
      LoadLanes(other, (kWide ? values : factors) + j * kLanes);
      Unroll<(kWide ? kOutputs : kColumns)>(
          [&](int i) { sums[kWide ? i : j][kWide ? j : i] += held[i] * other; });
    });
  }
}

/// The weights' gradient of a problem that the depthwise or the narrow algorithm has chosen.
Kernel MakeDepthwiseGradient(const ConvProblem& problem);
Kernel MakeNarrowGradient(const ConvProblem& problem);

}  // namespace caffe::core::cpu

// The matrix product that this back end's own convolutions spend their time in.
#pragma once

#include <cstddef>
#include <cstdint>

namespace caffe::core::cpu {

/// c = a * b, where b and c are a *panel*: a few vectors wide, so that a tile of c fits into the
/// registers. Two tables of offsets locate a's elements, so `a` can be an im2col matrix that is
/// never stored, or a transpose. It needs a VectorLanes() that is not 0.
struct PanelProduct {
  static constexpr int kRun = 8;

  int rows, depth, vectors;

  /// Element (row, k) is a[row_offsets[row] + depth_offsets[k]]. If `row_offsets` is null,
  /// `a` is blocked: rows are a vector apart, and each run of kRun depth offsets is contiguous.
  /// That takes fewer instructions, which tells when a core runs two threads.
  const float* a;
  const int32_t *row_offsets, *depth_offsets;
  /// Vector (k, v) starts at b[v * b_vector_stride + k * lanes].
  const float* b;
  int64_t b_vector_stride;
  /// Vector (row, v) starts at c[row * c_row_stride + v * c_vector_stride].
  float* c;
  int64_t c_row_stride, c_vector_stride;

  /// Added to each row, if not null.
  const float* bias = nullptr;
  /// Added too, if not null. It is laid out like c, and may be c.
  const float* addend = nullptr;
  bool relu = false;
  /// Whether c and the addend are likely to be outside this core's caches.
  bool cold = false;
  /// The same for a blocked `a`, of which each tile then fetches the next one's rows.
  bool cold_a = false;

  /// Memory that the caller needs next, to be fetched into the cache meanwhile.
  const void* upcoming = nullptr;
  size_t upcoming_bytes = 0;
  /// If not 0, there are so many bytes for each of the next few vectors, this far apart.
  size_t upcoming_gap = 0;
};

void Multiply(const PanelProduct& product);

/// How many of the `remaining` vectors the next panel should have: at most kWidestPanel.
int PanelWidth(int remaining);
inline constexpr int kWidestPanel = 4;

}  // namespace caffe::core::cpu

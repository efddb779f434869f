// How the persistent kernel of a Recurrence shares out its work. NVRTC compiles this file too.
#pragma once

namespace caffe::core::cuda {

/// A block keeps the weights of `units` units. The blocks that together have all units are a group,
/// which takes tiles of `streams` streams. In each step a block multiplies its rows() x terms()
/// weights by the terms() x streams values that the whole group has sent in the step before.
struct RecurrenceTiling {
  static constexpr int kWarps = 8;
  /// The terms that a warp multiplies after one load of 16 bytes a lane, for eight streams.
  static constexpr int kChunk = 32;

  bool backward;
  int gates, width, units, streams;

  constexpr int padded_width() const { return (width + kChunk - 1) / kChunk * kChunk; }
  constexpr int blocks() const { return padded_width() / units; }
  constexpr int rows() const { return backward ? units : gates * units; }
  constexpr int terms() const { return backward ? gates * padded_width() : padded_width(); }
  constexpr int chunks() const { return terms() / kChunk; }

  /// The warps split the rows into so many parts, and the sum into the rest.
  constexpr int row_parts() const { return (rows() + 31) / 32; }
  constexpr int sum_parts() const { return kWarps / row_parts(); }
  constexpr int warp_rows() const { return rows() / row_parts(); }
  constexpr int warp_chunks() const { return (chunks() + sum_parts() - 1) / sum_parts(); }
  constexpr int weight_registers() const { return warp_rows() * warp_chunks() / 2; }

  /// What a group sends for one tile in one step.
  constexpr int message_bytes() const { return terms() * streams * 2; }
  /// Warps that need the same terms read them from a copy in shared memory.
  constexpr int staged_bytes() const { return row_parts() > 1 ? message_bytes() : 0; }
  /// The warps' partial sums are sum_parts() x streams x pitch(). The padding avoids bank
  /// conflicts.
  constexpr int pitch() const { return rows() + 4; }
  constexpr int partial_sums() const { return sum_parts() * streams * pitch(); }
  constexpr int shared_bytes() const { return staged_bytes() + 2 * partial_sums() * 4; }
};

/// The operands are those of the op, in its order.
struct RecurrenceArguments {
  int steps, streams;
  const void* in[5];
  void* out[6];
  /// Two messages for each tile, which start as zeros.
  void* messages;
  /// streams x width, for the gradient of c.
  float* dc;
};

}  // namespace caffe::core::cuda

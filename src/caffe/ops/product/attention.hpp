#pragma once

#include "caffe/ops/op.hpp"

namespace caffe::core {

/// For each head, y = softmax(scale * queries * transposed keys + bias + positions) * values. A
/// query whose scores are all minus infinity gives 0.
///
/// Queries, keys, values and y are batch x channels x tokens..., and each head has one range of
/// the channels. Without kKeys and kValues, those follow the queries in the channels of kQueries.
/// Grad<Attention> takes the scores again: it reads the same operands, kDy and both outputs, and
/// gives a gradient for each operand.
struct Attention {
  static constexpr std::string_view kName = "Attention";
  enum In {
    kQueries,
    kKeys,
    kValues,
    /// Optional: batch x heads x queries x keys, where any of the four may be 1.
    kBias,
    /// Optional, with a window: (2 * window - 1)^2 x heads, by the query's row less the key's, and
    /// then by the same for their columns.
    kPositions,
    kDy,
    kGradY,
    kGradLogSums
  };
  enum Out {
    kY,
    /// One for each image, head and query. Only a back end whose gradient reads it writes it.
    kLogSums
  };
  int heads;
  double scale;
  /// If not 0, queries and keys are the pixels of one image, which is cut into squares of this
  /// side. A query sees only the keys in its own. Those at the image's edges may be cut short.
  int window = 0;
  /// Where the second row and column of squares start, if not at `window`. It has no effect along
  /// an axis that one window covers. This equals Swin's cyclic shift with its mask.
  int shift = 0;

  void Differentiate(Tape& tape) const {
    tape.Emit(Grad<Attention>{*this},
              {tape.in(kQueries), tape.in(kKeys), tape.in(kValues), tape.in(kBias),
               tape.in(kPositions), tape.dy(), tape.out(kY), tape.out(kLogSums)},
              {kQueries, kKeys, kValues, kBias, kPositions});
  }
};

}  // namespace caffe::core

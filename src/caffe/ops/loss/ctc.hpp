// Connectionist temporal classification (Graves et al., 2006). A sequence of labels is a row in
// which blanks are passed over.
#pragma once

#include "caffe/ops/refuse_gradient.hpp"

namespace caffe::core {

/// log-probabilities (steps x streams x classes), labels (streams x length) -> each stream's
/// negative log-likelihood, and its gradient by the log-probabilities. A stream whose labels do not
/// fit into the steps has 0 for both. It passes no gradient itself.
struct CtcCosts {
  static constexpr std::string_view kName = "CtcCosts";
  enum Out { kCosts, kSlopes };
  int64_t steps, streams, classes, length;
  int blank;

  void Differentiate(Tape& /*tape*/) const {}
};

/// scores, indicators? -> streams x steps: the best class of each step, less repeats and blanks,
/// and then -1. A stream ends before the first later step whose indicator is 0.
struct CtcDecode {
  static constexpr std::string_view kName = "CtcDecode";
  int64_t steps, streams, classes;
  /// Whether the scores are streams x steps x classes, and not steps x streams x classes.
  bool streams_first;
  int blank;
  bool merges_repeats;
};

/// decoded (streams x steps), labels (streams x length) -> the share of streams that are equal.
struct SequenceAccuracy {
  static constexpr std::string_view kName = "SequenceAccuracy";
  int64_t steps, streams, length;
  int blank;
};

}  // namespace caffe::core

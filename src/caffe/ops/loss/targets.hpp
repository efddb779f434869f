// The ops from which expressions over classes are made.
#pragma once

#include "caffe/ops/loss/softmax.hpp"
#include "caffe/ops/refuse_gradient.hpp"

namespace caffe::core {

/// labels -> hot, counts?, each outer x classes x inner. `hot` is 1 at each sample's class, and
/// `counts` at all classes of each sample that counts. The rest is 0.
struct OneHot {
  static constexpr std::string_view kName = "OneHot";
  enum Out { kHot, kCounts };
  ClassAxes axes;
  LabelRule labels;

  void Differentiate(Tape& tape) const { RefuseGradient(tape, 0, "labels"); }
};

/// x -> the logarithm of its softmax. Grad<LogSoftmax>: dy, y -> dx.
struct LogSoftmax {
  static constexpr std::string_view kName = "LogSoftmax";
  ClassAxes axes;

  void Differentiate(Tape& tape) const {
    tape.Emit(Grad<LogSoftmax>{*this}, {tape.dy(), tape.out()}, {0});
  }
};

/// x -> for each class of a sample, the sum over all its classes.
struct ClassSum {
  static constexpr std::string_view kName = "ClassSum";
  ClassAxes axes;

  void Differentiate(Tape& tape) const { tape.Emit(*this, {tape.dy()}, {0}); }
};

/// scores, labels -> kRows x classes. Of the samples that count, how many have a class both as
/// their label and as their first best score, as their label, and as either.
struct ClassCounts {
  static constexpr std::string_view kName = "ClassCounts";
  enum Row { kHits, kLabelled, kEither, kRows };
  ClassAxes axes;
  LabelRule labels;
};

/// key -> items x kColumns: how each item of a batch is mixed with another.
struct MixDraw {
  static constexpr std::string_view kName = "MixDraw";
  /// The item's own share. If the box, in pixels, is not empty, it is where the other item shows.
  enum Column { kShare, kTop, kBottom, kLeft, kRight, kColumns };
  int64_t items, height, width;
  float mixup_alpha, cutmix_alpha, probability;
  uint64_t stream;
};

/// x, draws -> each item, mixed with the one as far from the batch's other end. Only an x with
/// `width` above 0 has pixels to paste; any other is blended by the shares. It has no gradient.
struct Mix {
  static constexpr std::string_view kName = "Mix";
  int64_t items, height, width;
};

}  // namespace caffe::core

// The part of a recurrent layer that has to go step by step.
#pragma once

#include "caffe/ops/refuse_gradient.hpp"

namespace caffe::core {

/// `streams` sequences advance side by side, each with `width` units. With carry(x) = flag * x, or
/// 0 where the step's flag is 0, each step computes
///
///   sums = drive + carry(h) * transposed weights
///   kTanh:  h = tanh(sums)
///   kLstm:  c = sigmoid(f) * carry(c) + sigmoid(i) * tanh(g),  h = sigmoid(o) * tanh(c)
///   kGru:   h = c = (1 - sigmoid(z)) * tanh(a + sigmoid(r) * b) + sigmoid(z) * carry(c)
///
/// where an LSTM's sums are those of the gates i, f, o and g, one gate after the other, and a GRU's
/// those of r, z, a and b. kTanh has no operands for c. As in Caffe, no gradient passes through a
/// first or a last state.
struct Recurrence {
  static constexpr std::string_view kName = "Recurrence";
  enum class Cell { kTanh, kLstm, kGru };
  enum In {
    kDrive,    ///< (steps * streams) x (gates * width)
    kWeights,  ///< (gates * width) x width
    kFlags,    ///< steps x streams
    kFirstH,   ///< 1 x streams x width, as are kFirstC, kLastH and kLastC.
    kFirstC
  };
  enum Out {
    kH,  ///< (steps * streams) x width
    kLastH,
    kLastC,
    /// Each step's sums, carry(h) and carry(c), which only the backward pass needs.
    kSums,
    kCarriedH,
    kCarriedC
  };
  /// Grad<Recurrence> also reads kWeights and kFlags. No kernel sees kSavedH or kDWeights, since
  /// AddGradients gives them to one InnerProductWeightGrad over all steps.
  enum GradIn { kDh, kSavedSums = kFlags + 1, kSavedC, kSavedH };
  enum GradOut { kDDrive, kDWeights };

  Cell cell;
  int64_t steps, streams, width;

  int gates() const { return cell == Cell::kTanh ? 1 : 4; }

  void Differentiate(Tape& tape) const {
    RefuseGradient(tape, kFlags, "continuation flags");
    if (tape.dy() == kAbsent) return;
    tape.Emit(Grad<Recurrence>{*this},
              {tape.dy(), tape.in(kWeights), tape.in(kFlags), tape.out(kSums),
               cell != Cell::kTanh ? tape.out(kCarriedC) : kAbsent, tape.out(kCarriedH)},
              {kDrive, kWeights});
  }
};

}  // namespace caffe::core

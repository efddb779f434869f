// One time step of a recurrent layer, after its matrix products.
#pragma once

#include "caffe/ops/refuse_gradient.hpp"

namespace caffe::core {

/// `streams` sequences advance side by side, each with `width` hidden units. A cell's `flags`
/// operand is steps x streams, and it reads row `step`: 0 where a sequence starts, 1 where it goes
/// on.
struct TimeStep {
  int64_t step, streams, width;
};

/// drive, feedback, flags -> h = tanh(drive + flag * feedback)
/// Grad<RnnCell>: dh, h, flags -> ddrive?, dfeedback?.
struct RnnCell {
  static constexpr std::string_view kName = "RNNCell";
  enum In { kDrive, kFeedback, kFlags };
  TimeStep at;

  void Differentiate(Tape& tape) const {
    RefuseGradient(tape, kFlags, "continuation flags");
    tape.Emit(Grad<RnnCell>{*this}, {tape.dy(), tape.out(), tape.in(kFlags)}, {kDrive, kFeedback});
  }
};

/// drive, feedback?, flags, old c -> h, c. Each row of drive + flag * feedback holds the inputs of
/// the four gates i, f, o and g, one gate after the other, and
///
///   c = flag * sigmoid(f) * old c + sigmoid(i) * tanh(g),   h = sigmoid(o) * tanh(c)
///
/// Grad<LstmCell>: the four inputs, dh?, dc? -> ddrive?, dfeedback?, d(old c)?.
struct LstmCell {
  static constexpr std::string_view kName = "LSTMCell";
  static constexpr int kGates = 4;
  enum In { kDrive, kFeedback, kFlags, kOldC, kDh, kDc };
  enum Out { kH, kC };
  enum GradOut { kDDrive, kDFeedback, kDOldC };
  TimeStep at;

  void Differentiate(Tape& tape) const {
    RefuseGradient(tape, kFlags, "continuation flags");
    tape.Emit(Grad<LstmCell>{*this},
              {tape.in(kDrive), tape.in(kFeedback), tape.in(kFlags), tape.in(kOldC), tape.dy(kH),
               tape.dy(kC)},
              {kDrive, kFeedback, kOldC});
  }
};

}  // namespace caffe::core

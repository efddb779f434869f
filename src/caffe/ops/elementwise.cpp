#include "caffe/ops/elementwise.hpp"

namespace caffe::core {

static void PassScaled(Tape& tape, int input, double factor) {
  if (factor == 1) return tape.Pass(input, tape.dy());
  tape.Emit(Linear{factor}, {tape.dy()}, {input});
}

void Linear::Differentiate(Tape& tape) const { PassScaled(tape, 0, scale); }

void WeightedSum::Differentiate(Tape& tape) const {
  PassScaled(tape, 0, weight_a);
  PassScaled(tape, 1, weight_b);
}

void Product::Differentiate(Tape& tape) const {
  tape.Emit(*this, {tape.in(1), tape.dy()}, {0});
  tape.Emit(*this, {tape.in(0), tape.dy()}, {1});
}

void Maximum::Differentiate(Tape& tape) const {
  for (const int input : {0, 1}) {
    tape.Emit(MaximumGrad{input == 0}, {tape.in(0), tape.in(1), tape.dy()}, {input});
  }
}

}  // namespace caffe::core

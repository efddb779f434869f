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

}  // namespace caffe::core

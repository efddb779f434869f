#pragma once

#include "caffe/error.hpp"
#include "caffe/ops/op.hpp"

namespace caffe::core {

/// Throws Error if the tape wants the gradient of `input`, which holds `what`.
inline void RefuseGradient(const Tape& tape, int input, std::string_view what) {
  if (tape.Wants(input)) {
    throw Error("the ", what, " have no gradient; set propagate_down: false for them");
  }
}

}  // namespace caffe::core

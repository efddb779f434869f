#pragma once

#include "caffe/net.hpp"

namespace caffe::core {

/// Puts the solver's `layer_decay` and `decay_norms_and_biases` into the net's multipliers.
template <typename Dtype>
void ApplyMultipliers(const SolverParameter& solver, Net<Dtype>& net);

}  // namespace caffe::core

// Builds the nets that a SolverParameter names. Each function logs where its net comes from, checks
// its data, and loads the solver's `weights` into it.
#pragma once

#include "caffe/net.hpp"

namespace caffe::core {

template <typename Dtype>
shared_ptr<Net<Dtype>> BuildTrainNet(const SolverParameter& solver);

/// There is a test net for each `test_iter`. It shares the weights of `trained`.
template <typename Dtype>
shared_ptr<Net<Dtype>> BuildTestNet(const SolverParameter& solver, int index,
                                    const Net<Dtype>& trained);

}  // namespace caffe::core

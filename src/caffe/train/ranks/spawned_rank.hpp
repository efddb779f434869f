#pragma once

#include <memory>
#include <span>

#include "caffe/comm/rank_processes.hpp"
#include "caffe/solver.hpp"

namespace caffe::core {

/// Starts ranks 1 and up as new processes of this program. Each makes a solver like this one,
/// from `param`, on its own of `gpus`, takes rank 0's state, and solves.
template <typename Dtype>
std::unique_ptr<RankProcesses> SpawnRanks(const Solver<Dtype>& solver, SolverParameter param,
                                          std::span<const int> gpus);

}  // namespace caffe::core

/// What those processes run in the place of main (comm/preload/entry.cpp).
extern "C" int CaffeRankMain(const char* program);

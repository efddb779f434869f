// The ranks of NCCL::Run, which are new processes of the caller's own program.
#pragma once

#include "caffe/train/ranks/job.hpp"

namespace caffe::core {

/// Starts ranks 1 and up. Each makes the job's solver on its own GPU, takes rank 0's state, and
/// solves.
std::unique_ptr<JobRanks> SpawnRanks(const TrainingJob& job);

}  // namespace caffe::core

/// What those processes run in the place of main (comm/preload/entry.cpp).
extern "C" int CaffeRankMain(const char* program);

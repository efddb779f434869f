#pragma once

#include "caffe/backend/cuda/jit/compiler.hpp"
#include "caffe/backend/cuda/recurrence/tiling.hpp"
#include "caffe/backend/cuda/tuning/tuner.hpp"
#include "caffe/ops/recurrent.hpp"

namespace caffe::core::cuda {

KernelSource PersistentRecurrenceSource(const RecurrenceTiling& tiling, DType dtype);

/// None unless `dtype` has 16 bits and the weights fit into the GPU's registers.
std::vector<Candidate> PersistentRecurrences(const Recurrence& op, bool backward, DType dtype);

}  // namespace caffe::core::cuda

#pragma once

#include "caffe/backend/kernel.hpp"
#include "caffe/ops/movement/shuffle.hpp"

namespace caffe::core::cpu {

/// The kernel for operands that are all in blocks of one vector, which it permutes and blends.
Kernel ShuffleVectors(const ShuffleChannels& op, const Signature& signature);

}  // namespace caffe::core::cpu

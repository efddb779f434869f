// What memory.cpp needs of CUDA. cuda.cu has it, and no_cuda.cpp refuses it.
#pragma once

#include <memory>

#include "caffe/device/device.hpp"

namespace caffe::core::gpu {

std::shared_ptr<void> Allocate(size_t bytes);
std::shared_ptr<void> AllocatePinned(size_t bytes);
/// Pins the caller's memory while the result lives. Null if the driver refuses.
std::shared_ptr<void> Pin(void* memory, size_t bytes);
/// Between any two kinds of memory.
void Copy(void* to, const void* from, size_t bytes, Stream stream);
void Zero(void* to, size_t bytes, Stream stream);
void Poke(void* to, const void* from, size_t bytes);

}  // namespace caffe::core::gpu

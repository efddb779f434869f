#pragma once

#include <cuda_runtime.h>

#include "caffe/device/device.hpp"

namespace caffe::core::cuda {

struct Grid {
  dim3 blocks;
  unsigned threads;
  size_t shared_bytes = 0;
  /// How many neighbouring blocks run together and reach each other's shared memory.
  unsigned cluster = 1;
};

/// Of the current GPU.
int AttributeOfGpu(cudaDeviceAttr attribute);

/// Launches a kernel that takes a DependentLaunch (packs.cuh), early if its code is able to wait.
void LaunchEarly(const void* kernel, const Grid& grid, Stream stream, void** arguments);

}  // namespace caffe::core::cuda

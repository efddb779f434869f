#include "caffe/backend/cuda/launch.hpp"

#include <array>

#include <map>

#include "caffe/device/cuda_check.hpp"

namespace caffe::core::cuda {

int AttributeOfGpu(cudaDeviceAttr attribute) {
  int value = 0;
  Check(cudaDeviceGetAttribute(&value, attribute, CurrentGpu()));
  return value;
}

/// Lets the kernel have all the shared memory that a block can, and returns whether it was compiled
/// for Hopper or later. Older code has no instruction to wait with, even on a newer GPU.
static bool PrepareKernel(const void* kernel, bool uses_much_memory) {
  cudaFuncAttributes attributes{};
  Check(cudaFuncGetAttributes(&attributes, kernel));
  if (uses_much_memory) {
    const int most = AttributeOfGpu(cudaDevAttrMaxSharedMemoryPerBlockOptin);
    Check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               most - static_cast<int>(attributes.sharedSizeBytes)));
    Check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                               cudaSharedmemCarveoutMaxShared));
  }
  return attributes.ptxVersion >= 90;
}

void LaunchEarly(const void* kernel, const Grid& grid, Stream stream, void** arguments) {
  thread_local std::map<std::pair<int, const void*>, bool> can_wait;
  const std::pair key(CurrentGpu(), kernel);
  auto known = can_wait.find(key);
  if (known == can_wait.end())
    known = can_wait.emplace(key, PrepareKernel(kernel, grid.shared_bytes > 0)).first;

  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;

  if (known->second) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {grid.cluster, 1, 1};
  }
  const cudaLaunchConfig_t config{grid.blocks, grid.threads,      grid.shared_bytes,
                                  stream,      attributes.data(), count};
  Check(cudaLaunchKernelExC(&config, kernel, arguments));
}

}  // namespace caffe::core::cuda

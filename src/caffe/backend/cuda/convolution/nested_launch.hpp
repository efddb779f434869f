// Kernels that run another kernel on other operands, such as copies in the workspace.
#pragma once

#include "caffe/backend/kernel.hpp"

namespace caffe::core::cuda {

struct NestedLaunch {
  /// The launch of the outer kernel.
  const Launch& launch;
  /// The inner kernel's operands. They start as those of `launch`.
  std::vector<void*> inputs, outputs;
  /// Areas of the workspace that the inner kernel leaves alone.
  std::vector<void*> scratch;
  std::function<void()> run_inner;
};

/// Returns a kernel that calls `run`, which in turn launches `inner` as often as it needs to. Its
/// workspace is that of `inner`, plus one scratch area for each entry of `scratch_bytes`.
Kernel WrapKernel(const Kernel& inner, const std::vector<size_t>& scratch_bytes,
                  const std::function<void(NestedLaunch&)>& run);

}  // namespace caffe::core::cuda

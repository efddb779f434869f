// Kernels that run another kernel on other operands, such as copies in the workspace.
#pragma once

#include "caffe/backend/kernel.hpp"

namespace caffe::core::cuda {

struct Relay {
  /// The launch of the outer kernel.
  const Launch& launch;
  /// For the inner kernel; at first, those of `launch`.
  std::vector<void*> inputs, outputs;
  /// Areas of the workspace that the inner kernel leaves alone.
  std::vector<void*> scratch;
  std::function<void()> run_inner;
};

/// `inner`, but for `run` and for areas of `scratch_bytes` more in the workspace.
Kernel Around(const Kernel& inner, const std::vector<size_t>& scratch_bytes,
              const std::function<void(Relay&)>& run);

}  // namespace caffe::core::cuda

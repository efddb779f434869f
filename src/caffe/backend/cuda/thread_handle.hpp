#pragma once

#include <map>

#include "caffe/device/cuda_check.hpp"
#include "caffe/device/device.hpp"

namespace caffe::core::cuda {

/// The calling thread's handle to a library, for its current GPU. `create` fills in a new one.
template <typename Raw, auto Destroy, typename Create>
Raw ThreadHandle(Create create) {
  thread_local std::map<int, Handle<Raw, Destroy>> by_gpu;
  auto& handle = by_gpu[CurrentGpu()];
  if (!handle) {
    Raw raw = nullptr;
    create(&raw);
    handle.reset(raw);
  }
  return handle.get();
}

}  // namespace caffe::core::cuda

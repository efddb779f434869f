#pragma once

#include <map>
#include <mutex>

#include "caffe/device/cuda_check.hpp"
#include "caffe/device/device.hpp"

namespace caffe::core::cuda {

/// The calling thread's handle to a library, for its current GPU. `create` fills in a new one.
/// A thread that ends leaves its handles to later ones: destroying one waits for the whole device,
/// which would spoil other threads' captures.
template <typename Raw, typename Create>
Raw ThreadHandle(Create create) {
  struct Spare {
    std::mutex mutex;
    std::multimap<int, Raw> by_gpu;
  };
  static auto* const spare = new Spare;  // Threads may end after static objects have.
  struct Held {
    ~Held() {
      const std::scoped_lock lock(spare->mutex);
      spare->by_gpu.merge(by_gpu);
    }
    std::map<int, Raw> by_gpu;
  };
  thread_local Held held;
  const int gpu = CurrentGpu();
  if (!held.by_gpu.contains(gpu)) {
    const std::scoped_lock lock(spare->mutex);
    held.by_gpu.insert(spare->by_gpu.extract(gpu));
  }
  if (!held.by_gpu.contains(gpu)) {
    Raw raw = nullptr;
    create(&raw);
    held.by_gpu.emplace(gpu, raw);
  }
  return held.by_gpu.at(gpu);
}

}  // namespace caffe::core::cuda

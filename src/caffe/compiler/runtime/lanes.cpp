#include "caffe/compiler/runtime/lanes.hpp"

#include <map>

namespace caffe::core {

Lanes::Lanes(Device device) {
  if (device != Device::kGpu) return;
  started.emplace();
  for (int lane = 1; lane < kLanes; ++lane) {
    side.push_back({MakeStream(/*urgent=*/lane < kLanes - 1), Event()});
  }
}

Lanes& Lanes::OfThisThread(Device device) {
  const int gpu = device == Device::kGpu ? CurrentGpu() : -1;
  thread_local std::map<int, Lanes> by_gpu;
  return by_gpu.try_emplace(gpu, device).first->second;
}

}  // namespace caffe::core

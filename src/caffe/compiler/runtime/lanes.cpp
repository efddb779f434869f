#include "caffe/compiler/runtime/lanes.hpp"

#include <map>
#include <utility>

namespace caffe::core {

static thread_local Lanes* borrowed_lanes = nullptr;

static int GpuOf(Device device) { return device == Device::kGpu ? CurrentGpu() : -1; }

Lanes::Borrowed::Borrowed(Lanes& lanes) : outer_(std::exchange(borrowed_lanes, &lanes)) {}
Lanes::Borrowed::~Borrowed() { borrowed_lanes = outer_; }

Lanes::Lanes(Device device) : gpu(GpuOf(device)) {
  if (device != Device::kGpu) return;
  started.emplace();
  for (int lane = 1; lane < kLanes; ++lane) {
    side.push_back({MakeStream(/*urgent=*/lane < kLanes - 1), Event()});
  }
}

Lanes& Lanes::Of(Device device) {
  const int gpu = GpuOf(device);
  if (borrowed_lanes != nullptr && borrowed_lanes->gpu == gpu) return *borrowed_lanes;
  thread_local std::map<int, Lanes> by_gpu;
  return by_gpu.try_emplace(gpu, device).first->second;
}

}  // namespace caffe::core

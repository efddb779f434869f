#include "caffe/util/benchmark.hpp"

#include "caffe/common.hpp"
#include "caffe/device/device.hpp"

namespace caffe {

void Timer::Start() {
  if (running_) return;
  gpu_began_ = gpu_ended_ = nullptr;
  if (!host_only_ && Caffe::mode() == Caffe::GPU) {
    gpu_began_ = std::make_shared<core::Event>(/*timed=*/true);
    gpu_ended_ = std::make_shared<core::Event>(/*timed=*/true);
    gpu_began_->Record();
  }
  began_ = std::chrono::steady_clock::now();
  running_ = has_run_ = true;
}

void Timer::Stop() {
  if (!running_) return;
  ended_ = std::chrono::steady_clock::now();
  if (gpu_ended_) gpu_ended_->Record();
  running_ = false;
}

double Timer::Elapsed() {
  Stop();
  if (gpu_ended_) return gpu_ended_->MillisecondsSince(*gpu_began_) / 1e3;
  return std::chrono::duration<double>(ended_ - began_).count();
}

}  // namespace caffe

#pragma once

#include "caffe/common.hpp"
#include "caffe/device/device.hpp"

namespace caffe::core {

inline Device DeviceOf(Caffe::Brew mode) {
  return mode == Caffe::GPU ? Device::kGpu : Device::kCpu;
}

inline Device ModeDevice() { return DeviceOf(Caffe::mode()); }

}  // namespace caffe::core

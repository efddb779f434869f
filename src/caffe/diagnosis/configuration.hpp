#pragma once

#include <string>
#include <vector>

#include "caffe/device/device.hpp"
#include "caffe/kernel_policy.hpp"
#include "caffe/precision.hpp"

namespace caffe::core {

/// One way to run a net.
struct Configuration {
  Device device = Device::kCpu;
  Precision precision = Precision::kFp32;
  Engine engine = Engine::kAuto;
  /// See Net::set_reference.
  bool reference = false;

  /// The calling thread's.
  static Configuration Current();
  void MakeCurrent() const;

  /// Changed by words: cpu, gpu, reference, a precision or an engine. `cpu` and `reference` bring
  /// fp32 with them, unless another word names a precision. Throws Error on any other word.
  Configuration With(const std::vector<std::string>& words) const;
  /// What to hold this one against: the CPU in fp32, or for that itself the reference kernels.
  Configuration Yardstick() const;
  /// Such as "GPU, bf16, engine auto".
  std::string Name() const;
};

}  // namespace caffe::core

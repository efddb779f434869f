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

  /// The configuration of the calling thread.
  static Configuration Current();
  void MakeCurrent() const;

  /// A copy changed by `words`: cpu, gpu, reference, a precision or an engine. `cpu` and
  /// `reference` imply fp32, unless another word names a precision. Throws Error on any other word.
  Configuration With(const std::vector<std::string>& words) const;
  /// The default to compare with: the CPU in fp32 or, if this is that already, the reference
  /// kernels.
  Configuration Baseline() const;
  /// Such as "GPU, bf16, engine auto".
  std::string Name() const;
};

}  // namespace caffe::core

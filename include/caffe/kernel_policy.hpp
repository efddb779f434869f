#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace caffe {

/// Who computes convolutions on a GPU.
enum class Engine {
  kAuto,   ///< The layer's `engine` field, or else the faster of the two for each shape.
  kCudnn,  ///< cuDNN.
  kCaffe,  ///< Doppio's own kernels, and cuBLASLt.
};

/// "auto", "cudnn" or "caffe".
std::string_view EngineName(Engine engine);

/// The inverse of EngineName. Throws Error on any other word.
Engine ParseEngine(std::string_view name);

/// Which kernels may be chosen.
struct KernelPolicy {
  Engine engine = Engine::kAuto;
  /// Whether runs give the same bits on the same hardware. Kernels are then chosen by rule, not by
  /// timing, and a thread that was given no seed takes a fixed one.
  bool deterministic = false;
  /// The most scratch memory that one convolution or inner product may use on a GPU, in MiB.
  int workspace_mb = 1024;

  size_t workspace_bytes() const { return static_cast<size_t>(workspace_mb) << 20; }
  bool operator==(const KernelPolicy&) const = default;

  /// The defaults, changed by CAFFE_ENGINE, CAFFE_DETERMINISTIC and CAFFE_WORKSPACE_MB. Throws
  /// Error, naming the variable, if one cannot be read.
  static KernelPolicy FromEnvironment();
  /// Those variables as NAME=VALUE, which hand this policy to a new process.
  std::vector<std::string> ToEnvironment() const;
};

}  // namespace caffe

// How back ends register kernels for ops.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "caffe/device/device.hpp"
#include "caffe/kernel_policy.hpp"
#include "caffe/ops/op.hpp"
#include "caffe/precision.hpp"

namespace caffe::core {

struct LabelFault;

/// GPU kernels index a tensor in 32 bits, with room to round up to whole tiles.
inline constexpr int64_t kMostGpuElements = (int64_t{1} << 31) - (1 << 24);

enum class Backend {
  kReference,  ///< Every op, plainly, in fp32 and fp64, on either device. The oracle.
  kCpu,        ///< Tuned, for fp32 nets on the CPU.
  kCuda,       ///< Tuned, for fp32 nets on a GPU, in any precision.
};

/// What a graph is compiled for.
struct Target {
  Device device = Device::kCpu;
  /// The type of the net's blobs: kF32 or kF64.
  DType real = DType::kF32;
  Precision precision = Precision::kFp32;
  /// If false, only reference kernels run.
  bool tuned = true;
  KernelPolicy policy;

  /// The type of the activations that convolutions and inner products read and write.
  DType compute() const {
    if (precision == Precision::kBf16) return DType::kBF16;
    return precision == Precision::kFp16 ? DType::kF16 : real;
  }
  bool operator==(const Target&) const = default;
};

/// The formats of a node's operands. Absent ones are not `present()`, or at the end may be left
/// out.
struct Signature {
  std::vector<TensorDesc> in, out;

  bool has_in(size_t index) const { return index < in.size() && in[index].present(); }
  bool has_out(size_t index) const { return index < out.size() && out[index].present(); }
};

/// One run of a kernel. Operands are aligned to 16 bytes, but for plain ones on the CPU whose
/// memory a user supplied. Outputs overlap no input unless the op says so.
struct Launch {
  Device device;
  Stream stream;
  std::span<void*const> inputs, outputs;  ///< Null where absent.
  /// Kernel::workspace_bytes of scratch memory with undefined contents.
  void* workspace;
  LabelFault* fault;

  template <typename T = void>
  const T* in(int index) const {
    return index < std::ssize(inputs) ? static_cast<const T*>(inputs[index]) : nullptr;
  }
  template <typename T = void>
  T* out(int index = 0) const {
    return index < std::ssize(outputs) ? static_cast<T*>(outputs[index]) : nullptr;
  }
};

/// An op, made ready for operands of fixed formats. On a GPU, `run` may be captured into a CUDA
/// graph: it only enqueues work on the launch's stream, and neither allocates nor waits.
struct Kernel {
  std::function<void(const Launch&)> run;
  size_t workspace_bytes = 0;
  /// Which implementation was chosen, for profiles.
  std::string note;
  /// "cuDNN" or "cuBLASLt" if the product is that library's; empty for the back end's own code.
  std::string engine;
  /// If not empty, why this is slower than the op could be.
  std::string slow;
};

/// One back end's support for one type of op.
struct Provider {
  Backend backend;
  /// On entry the signature holds the formats that the inputs have, and for each output the format
  /// of the value that it is the gradient of, or else a plain one. Rewrites them to what the
  /// kernel needs (inputs are then converted) and returns true, or declines. An op and its
  /// gradient must decide alike if they share a tensor of a private format.
  std::function<bool(const Op&, const Target&, Signature&)> choose;
  /// Gets the chosen signature, less the optional outputs that nothing reads. May take its time.
  /// It is not called for a node whose outputs are all empty.
  std::function<Kernel(const Op&, const Target&, const Signature&)> make;
  /// Optional. It is called for all of a program's nodes before `make` is for any, and builds the
  /// kernels that `make` will need and that compile in the background. Those are kept until then.
  std::function<std::vector<Kernel>(const Op&, const Target&, const Signature&)> prepare;
};

/// Providers for one op and back end are asked in the order of their registration.
void RegisterProvider(std::type_index op, Provider provider);

/// Call it from a static initialiser; the result is there to be assigned.
/// `choose` is bool(const T&, const Target&, Signature&), and
/// `make` is Kernel(const T&, const Target&, const Signature&).
template <typename T, typename Choose, typename Make>
bool Provide(Backend backend, Choose choose, Make make, decltype(Provider::prepare) prepare = {}) {
  RegisterProvider(typeid(T), {backend,
                               [choose](const Op& op, const Target& target, Signature& signature) {
                                 return choose(op.As<T>(), target, signature);
                               },
                               [make](const Op& op, const Target& target, const Signature& chosen) {
                                 return make(op.As<T>(), target, chosen);
                               },
                               std::move(prepare)});
  return true;
}

/// The first provider that accepts the op, asking the target's tuned back end before the
/// reference. `signature` becomes its choice. Throws Error if there is none.
const Provider& ChooseProvider(const Op& op, const Target& target, Signature& signature);
/// The same, but null if there is none.
const Provider* FindProvider(const Op& op, const Target& target, Signature& signature);

/// Converts a tensor within one device, outside any plan.
void ConvertTensor(Device device, const TensorDesc& from_desc, const void* from,
                   const TensorDesc& to_desc, void* to, bool accumulate = false,
                   Stream stream = kMainStream);

/// Throws DeviceError if the target's device is missing or cannot run its precision.
void RequireSupported(const Target& target);

}  // namespace caffe::core

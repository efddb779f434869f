#include "caffe/backend/kernel.hpp"

#include <deque>
#include <unordered_map>

#include "caffe/backend/cpu/features.hpp"
#include "caffe/device/memory.hpp"
#include "caffe/error.hpp"
#include "caffe/ops/movement/movement.hpp"

namespace caffe::core {

static std::unordered_map<std::type_index, std::deque<Provider>>& Providers() {
  static std::unordered_map<std::type_index, std::deque<Provider>> providers;
  return providers;
}

void RegisterProvider(std::type_index op, Provider provider) {
  Providers()[op].push_back(std::move(provider));
}

const Provider* FindProvider(const Op& op, const Target& target, Signature& signature) {
  std::vector<Backend> backends;
  if (target.tuned && target.real == DType::kF32) {
    backends.push_back(target.device == Device::kGpu ? Backend::kCuda : Backend::kCpu);
  }
  backends.push_back(Backend::kReference);

  if (const auto found = Providers().find(op.type()); found != Providers().end()) {
    for (const Backend backend : backends) {
      for (const Provider& provider : found->second) {
        if (provider.backend != backend) continue;
        Signature proposal = signature;
        if (!provider.choose(op, target, proposal)) continue;
        signature = std::move(proposal);
        return &provider;
      }
    }
  }
  return nullptr;
}

const Provider& ChooseProvider(const Op& op, const Target& target, Signature& signature) {
  if (const Provider* provider = FindProvider(op, target, signature)) return *provider;
  throw Error("no back end has a kernel for this ", op.name());
}

void ConvertTensor(Device device, const TensorDesc& from_desc, const void* from,
                   const TensorDesc& to_desc, void* to, bool accumulate, Stream stream) {
  if (to_desc.shape.count() == 0) return;
  if (from_desc == to_desc && !accumulate) {
    return CopyBytes(device, to, from, to_desc.bytes(), stream);
  }
  const Op op = Convert{accumulate};
  const Target target{device, to_desc.dtype == DType::kF64 ? DType::kF64 : DType::kF32};
  Signature signature{{from_desc}, {to_desc}};
  const Kernel kernel = ChooseProvider(op, target, signature).make(op, target, signature);
  void* const input = const_cast<void*>(from);
  kernel.run({device, stream, {&input, 1}, {&to, 1}, nullptr, nullptr});
}

void RequireSupported(const Target& target) {
  const int capability = target.device == Device::kGpu ? CurrentGpuInfo().capability : 0;
  if (target.precision == Precision::kFp32) return;
  const std::string_view name = PrecisionName(target.precision);
  const bool on_cpu = target.device == Device::kCpu;
  if (on_cpu && target.precision != Precision::kBf16) {
    throw DeviceError("precision ", name, " needs a GPU");
  }
  if (on_cpu && !CpuHasBf16()) {
    throw DeviceError("precision bf16 needs a GPU, or oneDNN and a CPU with AVX-512 BF16");
  }
  if (target.real != DType::kF32 || !target.tuned) {
    throw DeviceError("precision ", name, " needs a float net and the tuned kernels");
  }
  if (!on_cpu && target.precision != Precision::kFp16 && capability < 80) {
    throw DeviceError("precision ", name, " needs compute capability 8.0, which the ",
                      CurrentGpuInfo().name, " lacks; use fp16 or fp32");
  }
}

}  // namespace caffe::core

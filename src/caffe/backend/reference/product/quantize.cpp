#include "caffe/ops/quantize.hpp"

#include "caffe/backend/reference/loops.hpp"
#include "caffe/error.hpp"

namespace caffe::core::reference {
namespace {

template <typename T>
void RoundRows(const QuantizeWeights& op, const Shape& shape, const Launch& launch) {
  const int64_t length = shape.count(1);
#pragma omp parallel for if (shape.count() >= kParallelWork)
  for (int64_t index = 0; index < shape[0]; ++index) {
    const std::span<const T> row(launch.in<T>(0) + index * length, length);
    const T scale = op.ScaleOf(index, row);
    T* rounded = launch.out<T>() + index * length;
    for (const T weight : row) *rounded++ = op.Encode(weight, scale) * scale;
  }
}

const bool kQuantizeWeightsProvided = Provide<QuantizeWeights>(
    Backend::kReference,
    [](const QuantizeWeights&, const Target& target, Signature& signature) {
      if (target.device == Device::kGpu) {
        throw DeviceError("its weights are int8, and only the CPU has kernels for those; run this ",
                          "model on the CPU, or the one that it was made from in bf16 or fp16");
      }
      MakePlain(target, signature);
      return true;
    },
    [](const QuantizeWeights& op, const Target& target, const Signature& signature) {
      const auto body = target.real == DType::kF64 ? RoundRows<double> : RoundRows<float>;
      const Shape shape = signature.in[0].shape;
      return Kernel{[=](const Launch& launch) { body(op, shape, launch); }, 0, "reference"};
    });

}  // namespace
}  // namespace caffe::core::reference

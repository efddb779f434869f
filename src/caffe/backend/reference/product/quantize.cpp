#include "caffe/ops/quantize.hpp"

#include "caffe/backend/reference/loops.hpp"
#include "caffe/device/memory.hpp"

namespace caffe::core::reference {
namespace {

/// `given` holds `count` scales. The workspace gets one for each row.
template <typename T>
void RoundRows(const Shape& shape, int last_code, const float* given, int64_t count,
               const Launch& launch) {
  const int64_t length = shape.count(1);
  const T* weights = launch.in<T>(0);
  T *scales = static_cast<T*>(launch.workspace), *rounded = launch.out<T>();
  ForEach(launch, shape[0], [=] CAFFE_HOST_DEVICE(int64_t row) {
    scales[row] = count > 0
                      ? given[row % count]
                      : QuantizeWeights::FittingScale(weights + row * length, length, last_code);
  });
  ForEach(launch, shape.count(), [=] CAFFE_HOST_DEVICE(int64_t i) {
    const T scale = scales[i / length];
    rounded[i] = QuantizeWeights::Encode(weights[i], scale, last_code) * scale;
  });
}

Kernel MakeRounding(const QuantizeWeights& op, const Target& target, const Signature& signature) {
  const auto body = target.real == DType::kF64 ? RoundRows<double> : RoundRows<float>;
  const Shape shape = signature.in[0].shape;
  const Buffer given(target.device, op.scales.size() * sizeof(float));
  CopyBytes(target.device, given.data(), op.scales.data(), given.size());
  const auto run = [=](const Launch& launch) {
    body(shape, op.last_code(), given.data<float>(), std::ssize(op.scales), launch);
  };
  return {run, shape[0] * SizeOf(target.real), "reference"};
}

const bool kQuantizeWeightsProvided = Provide<QuantizeWeights>(
    Backend::kReference,
    [](const QuantizeWeights&, const Target& target, Signature& signature) {
      MakePlain(target, signature);
      return true;
    },
    MakeRounding);

}  // namespace
}  // namespace caffe::core::reference

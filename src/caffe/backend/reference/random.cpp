#include "caffe/ops/random.hpp"

#include "caffe/backend/reference/channels.hpp"
#include "caffe/backend/reference/loops.hpp"

namespace caffe::core::reference {
namespace {

template <typename T>
void RunFill(const Fill& op, const Signature& operands, const Launch& launch) {
  const Indexer at = operands.out[0].indexer();
  const int64_t count = operands.out[0].shape.count();
  const auto* key = op.kind == Fill::Kind::kConstant ? nullptr : launch.in<uint64_t>(0);
  T* y = launch.out<T>();
  ForEach(launch, CeilDiv(count, Fill::kGroup), [=] CAFFE_HOST_DEVICE(int64_t group) {
    float values[Fill::kGroup];
    op.Draw(key != nullptr ? *key : 0, group, values);
    for (int k = 0; k < Fill::kGroup; ++k) {
      const int64_t i = group * Fill::kGroup + k;
      if (i >= count) break;
      const int64_t row = i / at.channels;
      y[at(row / at.pixels, i % at.channels, row % at.pixels)] = values[k];
    }
  });

  const int64_t padding = at.blocks * at.block - at.channels;
  ForEach(launch, at.batch * at.pixels * padding, [=] CAFFE_HOST_DEVICE(int64_t i) {
    const int64_t row = i / padding;
    y[at(row / at.pixels, at.channels + i % padding, row % at.pixels)] = 0;
  });
}

bool ChooseFill(const Fill& /*op*/, const Target& target, Signature& operands) {
  TensorDesc& y = operands.out[0];
  y = y.Blocked(y.layout.opaque != 0 ? 1 : y.layout.block, target.real);
  return true;
}

Kernel MakeFill(const Fill& op, const Target& target, const Signature& operands) {
  const Body<Fill> body = target.real == DType::kF64 ? RunFill<double> : RunFill<float>;
  return {[=](const Launch& launch) { body(op, operands, launch); }, 0, "reference"};
}

template <typename T>
void RunDropout(const Dropout& op, const Signature& operands, const Launch& launch) {
  const Channels s = Channels::Of(operands.out[0].shape);
  const T* x = launch.in<T>(Dropout::kX);
  const auto* key = launch.in<uint64_t>(Dropout::kKey);
  T* y = launch.out<T>();
  const T gain = 1 / (1 - T(op.ratio));
  ForEach(launch, s.count(), [=] CAFFE_HOST_DEVICE(int64_t i) {
    const int64_t number = s.ChannelsLast(i);
    const unsigned kept = op.Kept(*key, number / Dropout::kGroup) >> (number % Dropout::kGroup);
    y[i] = (kept & 1) != 0 ? x[i] * gain : T(0);
  });
}

const bool kRandom[] = {
    Provide<Fill>(Backend::kReference, ChooseFill, MakeFill),
    Register<Dropout>(RunDropout<float>, RunDropout<double>),
};

}  // namespace
}  // namespace caffe::core::reference

// ShuffleChannels, channels last. A thread writes 16 bytes of an output, across the ends of its
// pixels if need be, and gathers them through the L1 cache.
#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/packs.cuh"
#include "caffe/ops/movement/shuffle.hpp"

namespace caffe::core::cuda {
namespace {

constexpr int kMostParts = ShuffleChannels::kMostParts;

struct ShufflePlan {
  Divisor groups;
  int group_size, pixels;
  const void* inputs[kMostParts];
  int input_sizes[kMostParts];
  void* outputs[kMostParts];
  Divisor output_sizes[kMostParts];
  int output_starts[kMostParts];
};

template <typename Element, int kInputs>
__global__ void ShuffleKernel(DependentLaunch dependency,
                              const __grid_constant__ ShufflePlan plan) {
  dependency.Wait();
  constexpr int V = 16 / sizeof(Element);
  auto* y = static_cast<Element*>(plan.outputs[blockIdx.y]);
  const Divisor size = plan.output_sizes[blockIdx.y];
  const unsigned at = ThreadIndex() * V, count = plan.pixels * size.value();
  if (y == nullptr || at >= count) return;
  int pixel = static_cast<int>(at);
  int channel = size.DivMod(pixel);
  Pack<Element, V> pack;
#pragma unroll
  for (int i = 0; i < V; ++i) {
    int place = plan.output_starts[blockIdx.y] + channel;
    const int group = plan.groups.DivMod(place);
    place += group * plan.group_size;
    const void* x = plan.inputs[0];
    int pitch = plan.input_sizes[0];
#pragma unroll
    for (int k = 1; k < kInputs; ++k) {
      if (place < pitch) break;
      place -= pitch;
      x = plan.inputs[k];
      pitch = plan.input_sizes[k];
    }
    pack.at[i] = x != nullptr && pixel < plan.pixels
                     ? static_cast<const Element*>(x)[pixel * pitch + place]
                     : 0;
    if (++channel == size.value()) channel = 0, ++pixel;
  }
  if (at + V <= count) {
    *reinterpret_cast<Pack<Element, V>*>(y + at) = pack;
    return;
  }
#pragma unroll
  for (int i = 0; i < V; ++i) {
    if (at + i < count) y[at + i] = pack.at[i];
  }
}

bool ChooseShuffle(const ShuffleChannels& /*op*/, const Target& /*target*/, Signature& signature) {
  const DType dtype = CommonFormat(signature.in).dtype;
  for (auto* operands : {&signature.in, &signature.out}) {
    for (TensorDesc& desc : *operands) desc = desc.ChannelsLast(dtype);
  }
  return true;
}

Kernel MakeShuffle(const ShuffleChannels& op, const Target& /*target*/,
                   const Signature& signature) {
  const TensorDesc any = CommonFormat(signature.in);
  ShufflePlan plan{Divisor(op.groups), static_cast<int>(op.channels() / op.groups),
                   static_cast<int>(any.shape.batch() * any.shape.pixels())};
  std::ranges::copy(op.input_sizes, plan.input_sizes);
  std::exclusive_scan(op.output_sizes.begin(), op.output_sizes.end(), plan.output_starts, 0);
  std::ranges::transform(op.output_sizes, plan.output_sizes,
                         [](int64_t size) { return Divisor(size); });
  const int64_t bytes = std::ranges::max(op.output_sizes) * plan.pixels * SizeOf(any.dtype);
  const Grid grid{dim3(CeilDiv(bytes, 16 * kThreads), op.output_sizes.size()), kThreads};
  const auto kernel = !IsHalf(any.dtype)           ? ShuffleKernel<uint32_t, kMostParts>
                      : op.input_sizes.size() <= 2 ? ShuffleKernel<uint16_t, 2>
                                                   : ShuffleKernel<uint16_t, kMostParts>;
  return {[=](const Launch& launch) {
    ShufflePlan bound = plan;
    std::ranges::copy(launch.inputs, bound.inputs);
    std::ranges::copy(launch.outputs, bound.outputs);
    LaunchGrid(kernel, grid, launch.stream, bound);
  }};
}

const bool kShuffleProvided = Provide<ShuffleChannels>(Backend::kCuda, ChooseShuffle, MakeShuffle);

}  // namespace
}  // namespace caffe::core::cuda

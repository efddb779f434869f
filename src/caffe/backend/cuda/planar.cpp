#include "caffe/backend/cuda/planar.hpp"

#include <algorithm>
#include <array>

namespace caffe::core::cuda {

ConvolutionProblem PlanarPart(const ConvolutionProblem& p) {
  constexpr size_t kCopyBytes = size_t{256} << 20;
  const int64_t batch = p.x.shape[0];
  const auto fewest = std::min<int64_t>(CeilDiv(p.x.bytes() + p.y.bytes(), kCopyBytes), batch);
  int64_t parts = fewest;
  while (batch % parts != 0) ++parts;
  if (parts > 4 * fewest) parts = 1;  // Tiny parts would leave the GPU idle.

  ConvolutionProblem part = p.With({});
  for (TensorDesc* desc : {&part.x, &part.weights, &part.y}) *desc = desc->Plain(desc->dtype);
  part.x.shape[0] = part.y.shape[0] = batch / parts;
  return part;
}

Kernel AroundPlanar(const ConvolutionProblem& problem, const Kernel& inner) {
  struct Operand {
    TensorDesc plain;
    bool batched;
    size_t offset = 0;  // Of its copy.
  };
  const ConvolutionProblem part = PlanarPart(problem);
  // Two inputs, then the output.
  std::array<Operand, 3> operands = {{{part.x, true}, {part.weights, false}, {part.y, true}}};
  if (problem.direction == Direction::kDataGrad) std::swap(operands[0], operands[2]);
  if (problem.direction == Direction::kWeightGrad) std::swap(operands[1], operands[2]);
  size_t copies_bytes = 0;
  for (Operand& operand : operands) {
    operand.offset = copies_bytes;
    copies_bytes += RoundUp(static_cast<int64_t>(operand.plain.bytes()), 256);
  }

  const auto run = [=, parts = problem.x.shape[0] / part.x.shape[0]](const Launch& launch) {
    auto* workspace = static_cast<std::byte*>(launch.workspace);
    std::array<void*, 3> copies{};
    for (size_t k = 0; k < copies.size(); ++k) copies[k] = workspace + operands[k].offset;
    const Launch on_copies{launch.device,
                           launch.stream,
                           std::span(copies).first(2),
                           std::span(copies).last(1),
                           workspace + copies_bytes,
                           nullptr};
    for (int64_t i = 0; i < parts; ++i) {
      const auto share = [&](void* whole, const Operand& operand) {
        return static_cast<std::byte*>(whole) + (operand.batched ? i * operand.plain.bytes() : 0);
      };
      for (size_t k = 0; k < 2; ++k) {
        if (i > 0 && !operands[k].batched) continue;
        const TensorDesc& plain = operands[k].plain;
        ConvertTensor(Device::kGpu, plain.ChannelsLast(plain.dtype),
                      share(launch.inputs[k], operands[k]), plain, copies[k], /*accumulate=*/false,
                      launch.stream);
      }
      inner.run(on_copies);
      const Operand& result = operands[2];
      ConvertTensor(Device::kGpu, result.plain, copies[2],
                    result.plain.ChannelsLast(result.plain.dtype), share(launch.out(), result),
                    /*accumulate=*/i > 0 && !result.batched, launch.stream);
    }
  };
  return {run, copies_bytes + inner.workspace_bytes, inner.note};
}

}  // namespace caffe::core::cuda

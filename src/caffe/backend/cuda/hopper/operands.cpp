#include "caffe/backend/cuda/hopper/operands.hpp"

#include "caffe/backend/cuda/hopper/tensor_map.hpp"

namespace caffe::core::cuda::hopper {
namespace {

std::optional<WindowAxis> WindowAxisOf(const ConvolutionProblem& p, int axis) {
  const ConvGeometry& g = p.geometry;
  const bool backward = p.direction == Direction::kDataGrad;
  constexpr int64_t kMostReach = 127;
  constexpr int64_t kMostStride = 8;
  if (g.extent(axis) > kMostReach || g.pad[axis] > kMostReach ||
      g.stride[axis] > (backward ? 1 : kMostStride)) {
    return std::nullopt;
  }
  const auto narrow = [](int64_t value) { return static_cast<int>(value); };
  WindowAxis window_axis{narrow(p.x.shape[2 + axis]),
                         narrow(p.y.shape[2 + axis]),
                         narrow(g.kernel[axis]),
                         narrow(g.stride[axis]),
                         narrow(g.dilation[axis]),
                         narrow(-g.pad[axis]),
                         narrow(g.pad[axis] - g.extent(axis) + 1)};
  if (backward) {
    std::swap(window_axis.size, window_axis.places);
    std::swap(window_axis.lower, window_axis.upper);
  }
  return window_axis;
}

}  // namespace

std::optional<Operands> Operands::Of(const ConvolutionProblem& p) {
  if (p.geometry.rank() != 2) return std::nullopt;
  const std::optional<WindowAxis> down = WindowAxisOf(p, 0);
  const std::optional<WindowAxis> across = WindowAxisOf(p, 1);
  const bool backward = p.direction == Direction::kDataGrad;
  const auto groups = static_cast<int>(p.geometry.groups);
  const auto channels = static_cast<int>((backward ? p.y : p.x).shape[1]);
  const auto pitch = static_cast<int>((backward ? p.y : p.x).pitch());
  const auto inputs = static_cast<int>(p.weights.shape[1]);
  const auto outputs = static_cast<int>(p.weights.shape[0] / groups);
  if (!down || !across || inputs % 8 != 0 || outputs % 8 != 0) return std::nullopt;

  Operands operands{p.x.dtype,
                    static_cast<int>(p.x.shape[0]),
                    groups,
                    *across,
                    *down,
                    channels,
                    pitch,
                    pitch * across->size,
                    static_cast<int>(p.finished().shape[1]),
                    inputs,
                    outputs,
                    across->taps * down->taps,
                    p.x.dtype == DType::kF32 ? kBox / 2 : kBox};
  if (!backward && groups == 1 && channels < kBox && pitch == channels && across->lower == 0 &&
      across->dilation == 1) {
    operands.inputs = operands.channels = channels * across->taps;
    operands.weight_taps = down->taps;
    operands.across = {across->size + across->upper, across->places, 1, across->stride, 1, 0, 0};
  }
  return operands;
}

CUtensorMap Operands::Image(const void* memory, int pixels) const {
  if (flat()) return TiledMap(dtype, memory, {{channels, run}, {places(), pixels}}, pixel_pitch);
  return WindowMap(dtype, memory, {channels, run}, across, down, batch, {pixel_pitch, row_pitch},
                   pixels);
}

CUtensorMap Operands::Weights(const void* memory, int rows) const {
  return TiledMap(dtype, memory, {{inputs, run}, {weight_taps}, {outputs, rows}, {groups}}, inputs);
}

CUtensorMap Operands::Result(const void* memory, int rows, int pitch) const {
  return TiledMap(dtype, memory, {{results, run}, {places(), rows}}, pitch != 0 ? pitch : results);
}

}  // namespace caffe::core::cuda::hopper

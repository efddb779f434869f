#include "caffe/backend/cuda/hopper/operands.hpp"

#include <cudaTypedefs.h>

#include <array>

#include "caffe/device/cuda_check.hpp"
#include "caffe/error.hpp"

namespace caffe::core::cuda::hopper {
namespace {

constexpr int kElementBytes = 2;

/// The library is not linked to the driver, so that it loads where there is none.
template <typename Function>
Function DriverFunction(const char* name) {
  void* function = nullptr;
  Check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, nullptr));
  if (function == nullptr) throw DeviceError("the GPU's driver lacks ", name);
  return reinterpret_cast<Function>(function);
}

/// Takes a map that the driver has just encoded, for a tensor of so many bytes.
void Accept(CUresult status, CUtensorMap& map, uint64_t bytes) {
  if (status != CUDA_SUCCESS)
    throw DeviceError("CUDA refused a tensor map, with error ", static_cast<int>(status));
  // Drivers up to 13.1 set a flag that NVIDIA's CUTLASS clears for tensors below 128 KiB.
  static const bool misflagged = [] {
    int version = 0;
    Check(cudaDriverGetVersion(&version));
    return version <= 13010;
  }();
  if (misflagged && bytes < (uint64_t{128} << 10)) map.opaque[1] &= ~(uint64_t{1} << 21);
}

CUtensorMapDataType MapType(DType dtype) {
  return dtype == DType::kBF16 ? CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 : CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
}

/// A tensor, innermost axis first, that is dense but for the `pitch` of its rows.
template <size_t kRank>
CUtensorMap Tiled(DType dtype, const void* memory, std::array<int, kRank> sizes, int pitch,
                  std::array<int, kRank> box) {
  static const auto encode =
      DriverFunction<PFN_cuTensorMapEncodeTiled_v12000>("cuTensorMapEncodeTiled");
  std::array<cuuint64_t, kRank> extents{}, pitches{};
  std::array<cuuint32_t, kRank> box_extents{}, steps{};
  for (size_t axis = 0; axis < kRank; ++axis) {
    extents[axis] = sizes[axis];
    pitches[axis] =
        axis == 0 ? cuuint64_t{kElementBytes} * pitch : extents[axis] * pitches[axis - 1];
    box_extents[axis] = box[axis];
    steps[axis] = 1;
  }
  CUtensorMap map{};
  const CUresult status = encode(
      &map, MapType(dtype), kRank, const_cast<void*>(memory), extents.data(), pitches.data(),
      box_extents.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  Accept(status, map, pitches.back());
  return map;
}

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
  if (p.geometry.rank() != 2 || !IsHalf(p.x.dtype)) return std::nullopt;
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
                    static_cast<int>(p.finished().pitch()),
                    inputs,
                    outputs};
  if (!backward && groups == 1 && channels < kBox && across->lower == 0 && across->dilation == 1) {
    operands.inputs = operands.channels = channels * across->taps;
    operands.across = {across->size + across->upper, across->places, 1, across->stride, 1, 0, 0};
  }
  return operands;
}

CUtensorMap Operands::Image(const void* memory, int pixels) const {
  static const auto encode =
      DriverFunction<PFN_cuTensorMapEncodeIm2col_v12000>("cuTensorMapEncodeIm2col");
  if (flat()) return Tiled<2>(dtype, memory, {channels, places()}, pixel_pitch, {kBox, pixels});
  const auto wide = [](int value) { return static_cast<cuuint64_t>(value); };
  const std::array extents = {wide(channels), wide(across.size), wide(down.size), wide(batch)};
  const std::array pitches = {wide(pixel_pitch) * kElementBytes, wide(row_pitch) * kElementBytes,
                              wide(row_pitch) * down.size * kElementBytes};
  const std::array lower = {across.lower, down.lower};
  const std::array upper = {across.upper, down.upper};
  const std::array steps = {1U, static_cast<unsigned>(across.stride),
                            static_cast<unsigned>(down.stride), 1U};
  CUtensorMap map{};
  const CUresult status =
      encode(&map, MapType(dtype), extents.size(), const_cast<void*>(memory), extents.data(),
             pitches.data(), lower.data(), upper.data(), kBox, pixels, steps.data(),
             CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  Accept(status, map, pitches.back() * batch);
  return map;
}

CUtensorMap Operands::Weights(const void* memory) const {
  return Tiled<4>(dtype, memory, {inputs, taps(), outputs, groups}, inputs, {kBox, 1, kBox, 1});
}

CUtensorMap Operands::Result(const void* memory, int rows) const {
  return Tiled<2>(dtype, memory, {results, places()}, result_pitch, {kBox, rows});
}

}  // namespace caffe::core::cuda::hopper

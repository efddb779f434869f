#include "caffe/backend/cuda/hopper/tensor_map.hpp"

#include <cudaTypedefs.h>

#include "caffe/device/cuda_check.hpp"
#include "caffe/error.hpp"

namespace caffe::core::cuda::hopper {
namespace {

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
  if (dtype == DType::kF32) return CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
  if (dtype == DType::kU8) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  return dtype == DType::kBF16 ? CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 : CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
}

CUtensorMapSwizzle SwizzleOf(DType dtype, int run) {
  const size_t bytes = run * SizeOf(dtype);
  return bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
         : bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                       : CU_TENSOR_MAP_SWIZZLE_32B;
}

}  // namespace

CUtensorMap TiledMap(DType dtype, const void* memory, const std::vector<MapAxis>& axes,
                     int64_t pitch) {
  static const auto encode =
      DriverFunction<PFN_cuTensorMapEncodeTiled_v12000>("cuTensorMapEncodeTiled");
  std::vector<cuuint64_t> sizes, pitches;
  std::vector<cuuint32_t> box, steps;
  for (const MapAxis& axis : axes) {
    sizes.push_back(axis.size);
    pitches.push_back(pitches.empty() ? SizeOf(dtype) * pitch : axis.size * pitches.back());
    box.push_back((axis.box - 1) * axis.step + 1);
    steps.push_back(axis.step);
  }
  CUtensorMap map{};
  const CUresult status = encode(
      &map, MapType(dtype), axes.size(), const_cast<void*>(memory), sizes.data(), pitches.data(),
      box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, SwizzleOf(dtype, axes[0].box),
      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  Accept(status, map, pitches.back());
  return map;
}

CUtensorMap WindowMap(DType dtype, const void* memory, MapAxis channels, const WindowAxis& across,
                      const WindowAxis& down, int batch, std::array<int, 2> pitches, int pixels) {
  static const auto encode =
      DriverFunction<PFN_cuTensorMapEncodeIm2col_v12000>("cuTensorMapEncodeIm2col");
  const auto wide = [](int64_t value) { return static_cast<cuuint64_t>(value); };
  const std::array extents = {wide(channels.size), wide(across.size), wide(down.size), wide(batch)};
  const std::array bytes = {wide(pitches[0]) * SizeOf(dtype), wide(pitches[1]) * SizeOf(dtype),
                            wide(pitches[1]) * down.size * SizeOf(dtype)};
  const std::array lower = {across.lower, down.lower};
  const std::array upper = {across.upper, down.upper};
  const std::array steps = {1U, static_cast<unsigned>(across.stride),
                            static_cast<unsigned>(down.stride), 1U};
  CUtensorMap map{};
  const CUresult status =
      encode(&map, MapType(dtype), extents.size(), const_cast<void*>(memory), extents.data(),
             bytes.data(), lower.data(), upper.data(), channels.box, pixels, steps.data(),
             CU_TENSOR_MAP_INTERLEAVE_NONE, SwizzleOf(dtype, channels.box),
             CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  Accept(status, map, bytes.back() * batch);
  return map;
}

}  // namespace caffe::core::cuda::hopper

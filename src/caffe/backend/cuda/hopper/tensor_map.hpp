// Descriptions of tensors for the TMA. What lies beyond a tensor's edges arrives
// as zeros.
#pragma once

#include <cuda.h>

#include <algorithm>
#include <array>
#include <vector>

#include "caffe/backend/cuda/hopper/window_axis.hpp"
#include "caffe/base/tensor_desc.hpp"

namespace caffe::core::cuda::hopper {

/// The longest side of a box, and the shared memory that a block can have for boxes.
inline constexpr int kMostBox = 256, kMostSharedBytes = 227 << 10;

/// The cycles in which a warp group gathers 64 x 16 elements from a patch, for a strip of `width`.
/// Where eight pixels straddle two rows of the patch, they share banks of shared memory.
inline double GatherCycles(int width, int patch_width) {
  const bool straddles = width % 8 != 0 && (patch_width - width) % 8 != 0;
  return 16 * (straddles ? 1 + 7.0 / std::max(width, 7) : 1);
}

struct MapAxis {
  int64_t size;
  /// A box has `box` elements along this axis, which are `step` apart in the tensor.
  int box = 1, step = 1;
};

/// A tensor, innermost axis first, that is dense but for the `pitch` of its rows. A box's rows are
/// 32, 64 or 128 bytes long, and swizzled in shared memory by that length.
CUtensorMap TiledMap(DType dtype, const void* memory, const std::vector<MapAxis>& axes,
                     int64_t pitch);

/// Images, in boxes of some channels and `pixels` places of a window. `pitches` are
/// those of a pixel and of a row.
CUtensorMap WindowMap(DType dtype, const void* memory, MapAxis channels, const WindowAxis& across,
                      const WindowAxis& down, int batch, std::array<int, 2> pitches, int pixels);

}  // namespace caffe::core::cuda::hopper

// Loops for kernels that want all channels of a pixel side by side, whatever the layout. They
// compute in a small channels-last buffer, with a row for each pixel of a tile.
#pragma once

#include <algorithm>
#include <vector>

#include "caffe/backend/cpu/loops/parallel.hpp"
#include "caffe/base/tensor_desc.hpp"

namespace caffe::core::cpu {

/// Adjacent pixels of one image, with all their channels.
struct PixelTile {
  Indexer at;
  int64_t image, first_pixel, pixels;

  /// The number of its first element in channels-last order.
  int64_t first() const { return (image * at.pixels + first_pixel) * at.channels; }
  int64_t count() const { return pixels * at.channels; }

  /// Calls `visit(offset, cell)` for each element but padding, with its place in the tensor and in
  /// a buffer whose rows are `pitch` apart. The calls must be independent of each other.
  template <typename Visit>
  void ForEach(int64_t pitch, const Visit visit) const {
    const int64_t block = at.block;
    const int64_t start = (image * at.blocks * at.pixels + first_pixel) * block;
    if (at.blocks == 1 && pitch == block && pitch == at.channels)
      return Run(start, 0, count(), visit);
    for (int64_t c = 0; c < at.channels; c += block) {
      const int64_t offset = start + c * at.pixels;
      const int64_t lanes = std::min(block, at.channels - c);
      if (block == 1) {
        for (int64_t p = 0; p < pixels; ++p) visit(offset + p, p * pitch + c);
      } else if (lanes == 8) {  // Worth a loop of a known length.
        for (int64_t p = 0; p < pixels; ++p) Run(offset + p * block, p * pitch + c, 8, visit);
      } else {
        for (int64_t p = 0; p < pixels; ++p) Run(offset + p * block, p * pitch + c, lanes, visit);
      }
    }
  }

 private:
  template <typename Visit>
  static void Run(int64_t offset, int64_t cell, int64_t length, const Visit& visit) {
#pragma omp simd
    for (int64_t i = 0; i < length; ++i) visit(offset + i, cell + i);
  }
};

/// Cuts a tensor that is not empty into tiles of a few thousand elements.
class PixelTiles {
 public:
  explicit PixelTiles(const TensorDesc& desc) : at_(desc.indexer()) {
    constexpr int64_t kTileElements = 2048;
    if (desc.channels_last()) at_ = {1, at_.channels, at_.batch * at_.pixels, at_.channels, 1};
    // A tile should use whole cache lines of each block.
    const int64_t fewest = CeilDiv(16, at_.block);
    pixels_ = std::min(std::max(kTileElements / at_.channels, fewest), at_.pixels);
  }

  int64_t channels() const { return at_.channels; }
  /// The number of pixels in a full tile.
  int64_t pixels() const { return pixels_; }

  /// Calls `body(tile, scratch)` for each tile, in parallel. `scratch` is a thread's own
  /// `scratch_size` values of T, which are zeros before its first tile.
  template <typename T, typename Body>
  void ForEach(int64_t scratch_size, const Body& body) const {
    const int64_t pieces = CeilDiv(at_.pixels, pixels_);
    ParallelFor(
        at_.batch * pieces, at_.batch * at_.pixels * at_.channels, [&](int64_t begin, int64_t end) {
          std::vector<T> scratch(scratch_size);
          for (int64_t index = begin; index < end; ++index) {
            const int64_t first = index % pieces * pixels_;
            body(PixelTile{at_, index / pieces, first, std::min(pixels_, at_.pixels - first)},
                 scratch.data());
          }
        });
  }

 private:
  Indexer at_;
  int64_t pixels_;
};

}  // namespace caffe::core::cpu

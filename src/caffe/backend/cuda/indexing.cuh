#pragma once

#include "caffe/backend/cuda/packs.cuh"

namespace caffe::core::cuda {

/// Indexer in 32 bits, and its inverse.
struct FastIndexer {
  explicit FastIndexer(const TensorDesc& desc)
      : channels(static_cast<int>(desc.shape.channels())),
        pixels(desc.shape.pixels()),
        block(desc.layout.block),
        blocks(CeilDiv(desc.shape.channels(), desc.layout.block)) {}

  __device__ int Offset(int n, int c, int pixel) const {
    const int within = block.DivMod(c);
    return ((n * blocks.value() + c) * pixels.value() + pixel) * block.value() + within;
  }

  /// Where the element at `offset` belongs. Returns false if it is padding.
  __device__ bool Locate(int offset, int& n, int& c, int& pixel) const {
    const int within = block.DivMod(offset);
    pixel = pixels.DivMod(offset);
    c = blocks.DivMod(offset) * block.value() + within;
    n = offset;
    return c < channels;
  }

  int channels;
  Divisor pixels, block, blocks;
};

}  // namespace caffe::core::cuda

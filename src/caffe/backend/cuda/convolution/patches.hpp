// A first layer's three channels are too few for tensor cores. Folding a patch of neighbouring
// pixels into the channels turns it into a stride-1 convolution that is wide enough.
#pragma once

#include <array>

#include "caffe/backend/kernel.hpp"
#include "caffe/ops/product/convolution.hpp"

namespace caffe::core::cuda {

/// For a 2-D convolution without groups or dilation, on channels-last tensors.
class PatchFold {
 public:
  /// Along each axis the patch is the stride (space to depth) or the whole kernel (as in im2col).
  PatchFold(const ConvGeometry& geometry, const TensorDesc& x, const TensorDesc& y,
            std::array<int64_t, 2> patch);

  /// The convolution that remains.
  const ConvGeometry& geometry() const { return folded_; }
  const TensorDesc& image() const { return image_; }
  const TensorDesc& weights() const { return weights_; }

  void FoldImage(const void* x, void* folded, Stream stream) const;
  void FoldWeights(const void* weights, void* folded, Stream stream) const;
  void UnfoldWeights(const void* folded, void* weights, Stream stream) const;

 private:
  ConvGeometry original_, folded_;
  Shape x_;
  std::array<int64_t, 2> patch_;
  TensorDesc image_, weights_;
};

}  // namespace caffe::core::cuda

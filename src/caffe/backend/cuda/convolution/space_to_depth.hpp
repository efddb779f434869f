// A first layer's three channels are too few for tensor cores. Space-to-depth moves each patch of
// neighbouring pixels into the channels, which gives a convolution that is wide enough.
#pragma once

#include <array>

#include "caffe/backend/kernel.hpp"
#include "caffe/ops/product/convolution.hpp"

namespace caffe::core::cuda {

/// For a 2-D convolution without groups or dilation, on channels-last tensors.
class SpaceToDepth {
 public:
  /// Along each axis the patch is 1, the stride (space to depth) or the kernel (as in im2col).
  SpaceToDepth(const ConvGeometry& geometry, const TensorDesc& x, const TensorDesc& y,
               std::array<int64_t, 2> patch);

  /// The geometry of the convolution on the rearranged tensors.
  const ConvGeometry& geometry() const { return rearranged_; }
  const TensorDesc& image() const { return image_; }
  const TensorDesc& weights() const { return weights_; }

  void RearrangeImage(const void* x, void* rearranged, Stream stream) const;
  void RearrangeWeights(const void* weights, void* rearranged, Stream stream) const;
  void RestoreWeights(const void* rearranged, void* weights, Stream stream) const;

 private:
  ConvGeometry original_, rearranged_;
  Shape x_;
  std::array<int64_t, 2> patch_;
  TensorDesc image_, weights_;
};

}  // namespace caffe::core::cuda

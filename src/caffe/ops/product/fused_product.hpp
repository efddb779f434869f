#pragma once

#include "caffe/ops/expression/region.hpp"
#include "caffe/ops/product/convolution.hpp"

namespace caffe::core {

/// A convolution, or its data gradient, whose result goes straight into a region, its epilogue.
/// The inputs are the product's two, then the region's, of which the one for the result is absent.
/// The outputs are the region's.
///
/// Beside the result, the region reads only as many whole tensors as MostTensors allows, and values
/// for each channel or for all. Output 0 is a whole tensor. The others are too, or are one of
/// kMostSums sums for each channel.
struct FusedProduct {
  static constexpr std::string_view kName = "FusedProduct";
  enum In { kImage, kWeights, kRegionInputs };
  static constexpr int kMostSums = 2;
  static constexpr int MostTensors(bool transposed) { return transposed ? 2 : 1; }

  ConvGeometry geometry;
  /// Whether the product is a ConvolutionDataGrad.
  bool transposed;
  Region region;
  /// Which of the region's inputs is the product's result.
  int result;

  Op product() const {
    return transposed ? Op(ConvolutionDataGrad{geometry}) : Op(Convolution{geometry});
  }
};

}  // namespace caffe::core

#pragma once

#include "caffe/ops/expression/region.hpp"
#include "caffe/ops/product/convolution.hpp"

namespace caffe::core {

/// A convolution, or its data gradient, whose result goes straight into a region, its epilogue.
/// The inputs are the product's two, then the region's, of which the one for the result is absent.
/// The outputs are the region's.
///
/// Beside the result, the region reads only as many whole tensors as MostTensors allows, and values
/// without pixels. Output 0 is a whole tensor. The others are too, or are one of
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

/// A region whose result only a 1x1 convolution reads, as that convolution's prologue. The region
/// reads one whole tensor, which takes the place of the product's image among the inputs. Then come
/// the product's other inputs, and the region's, of which that tensor is absent.
struct FusedPrologue {
  static constexpr std::string_view kName = "FusedPrologue";

  Region region;
  /// Which of the region's inputs is the whole tensor.
  int tensor;
  /// A Convolution, a FusedProduct or an Int8Convolution. The outputs are its own.
  Op product;
};

/// A 1x1 data gradient whose addend is a 1x1 convolution: one product over the channels of both
/// images. Its operands are the data gradient's, with the addend absent, and then the
/// convolution's.
struct JoinedProducts {
  static constexpr std::string_view kName = "JoinedProducts";
  enum In { kX = ConvolutionDataGrad::kPartner + 1, kWeights, kBias };

  ConvolutionDataGrad product;
};

/// A 2-D data gradient whose addend is zero but for every so many rows and columns, as that of a
/// strided shortcut is. Its operands are the data gradient's, with the addend absent, and then
/// the pixels of the addend that count.
struct StridedAddend {
  static constexpr std::string_view kName = "StridedAddend";
  enum In { kPixels = ConvolutionDataGrad::kPartner + 1 };

  ConvolutionDataGrad product;
  int row_stride, column_stride;
};

}  // namespace caffe::core

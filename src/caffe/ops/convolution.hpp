// Convolution and the inner product, each in its three directions.
#pragma once

#include "caffe/ops/op.hpp"

namespace caffe::core {

/// Images are batch x channels x space..., and weights are outputs x channels/groups x kernel....
/// Each vector has one entry for each spatial axis.
struct ConvGeometry {
  static constexpr int kMaxRank = 8;
  std::vector<int64_t> kernel, stride, pad, dilation;
  int64_t groups = 1;

  int rank() const { return static_cast<int>(kernel.size()); }
  /// How far the dilated kernel reaches along `axis`.
  int64_t extent(int axis) const { return dilation[axis] * (kernel[axis] - 1) + 1; }
  /// Throws Error if the kernel does not fit into the padded image.
  Shape OutputShape(const Shape& image, int64_t outputs) const;
  /// The smallest image whose convolution has the shape `output`. Throws Error if it is empty.
  Shape InputShape(const Shape& output, int64_t channels) const;
};

/// x, weights, bias? -> y
struct Convolution {
  static constexpr std::string_view kName = "Convolution";
  enum In { kX, kWeights, kBias };
  ConvGeometry geometry;
  /// Rectifies y. Only fusion after gradients sets it.
  bool relu = false;

  void Differentiate(Tape& tape) const;
};

/// dy, weights -> dx. This is also the forward pass of a deconvolution.
struct ConvolutionDataGrad {
  static constexpr std::string_view kName = "ConvolutionDataGrad";
  enum In { kDy, kWeights };
  ConvGeometry geometry;

  void Differentiate(Tape& tape) const;
};

/// x, dy -> the gradient of the weights
struct ConvolutionWeightGrad {
  static constexpr std::string_view kName = "ConvolutionWeightGrad";
  enum In { kX, kDy };
  ConvGeometry geometry;
};

/// x (rows x inputs), weights (outputs x inputs), bias? -> y (rows x outputs)
struct InnerProduct {
  static constexpr std::string_view kName = "InnerProduct";
  enum In { kX, kWeights, kBias };
  /// Whether the weights are inputs x outputs instead.
  bool transposed = false;
  /// Rectifies y. Only fusion after gradients sets it.
  bool relu = false;

  void Differentiate(Tape& tape) const;
};

/// dy, weights -> dx
struct InnerProductDataGrad {
  static constexpr std::string_view kName = "InnerProductDataGrad";
  enum In { kDy, kWeights };
  bool transposed = false;
};

/// x, dy -> the gradient of the weights
struct InnerProductWeightGrad {
  static constexpr std::string_view kName = "InnerProductWeightGrad";
  enum In { kX, kDy };
  bool transposed = false;
};

/// dy, y? -> the sum of dz over everything but axis 1, dz?
/// Without y, dz is dy and is not written. With y, a ReLU's output, dz is dy where y > 0 and 0
/// elsewhere, and is written.
struct BiasGrad {
  static constexpr std::string_view kName = "BiasGrad";
  enum In { kDy, kY };
  enum Out { kDBias, kDz };
};

}  // namespace caffe::core

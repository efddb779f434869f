// Convolution and the inner product, each in its three directions.
#pragma once

#include "caffe/kernel_policy.hpp"
#include "caffe/ops/op.hpp"

namespace caffe::core {

/// Images are batch x channels x space..., and weights are outputs x channels/groups x kernel....
/// Each vector has one entry for each spatial axis.
struct ConvGeometry {
  static constexpr int kMaxRank = 8;
  std::vector<int64_t> kernel, stride, pad, dilation;
  int64_t groups = 1;
  /// What the layer asks for. It is here so that it reaches all three directions.
  Engine engine = Engine::kAuto;

  /// A 1x1 kernel that visits every pixel of a 2-D image.
  static ConvGeometry Pointwise(Engine engine = Engine::kAuto) {
    return {{1, 1}, {1, 1}, {0, 0}, {1, 1}, 1, engine};
  }

  int rank() const { return static_cast<int>(kernel.size()); }
  /// Whether the convolution is the product of a matrix of pixels with one of weights.
  bool is_product() const;
  /// How far the dilated kernel reaches along `axis`.
  int64_t extent(int axis) const { return dilation[axis] * (kernel[axis] - 1) + 1; }
  /// Throws Error if the kernel does not fit into the padded image.
  Shape OutputShape(const Shape& image, int64_t outputs) const;
  /// The smallest image whose convolution has the shape `output`. Throws Error if it is empty.
  Shape InputShape(const Shape& output, int64_t channels) const;
};

/// y = relu(x * weights + bias + addend). Only fusion after gradients sets `relu`, or gives it
/// operands beyond kBias and kY.
struct Convolution {
  static constexpr std::string_view kName = "Convolution";
  enum In { kX, kWeights, kBias, kAddend };
  enum Out {
    kY,
    /// 2 x channels: the sum of y, then that of its square.
    kSums,
    /// Where y > 0, in the form of Normalize's mask.
    kMask
  };
  ConvGeometry geometry;
  bool relu = false;
  /// Whether the weights are computed, so that their gradient is worked on further.
  bool computed_weights = false;

  void Differentiate(Tape& tape) const;
};

/// dx = gate(the transposed convolution of dy + addend). This is also the forward pass of a
/// deconvolution. Only fusion after gradients gives it operands beyond kWeights and kDx.
struct ConvolutionDataGrad {
  static constexpr std::string_view kName = "ConvolutionDataGrad";
  enum In {
    kDy,
    kWeights,
    kAddend,
    /// A ReLU's mask or its output. Gradients pass where it is above 0.
    kGate,
    /// Only beside a mask, or no gate.
    kPartner
  };
  enum Out {
    kDx,
    /// For each channel, the sum of dx; with a partner, 2 x channels: then that of dx * partner.
    kSums
  };
  ConvGeometry geometry;
  /// If set, dx may be stored as it is before the gate, since its reader applies that again.
  bool gate_only_sums = false;

  void Differentiate(Tape& tape) const;
};

/// x, dy -> the gradient of the weights
struct ConvolutionWeightGrad {
  static constexpr std::string_view kName = "ConvolutionWeightGrad";
  enum In { kX, kDy };
  ConvGeometry geometry;
  /// Whether the result stays in the net's real type. Only for a geometry that is a product.
  bool unrounded = false;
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

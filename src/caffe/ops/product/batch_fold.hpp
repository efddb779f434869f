// The ops by which a BatchNorm in training is folded into the 1x1 convolution before it. That
// convolution's result is linear in its input, so its mean and variance over the batch follow from
// the input's mean and covariance, and are known before it runs.
#pragma once

#include "caffe/ops/normalization/normalize.hpp"
#include "caffe/ops/product/convolution.hpp"

namespace caffe::core {

/// x -> the sum over all pixels of their outer products (channels x channels x 1 x 1), and that of
/// the pixels. Both stay in the net's real type. What stands as the gradient of the symmetric
/// matrix is the plain one plus its transpose.
struct Gram {
  static constexpr std::string_view kName = "Gram";
  enum Out { kProducts, kSums };
  Engine engine = Engine::kAuto;

  void Differentiate(Tape& tape) const {
    tape.Emit(Convolution{ConvGeometry::Pointwise(engine)},
              {tape.in(0), tape.dy(kProducts), tape.dy(kSums)}, {0});
  }
};

/// A Normalize without a shortcut, and the Gram of its result. Its outputs are the first's, then
/// the second's.
struct NormalizeAndGram {
  static constexpr std::string_view kName = "NormalizeAndGram";
  enum Out { kProducts = Normalize::kOutputs, kSums };
  /// With more, the products would take longer than the sweep over memory.
  static constexpr int kMostChannels = 128;

  Normalize normalize;
};

/// Makes the weights and bias of one convolution that equals a 1x1 convolution followed by a
/// Normalize with the batch's statistics. kBias, kGamma and kBeta are optional, and the stored sums
/// are as Normalize's. The input must be centred, or its squares would drown its variance; kCentre
/// is what was subtracted from each of its channels, which only the stored mean needs.
struct FoldBatch {
  static constexpr std::string_view kName = "FoldBatch";
  enum In {
    kWeights,
    kBias,
    kGamma,
    kBeta,
    kProducts,
    kSums,
    kMeanSum,
    kVarianceSum,
    kWeightSum,
    kCentre
  };
  enum Out {
    kFoldedWeights,
    kFoldedBias,
    /// 2 x outputs: the mean without the bias, then the inverse deviation.
    kMoments,
    /// The weights times the input's covariance.
    kSpread,
    kNewMeanSum,
    kNewVarianceSum,
    kNewWeightSum
  };
  /// The operands of Grad<FoldBatch>, whose outputs are the gradients of the first six inputs.
  enum GradIn {
    kDFoldedWeights,
    kDFoldedBias,
    kGradWeights,
    kGradGamma,
    kGradSums,
    kGradMoments,
    kGradSpread
  };

  /// How many pixels the sums are over.
  int64_t pixels;
  double epsilon, decay, batch_weight = 1;

  void Differentiate(Tape& tape) const {
    tape.Emit(Grad<FoldBatch>{*this},
              {tape.dy(kFoldedWeights), tape.dy(kFoldedBias), tape.in(kWeights), tape.in(kGamma),
               tape.in(kSums), tape.out(kMoments), tape.out(kSpread)},
              {kWeights, kBias, kGamma, kBeta, kProducts, kSums});
  }
};

}  // namespace caffe::core

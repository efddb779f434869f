#pragma once

#include "caffe/ops/op.hpp"

namespace caffe::core {

class Communicator;

/// Each channel's mean and biased variance over this rank's batch -> those over all ranks' batches,
/// which may differ in size. The gradient, too, adds up those of all ranks.
struct RankMoments {
  static constexpr std::string_view kName = "RankMoments";
  enum In { kOwnMean, kOwnVariance };
  /// The last two have no gradient. kShare is this rank's part of all the elements.
  enum Out { kMean, kVariance, kUnbiasedVariance, kShare };
  /// The operands of Grad<RankMoments>. The first two are optional.
  enum GradIn { kDMean, kDVariance, kGradOwnMean, kGradMean, kGradShare };

  Communicator* ranks;
  /// How many elements a channel has on this rank.
  int64_t members;

  void Differentiate(Tape& tape) const {
    tape.Emit(
        Grad<RankMoments>{*this},
        {tape.dy(kMean), tape.dy(kVariance), tape.in(kOwnMean), tape.out(kMean), tape.out(kShare)},
        {kOwnMean, kOwnVariance});
  }
};

}  // namespace caffe::core

#pragma once

#include "caffe/ops/expression/expr.hpp"
#include "caffe/ops/op.hpp"

namespace caffe::core {

/// Expressions, and sums of them, that one kernel computes in one sweep over `domain`. An output
/// may be the memory of an input of its extent that no other output depends on.
struct Region {
  static constexpr std::string_view kName = "Region";

  struct Output {
    Expr value;
    /// Either the domain, or one without pixels that broadcasts to it.
    Extent extent;
    /// Whether the value is added up along the axes that `extent` lacks. If not, it must not vary
    /// along them.
    bool summed = false;
    /// Whether it is an activation, which has half precision if the inputs do. Statistics are not.
    bool narrows = true;
  };

  Extent domain;
  /// By position. Each has its position as its id, by which the outputs name it.
  std::vector<Operand> inputs;
  std::vector<Output> outputs;
  bool has_gradient = true;

  /// The op, and its node's inputs, for outputs whose operands' ids are values of a graph.
  static std::pair<Region, std::vector<ValueId>> Of(const Extent& domain,
                                                    std::vector<Output> outputs);
  /// The inverse: the outputs in terms of the node's inputs.
  std::vector<Output> OutputsOver(const std::vector<ValueId>& values) const;

  /// Whether every operand has the domain's extent or is a scalar, so that their order is free.
  bool flat() const;

  void Differentiate(Tape& tape) const;
};

std::vector<Expr> ValuesOf(const std::vector<Region::Output>& outputs);

/// x -> its mean and its biased variance along the axes that `kept` lacks. Only the CPU has a
/// kernel for it; otherwise a pass turns it into regions, or into a convolution's sums.
struct Moments {
  static constexpr std::string_view kName = "Moments";
  enum Out { kMean, kVariance };
  Extent domain, kept;

  /// The weight of one element in a mean.
  double share() const {
    return domain.count() > 0 ? static_cast<double>(kept.count()) / domain.count() : 0;
  }
  void Differentiate(Tape& tape) const;
};

}  // namespace caffe::core

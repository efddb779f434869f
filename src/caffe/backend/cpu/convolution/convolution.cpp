// Registers each algorithm for convolution's three ops.
#include <algorithm>

#include "caffe/backend/cpu/convolution/conv_problem.hpp"

namespace caffe::core::cpu {
namespace {

// The places of a problem's tensors in an op's signature.
struct ConvOperands {
  Direction direction;
  TensorDesc &x, &weights, &y;
};

ConvOperands OperandsOf(const Convolution&, Signature& s) {
  return {Direction::kForward, s.in[0], s.in[1], s.out[0]};
}
ConvOperands OperandsOf(const ConvolutionDataGrad&, Signature& s) {
  return {Direction::kData, s.out[0], s.in[1], s.in[0]};
}
ConvOperands OperandsOf(const ConvolutionWeightGrad&, Signature& s) {
  return {Direction::kWeights, s.in[0], s.out[0], s.in[1]};
}

template <typename OpT>
ConvProblem ProblemOf(const OpT& op, const Target& target, Signature signature) {
  const ConvOperands operands = OperandsOf(op, signature);
  ConvProblem problem = {operands.direction, op.geometry, operands.x, operands.weights, operands.y};
  problem.factors = target.compute();
  if constexpr (std::is_same_v<OpT, Convolution>) {
    problem.bias = signature.has_in(Convolution::kBias);
    problem.addend = signature.has_in(Convolution::kAddend);
    problem.relu = op.relu;
  }
  return problem;
}

// Whether an op has no operands but those that a ConvProblem describes.
bool IsWholeProblem(const ConvProblem& problem, const Signature& signature) {
  const auto count = [](const std::vector<TensorDesc>& operands) {
    return std::ranges::count_if(operands, &TensorDesc::present);
  };
  return count(signature.in) == 2 + (problem.bias ? 1 : 0) + (problem.addend ? 1 : 0) &&
         count(signature.out) == 1;
}

template <typename OpT>
bool ProvideConvolution(const ConvAlgorithm* algorithm) {
  const auto choose = [algorithm](const OpT& op, const Target& target, Signature& signature) {
    ConvProblem problem = ProblemOf(op, target, signature);
    if (!IsWholeProblem(problem, signature) || problem.x.shape.count() == 0 ||
        problem.y.shape.count() == 0 || !algorithm->choose(problem)) {
      return false;
    }
    const ConvOperands operands = OperandsOf(op, signature);
    operands.x = problem.x;
    operands.weights = problem.weights;
    operands.y = problem.y;
    if (problem.bias) {
      signature.in[Convolution::kBias] = signature.in[Convolution::kBias].Plain(DType::kF32);
    }
    if (problem.addend) signature.in[Convolution::kAddend] = problem.y;
    return true;
  };
  const auto make = [algorithm](const OpT& op, const Target& target, const Signature& chosen) {
    return algorithm->make(ProblemOf(op, target, chosen));
  };
  return Provide<OpT>(Backend::kCpu, choose, make);
}

const bool kConvolutionsProvided = [] {
  for (const ConvAlgorithm* algorithm : kConvAlgorithms) {
    ProvideConvolution<Convolution>(algorithm);
    ProvideConvolution<ConvolutionDataGrad>(algorithm);
    ProvideConvolution<ConvolutionWeightGrad>(algorithm);
  }
  return true;
}();

}  // namespace
}  // namespace caffe::core::cpu

// SeparableConvolution: the depthwise kernel writes each band that the direct one is about to read.
#include "caffe/ops/product/separable.hpp"

#include "caffe/backend/cpu/convolution/depthwise.hpp"
#include "caffe/backend/cpu/convolution/direct.hpp"
#include "caffe/backend/cpu/loops/parallel.hpp"

namespace caffe::core::cpu {
namespace {

using Separable = SeparableConvolution;

struct SeparableProblem {
  ConvProblem depthwise, pointwise;
};

// Returns the depthwise and the pointwise problem, or nothing if either kernel declines its part.
std::optional<SeparableProblem> SplitSeparable(const Separable& op, const Signature& s) {
  const TensorDesc& x = s.in[Convolution::kX];
  if (x.shape.count() == 0) return std::nullopt;
  const TensorDesc between = {op.depthwise.geometry.OutputShape(x.shape, x.shape[1]), DType::kF32};
  ConvProblem depthwise = {.direction = Direction::kForward,
                           .geometry = op.depthwise.geometry,
                           .x = x,
                           .weights = s.in[Separable::kDepthwiseWeights],
                           .y = between,
                           .relu = op.depthwise.relu};
  if (!kDepthwiseConvolution.choose(depthwise)) return std::nullopt;
  ConvProblem pointwise = {.direction = Direction::kForward,
                           .geometry = op.pointwise.geometry,
                           .x = depthwise.y,
                           .weights = s.in[Convolution::kWeights],
                           .y = s.out[0],
                           .relu = op.pointwise.relu};
  if (!kDirectConvolution.choose(pointwise)) return std::nullopt;
  return SeparableProblem{depthwise, pointwise};
}

bool ChooseSeparable(const Separable& op, const Target&, Signature& signature) {
  const std::optional<SeparableProblem> problem = SplitSeparable(op, signature);
  if (!problem) return false;
  for (TensorDesc& desc : signature.in) desc = desc.Plain(DType::kF32);
  signature.in[Convolution::kX] = problem->depthwise.x;
  signature.in[Separable::kDepthwiseWeights] = problem->depthwise.weights;
  signature.in[Convolution::kWeights] = problem->pointwise.weights;
  signature.out[0] = problem->pointwise.y;
  if (signature.has_in(Convolution::kAddend)) signature.in[Convolution::kAddend] = signature.out[0];
  return true;
}

Kernel MakeSeparable(const Separable& op, const Target&, const Signature& signature) {
  const SeparableProblem problem = SplitSeparable(op, signature).value();
  const DepthwisePlan plan(problem.depthwise);
  const auto make_band = [plan](const Launch& launch, int image, Range rows, const Planes& planes,
                                float* band, float* scratch) {
    const DepthwisePlan::Operands operands = {
        .source = launch.in<float>(Convolution::kX),
        .weights = launch.in<float>(Separable::kDepthwiseWeights),
        .bias = launch.in<float>(Separable::kDepthwiseBias),
        .origin = -rows.begin * planes.row_stride,
        .vector_stride = planes.block_stride,
        .target = band,
        .scratch = scratch};
    for (int v = 0; v < plan.vectors; ++v) plan.Run(operands, image, v, rows);
  };
  return MakeDirectOnBands(problem.pointwise, {make_band, plan.scratch_floats()}).Whole();
}

const bool kSeparableProvided = Provide<Separable>(Backend::kCpu, ChooseSeparable, MakeSeparable);

}  // namespace
}  // namespace caffe::core::cpu

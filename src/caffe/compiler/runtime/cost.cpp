#include "caffe/compiler/runtime/cost.hpp"

#include "caffe/backend/attention_problem.hpp"
#include "caffe/ops/product/fused_product.hpp"
#include "caffe/ops/product/mat_mul.hpp"
#include "caffe/ops/product/separable.hpp"
#include "caffe/ops/quantize.hpp"
#include "caffe/ops/recurrent.hpp"

namespace caffe::core {

/// In all three directions, each weight meets each position of y once.
static double ProductOperations(const TensorDesc& weights, const TensorDesc& y) {
  return 2 * static_cast<double>(weights.shape.count()) *
         static_cast<double>(y.shape.batch() * y.shape.pixels());
}

/// Those of the forward pass. The backward pass needs twice as many.
static double AttentionOperations(const AttentionProblem& p) {
  return 2.0 * p.batch * p.heads * p.queries.tokens * p.WindowSize(p.keys) *
         (p.keys.depth + p.values.depth);
}

static double OperationsOf(const Op& op, const Signature& s) {
  if (op.Is<Attention>()) return AttentionOperations({op.As<Attention>(), s.in});
  if (op.Is<Grad<Attention>>())
    return 2 * AttentionOperations({op.As<Grad<Attention>>().forward, s.in});
  if (op.Is<MatMul>()) return 2.0 * s.out[0].shape.count() * op.As<MatMul>().depth;
  if (op.Is<FusedPrologue>()) return OperationsOf(op.As<FusedPrologue>().product, s);
  if (op.Is<Convolution>() || op.Is<InnerProduct>()) return ProductOperations(s.in[1], s.out[0]);
  if (op.Is<ConvolutionDataGrad>() || op.Is<InnerProductDataGrad>()) {
    return ProductOperations(s.in[1], s.in[0]);
  }
  if (op.Is<ConvolutionWeightGrad>() || op.Is<InnerProductWeightGrad>()) {
    return ProductOperations(s.out[0], s.in[1]);
  }
  if (op.Is<Recurrence>() || op.Is<Grad<Recurrence>>())
    return ProductOperations(s.in[Recurrence::kWeights], s.out[0]);
  if (op.Is<FusedProduct>())
    return ProductOperations(s.in[1], op.As<FusedProduct>().transposed ? s.in[0] : s.out[0]);
  if (op.Is<StridedAddend>()) return ProductOperations(s.in[1], s.in[0]);
  if (op.Is<JoinedProducts>()) {
    return ProductOperations(s.in[1], s.in[0]) +
           ProductOperations(s.in[JoinedProducts::kWeights], s.out[0]);
  }
  if (op.Is<Int8Convolution>())
    return ProductOperations({op.As<Int8Convolution>().weights}, s.out[0]);
  if (op.Is<SeparableConvolution>()) {
    return ProductOperations(s.in[1], s.out[0]) +
           ProductOperations(s.in[SeparableConvolution::kDepthwiseWeights], s.out[0]);
  }
  return 0;
}

Cost CostOf(const Op& op, const Signature& signature) {
  Cost cost{OperationsOf(op, signature)};
  for (const auto* operands : {&signature.in, &signature.out}) {
    for (const TensorDesc& desc : *operands) cost.bytes += static_cast<double>(desc.bytes());
  }
  return cost;
}

}  // namespace caffe::core

// Each rule looks at one node, and fuses it with a neighbour if it can.
#include <algorithm>

#include "caffe/compiler/passes/passes.hpp"
#include "caffe/ops/elementwise.hpp"
#include "caffe/ops/loss/recomputed_softmax.hpp"
#include "caffe/ops/movement/movement.hpp"
#include "caffe/ops/normalization/gated_lrn.hpp"
#include "caffe/ops/normalization/normalize.hpp"
#include "caffe/ops/normalization/pooled_normalize.hpp"
#include "caffe/ops/product/convolution.hpp"

namespace caffe::core {

static bool IsPlainSum(const Node& node) {
  return node.Is<WeightedSum>() && node.op.As<WeightedSum>().plain();
}

/// Whether `node` may run as late as `place`: nothing before that reads its results.
static bool CanSink(const Uses& uses, const Node& node, const Node& place) {
  return std::ranges::all_of(node.outputs, [&](ValueId output) {
    return output == kAbsent || std::ranges::all_of(uses.Readers(output), [&](const Node* reader) {
             return reader >= &place;
           });
  });
}

/// Normalize takes in the Scale, the residual sum or the ReLU that follows. The result stands in
/// the place of the later node, where its operands are sure to exist and the rule meets it again.
static void ExtendNormalize(Uses& uses, Node& norm) {
  if (!norm.Is<Normalize>() || norm.op.As<Normalize>().relu) return;
  const ValueId y = norm.outputs[Normalize::kY];
  Node* next = uses.SoleReader(y);
  if (next == nullptr || !CanSink(uses, norm, *next)) return;

  Node fused = norm;
  fused.inputs.resize(Normalize::kInputs, kAbsent);
  const auto lacks = [&](int input) { return fused.inputs[input] == kAbsent; };
  Normalize op = norm.op.As<Normalize>();
  if (next->Is<Relu>()) {
    op.relu = true;
  } else if (IsPlainSum(*next) && lacks(Normalize::kShortcut)) {
    fused.inputs[Normalize::kShortcut] = next->inputs[next->inputs[0] == y ? 1 : 0];
  } else if (next->Is<Normalize>() && next->inputs[Normalize::kX] == y &&
             next->op.As<Normalize>().statistics == Normalize::Statistics::kNone &&
             lacks(Normalize::kBeta) && lacks(Normalize::kShortcut) &&
             (lacks(Normalize::kGamma) || next->inputs[Normalize::kGamma] == kAbsent)) {
    for (const int input : {Normalize::kGamma, Normalize::kBeta, Normalize::kShortcut}) {
      if (lacks(input)) fused.inputs[input] = next->inputs[input];
    }
    op.relu = next->op.As<Normalize>().relu;
  } else {
    return;
  }
  fused.op = op;
  fused.outputs[Normalize::kY] = next->outputs[0];
  uses.Replace(*next, std::move(fused), {&norm});
}

static void PoolInNormalize(Uses& uses, Node& norm) {
  if (!norm.Is<Normalize>() || norm.in(Normalize::kShortcut) != kAbsent) return;
  const Normalize op = norm.op.As<Normalize>();
  Node* pool = uses.SoleReader(norm.outputs[Normalize::kY]);
  if (op.statistics != Normalize::Statistics::kBatch || pool == nullptr || !pool->Is<MaxPool>() ||
      !CanSink(uses, norm, *pool)) {
    return;
  }
  Graph& graph = uses.graph();
  const MaxPool window = pool->op.As<MaxPool>();
  if (window.public_argmax ||
      !PooledNormalize::Fits(graph.value(norm.inputs[Normalize::kX]).desc.shape, window.geometry)) {
    return;
  }
  const TensorDesc pooled = graph.value(pool->outputs[MaxPool::kY]).desc;
  Node fused = norm;
  fused.op = PooledNormalize{op, window.geometry};
  fused.outputs[Normalize::kY] = pool->outputs[MaxPool::kY];
  fused.set_out(Normalize::kMask,
                graph.AddValue({.desc = {pooled.shape, DType::kU8}, .optional = true}));
  fused.set_out(PooledNormalize::kWinners, graph.AddValue({.desc = pooled, .optional = true}));
  uses.Replace(*pool, std::move(fused), {&norm});
}

/// An op with a `relu` flag takes in the ReLU that follows, whose gradient needs only its output.
template <typename T>
static void AbsorbRelu(Uses& uses, Node& node) {
  if (!node.Is<T>() || node.op.As<T>().relu) return;
  Node* relu = uses.SoleReader(node.outputs[0]);
  if (relu == nullptr || !relu->Is<Relu>()) return;
  T op = node.op.As<T>();
  op.relu = true;
  uses.Replace(node, {op, node.inputs, relu->outputs, node.layer, node.backward}, {relu});
}

/// A bias's gradient is summed while the ReLU's gradient is written.
static void FuseBiasIntoReluGrad(Uses& uses, Node& bias) {
  if (!bias.Is<BiasGrad>() || bias.inputs[BiasGrad::kY] != kAbsent) return;
  const ValueId dz = bias.inputs[BiasGrad::kDy];
  Node* relu = uses.Producer(dz);
  if (relu == nullptr || !relu->Is<ReluGrad>()) return;
  Node fused = bias;
  fused.inputs = {relu->inputs[1], relu->inputs[0]};
  fused.outputs = {bias.outputs[BiasGrad::kDBias], dz};
  uses.Replace(*relu, std::move(fused), {&bias});
}

/// Two biases that one gradient reaches, as in a residual block's two branches, share their sums.
static void ShareBiasGrad(Uses& uses, Node& bias) {
  if (!bias.Is<BiasGrad>() || bias.inputs[BiasGrad::kY] != kAbsent) return;
  const Node* first = uses.Producer(bias.inputs[BiasGrad::kDy]);
  if (first == nullptr || !first->Is<BiasGrad>()) return;
  const ValueId sums = first->outputs[BiasGrad::kDBias];
  if (uses.graph().value(sums).port != kNoPort) return;
  uses.Replace(bias, {View{}, {sums}, {bias.outputs[BiasGrad::kDBias]}, bias.layer, true}, {});
}

/// Below a max pool only the winners have a gradient, and each is the pool's output. So the ReLU's
/// mask and the bias's sums can be taken before the gradient is spread, on the smaller tensor.
static void HoistBiasAbovePoolGrad(Uses& uses, Node& spread) {
  if (!spread.Is<Grad<MaxPool>>()) return;
  const ValueId between = spread.outputs[0];
  Node* bias = uses.SoleReader(between);
  const Node& pool = *uses.Producer(spread.inputs[1]);
  if (bias == nullptr || !bias->Is<BiasGrad>() || bias->inputs[BiasGrad::kY] != pool.inputs[0])
    return;

  const ValueId pooled = pool.outputs[MaxPool::kY];
  uses.graph().value(between).desc = uses.graph().value(pooled).desc;
  uses.graph().value(between).gradient_of = pooled;
  Node first = *bias;
  first.inputs = {spread.inputs[0], pooled};
  first.outputs[BiasGrad::kDz] = between;
  Node second = spread;
  second.inputs[0] = between;
  second.outputs[0] = bias->outputs[BiasGrad::kDz];
  uses.Replace(spread, std::move(first), {});
  uses.Replace(*bias, std::move(second), {});
}

/// Normalize's gradient adds the two gradients of a residual fork as it reads them.
static void FuseSumIntoNormalizeGrad(Uses& uses, Node& sum) {
  if (!sum.backward || !IsPlainSum(sum)) return;
  Node* grad = uses.SoleReader(sum.outputs[0]);
  if (grad == nullptr || !grad->Is<Grad<Normalize>>() || grad->inputs[Normalize::kDy2] != kAbsent) {
    return;
  }
  Node fused = *grad;
  fused.inputs[Normalize::kDy] = sum.inputs[0];
  fused.inputs[Normalize::kDy2] = sum.inputs[1];
  uses.Replace(*grad, std::move(fused), {&sum});
}

/// An LRN's gradient already reads the ReLU's output.
static void GateInLrnGrad(Uses& uses, Node& grad) {
  if (!grad.Is<Grad<Lrn>>()) return;
  const Lrn lrn = grad.op.As<Grad<Lrn>>().forward;
  const ValueId x = grad.inputs[1];
  Node* bias = uses.SoleReader(grad.outputs[0]);
  if (bias == nullptr || !bias->Is<BiasGrad>() || bias->inputs[BiasGrad::kY] != x ||
      !GatedLrnGrad::Fits(lrn, uses.graph().value(x).desc.shape)) {
    return;
  }
  Node fused = grad;
  fused.op = GatedLrnGrad{lrn};
  fused.outputs = {bias->outputs[BiasGrad::kDz], bias->outputs[BiasGrad::kDBias]};
  uses.Replace(grad, std::move(fused), {bias});
}

/// Scores that come from outside the graph may be edited before the backward pass, which as in
/// Caffe must not change the gradient.
static void ReadScoresInLossGrad(Uses& uses, Node& grad) {
  if (!grad.Is<Grad<SoftmaxLoss>>()) return;
  const ValueId probabilities = grad.inputs[RecomputedSoftmaxLossGrad::kScores];
  Node& loss = *uses.Producer(probabilities);
  const ValueId scores = loss.inputs[SoftmaxLoss::kScores];
  if (uses.SoleReader(probabilities) != &grad || uses.Producer(scores) == nullptr) return;
  Node from_scores = grad;
  from_scores.op = RecomputedSoftmaxLossGrad{loss.op.As<SoftmaxLoss>()};
  from_scores.inputs[RecomputedSoftmaxLossGrad::kScores] = scores;
  uses.Replace(grad, std::move(from_scores), {});
  loss.outputs[SoftmaxLoss::kProbabilities] = kAbsent;
}

void RecomputeProbabilities(Graph& graph) { ApplyRules(graph, {ReadScoresInLossGrad}); }

void FuseBeforeGradients(Graph& graph) { ApplyRules(graph, {ExtendNormalize}); }

void FusePoolsIntoNormalize(Graph& graph) { ApplyRules(graph, {PoolInNormalize}); }

void FuseGatesIntoLrn(Graph& graph) { ApplyRules(graph, {GateInLrnGrad}); }

void FuseAfterGradients(Graph& graph) {
  ApplyRules(graph, {AbsorbRelu<Convolution>, AbsorbRelu<InnerProduct>, AbsorbRelu<WeightedSum>,
                     FuseBiasIntoReluGrad, ShareBiasGrad, FuseSumIntoNormalizeGrad});
  HoistGatesAboveSlices(graph);
  ApplyRules(graph, {HoistBiasAbovePoolGrad});
}

}  // namespace caffe::core

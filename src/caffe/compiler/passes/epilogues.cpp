// Moves the passes that follow a convolution into its epilogue, where its result is still in
// registers.
#include <algorithm>

#include <utility>

#include "caffe/compiler/passes/expansion.hpp"
#include "caffe/compiler/passes/passes.hpp"
#include "caffe/ops/elementwise.hpp"
#include "caffe/ops/movement/movement.hpp"
#include "caffe/ops/normalization/layer_norm.hpp"
#include "caffe/ops/normalization/pooled_normalize.hpp"
#include "caffe/ops/pooling/pooling.hpp"
#include "caffe/ops/product/batch_fold.hpp"
#include "caffe/ops/product/fused_product.hpp"
#include "caffe/ops/quantize.hpp"

namespace caffe::core {
namespace {

using DataGrad = ConvolutionDataGrad;

/// The node of type T that computes `value` for `reader` alone, and has no epilogue yet.
template <typename T>
Node* PrivateProducer(const Uses& uses, ValueId value, const Node& reader) {
  Node* node = uses.Producer(value);
  return node != nullptr && node->Is<T>() && node->backward == reader.backward &&
                 node->outputs.size() == 1 && uses.SoleReader(value) == &reader
             ? node
             : nullptr;
}

/// A residual sum joins the later of the convolutions that feed it.
void AbsorbShortcut(Uses& uses, Node& sum) {
  if (sum.backward || !sum.Is<WeightedSum>()) return;
  const WeightedSum weights = sum.op.As<WeightedSum>();
  if (weights.weight_a != 1 || weights.weight_b != 1) return;
  Node* convolution = nullptr;
  for (const ValueId input : sum.inputs) {
    Node* node = PrivateProducer<Convolution>(uses, input, sum);
    if (node == nullptr || node->op.As<Convolution>().relu ||
        node->in(Convolution::kAddend) != kAbsent) {
      continue;
    }
    if (convolution == nullptr || node > convolution) convolution = node;
  }
  if (convolution == nullptr) return;
  Node fused = *convolution;
  Convolution op = fused.op.As<Convolution>();
  op.relu = weights.relu;
  fused.op = op;
  fused.set_in(Convolution::kAddend, sum.inputs[sum.inputs[0] == fused.outputs[0] ? 1 : 0]);
  fused.outputs = sum.outputs;
  uses.Replace(sum, std::move(fused), {convolution});
}

bool AddsGradients(const Node& node) {
  return node.backward && (node.Is<SumOf<3>>() || node.Is<SumOf<4>>() ||
                           (node.Is<WeightedSum>() && node.op.As<WeightedSum>().plain()));
}

/// The nodes that replace a sum of gradients: each data gradient adds what came before it. Only
/// products are sure to do so for free, so any other is taken only if it replaces the whole sum.
std::vector<Node> ChainOf(const Uses& uses, const Node& sum) {
  if (!AddsGradients(sum)) return {};
  std::vector<Node*> links;
  Node* other = nullptr;
  for (const ValueId term : sum.inputs) {
    Node* node = PrivateProducer<DataGrad>(uses, term, sum);
    if (node == nullptr || node->in(DataGrad::kAddend) != kAbsent) continue;
    if (node->op.As<DataGrad>().geometry.is_product()) {
      links.push_back(node);
    } else if (other == nullptr || node > other) {
      other = node;
    }
  }
  if (links.empty() && other != nullptr && sum.inputs.size() == 2) links = {other};
  if (links.empty()) return {};
  std::ranges::sort(links);

  std::vector<ValueId> rest = sum.inputs;
  for (const Node* link : links) std::erase(rest, link->outputs[0]);
  std::vector<Node> chain;
  ValueId total = rest.empty() ? kAbsent : rest[0];
  if (rest.size() > 1) {
    Graph& graph = uses.graph();
    const Value& like = graph.value(sum.outputs[0]);
    total = graph.AddValue({.desc = like.desc, .gradient_of = like.gradient_of});
    chain.push_back({rest.size() == 2 ? Op(WeightedSum{}) : Op(SumOf<3>{}),
                     rest,
                     {total},
                     sum.layer,
                     /*backward=*/true});
  }
  for (Node* link : links) {
    chain.emplace_back(*link).set_in(DataGrad::kAddend, std::exchange(total, link->outputs[0]));
    link->erased = true;
  }
  chain.back().outputs = sum.outputs;
  return chain;
}

/// The node that computes `value`, but for views that keep its extent, which are added to `views`.
/// Tokens have a further axis for a convolution.
Node* ProducerBeforeViews(const Uses& uses, ValueId& value, std::vector<Node*>& views) {
  const auto extent = [&](ValueId id) { return Extent::Of(uses.graph().value(id).desc.shape); };
  Node* node = uses.Producer(value);
  while (node != nullptr && node->Is<View>() && extent(node->inputs[0]) == extent(value)) {
    views.push_back(node);
    node = uses.Producer(value = node->inputs[0]);
  }
  return node;
}

/// Moves a sum of two gradients into the Grad<Norm> that computes its last term. This occurs in
/// nets that normalise before they convolve.
template <typename Norm>
void AddInNormGrad(Uses& uses, Node& sum) {
  if (!AddsGradients(sum) || sum.inputs.size() != 2) return;
  ValueId dx = sum.inputs[1];
  std::vector<Node*> gone = {&sum};
  Node* grad = ProducerBeforeViews(uses, dx, gone);
  const auto reads_alone = [&](const Node* node) {
    return uses.SoleReader(node->inputs.back()) == node;
  };
  if (grad == nullptr || !grad->Is<Grad<Norm>>() || grad->outputs[0] != dx ||
      grad->in(Norm::kGradAddend) != kAbsent || !std::ranges::all_of(gone, reads_alone) ||
      uses.Producer(sum.inputs[0]) >= grad || (gone.size() > 1 && !grad->Is<Grad<LayerNorm>>())) {
    return;
  }
  Node fused = *grad;
  fused.set_in(Norm::kGradAddend, sum.inputs[0]);
  fused.outputs[0] = sum.outputs[0];
  for (Node* view : std::span(gone).subspan(1)) uses.Replace(*grad, Node(*grad), {view});
  uses.Replace(*grad, std::move(fused), {&sum});
}

void SumBiasGradInLayerNormGrad(Uses& uses, Node& bias) {
  if (!bias.Is<BiasGrad>() || bias.inputs[BiasGrad::kY] != kAbsent) return;
  ValueId dx = bias.inputs[BiasGrad::kDy];
  std::vector<Node*> views;
  Node* grad = ProducerBeforeViews(uses, dx, views);
  if (grad == nullptr || !grad->Is<Grad<LayerNorm>>() || grad->outputs[0] != dx ||
      grad->out(LayerNorm::kGradSums) != kAbsent) {
    return;
  }
  Node fused = *grad;
  fused.set_out(LayerNorm::kGradSums, bias.outputs[BiasGrad::kDBias]);
  uses.Replace(*grad, std::move(fused), {&bias});
}

/// Whether a convolution's result has the shape that sums and masks in an epilogue need.
bool HasWholeBytesOfChannels(const Graph& graph, ValueId result) {
  const Shape& shape = graph.value(result).desc.shape;
  return shape.rank() == 4 && shape.channels() % 8 == 0 && shape.count() > 0;
}

ValueId AddSums(Graph& graph, ValueId of) {
  return graph.AddValue({.desc = {{2, graph.value(of).desc.shape.channels()}, graph.real()}});
}

void SumMomentsInConvolution(Uses& uses, Node& norm) {
  const bool batch =
      norm.Is<Normalize>() && norm.op.As<Normalize>().statistics == Normalize::Statistics::kBatch;
  if (!batch && !norm.Is<PooledNormalize>()) return;
  const ValueId x = norm.inputs[Normalize::kX];
  Node* convolution = uses.Producer(x);
  if (convolution == nullptr || convolution->outputs[0] != x) return;
  const ValueId sums = TakeSumsInConvolution(uses.graph(), *convolution);
  if (sums == kAbsent) return;
  uses.Replace(*convolution, Node(*convolution), {});  // It has one more output.
  Node given = norm;
  given.set_in(Normalize::kSums, sums);
  uses.Replace(norm, std::move(given), {});
}

/// The data gradient that can gate and sum `dy` in the place of `reader`.
Node* GradientSource(const Uses& uses, ValueId dy, const Node& reader) {
  Node* source = PrivateProducer<DataGrad>(uses, dy, reader);
  return source != nullptr && source->in(DataGrad::kGate) == kAbsent &&
                 HasWholeBytesOfChannels(uses.graph(), dy)
             ? source
             : nullptr;
}

void SumNormalizeGradInDataGrad(Uses& uses, Node& grad) {
  if (!grad.Is<Grad<Normalize>>() || grad.inputs[Normalize::kDy2] != kAbsent) return;
  Normalize op = grad.op.As<Grad<Normalize>>().forward;
  const ValueId x = grad.inputs[Normalize::kGradX];
  Node* source = GradientSource(uses, grad.inputs[Normalize::kDy], grad);
  if (source == nullptr || op.statistics != Normalize::Statistics::kBatch ||
      !FollowsConvolution(uses, x)) {
    return;
  }
  const ValueId sums = AddSums(uses.graph(), x);
  const ValueId dshortcut = grad.outputs[Normalize::kDShortcut];
  Node first = *source;
  first.op = DataGrad{source->op.As<DataGrad>().geometry, dshortcut == kAbsent};
  first.set_in(DataGrad::kGate, grad.inputs[Normalize::kGradMask]);
  first.set_in(DataGrad::kPartner, x);
  first.set_out(DataGrad::kSums, sums);
  Node second = grad;
  second.set_in(Normalize::kGradSums, sums);
  if (dshortcut != kAbsent) {  // That is the gated gradient.
    first.outputs[DataGrad::kDx] = second.inputs[Normalize::kDy] = dshortcut;
    second.inputs[Normalize::kGradMask] = second.outputs[Normalize::kDShortcut] = kAbsent;
    op.relu = false;
    second.op = Grad<Normalize>{op};
  }
  uses.Replace(grad, std::move(second), {});
  uses.Replace(*source, std::move(first), {});
}

/// Returns the value from which a ReLU's gradient reads the signs. That is a new bit mask if the
/// convolution is bound by memory, and otherwise the ReLU's output `y`.
ValueId CheapestGate(Uses& uses, ValueId y) {
  Node* convolution = uses.Producer(y);
  if (convolution == nullptr || !convolution->Is<Convolution>() ||
      !convolution->op.As<Convolution>().computed_weights) {
    return y;
  }
  Node masking = *convolution;
  const Shape shape = uses.graph().value(y).desc.shape;
  masking.set_out(Convolution::kMask, uses.graph().AddValue({.desc = {shape, DType::kU8}}));
  uses.Replace(*convolution, std::move(masking), {});
  return convolution->outputs[Convolution::kMask];
}

/// Takes in a ReLU's gradient, a bias's, or the two together.
void GateInDataGrad(Uses& uses, Node& grad) {
  const bool biased = grad.Is<BiasGrad>();
  if (!biased && !grad.Is<ReluGrad>()) return;
  const ValueId y = grad.inputs[biased ? BiasGrad::kY : 0];
  if (y == kAbsent) return;
  Node* source = GradientSource(uses, grad.inputs[biased ? BiasGrad::kDy : 1], grad);
  if (source == nullptr || !FollowsConvolution(uses, y)) return;
  Node fused = *source;
  fused.set_in(DataGrad::kGate, CheapestGate(uses, y));
  fused.outputs = {grad.outputs[biased ? BiasGrad::kDz : 0],
                   biased ? grad.outputs[BiasGrad::kDBias] : kAbsent};
  uses.Replace(grad, std::move(fused), {source});
}

/// The gradient of a folded BatchNorm's statistics is such an addend.
void JoinAddendProduct(Uses& uses, Node& grad) {
  if (!grad.Is<DataGrad>() || !grad.op.As<DataGrad>().geometry.is_product() ||
      grad.in(DataGrad::kAddend) == kAbsent) {
    return;
  }
  Node* addend = PrivateProducer<Convolution>(uses, grad.inputs[DataGrad::kAddend], grad);
  if (addend == nullptr || !addend->op.As<Convolution>().geometry.is_product() ||
      addend->op.As<Convolution>().relu || addend->in(Convolution::kAddend) != kAbsent) {
    return;
  }
  Node fused = grad;
  fused.op = JoinedProducts{grad.op.As<DataGrad>()};
  fused.inputs[DataGrad::kAddend] = kAbsent;
  for (int i = Convolution::kX; i <= Convolution::kBias; ++i)
    fused.set_in(JoinedProducts::kX + i, addend->in(i));
  uses.Replace(grad, std::move(fused), {addend});
}

/// A shortcut's stride is that of a 1x1 convolution, or of the pool before a folded one.
void JoinStridedAddend(Uses& uses, Node& grad) {
  const ValueId addend = grad.in(DataGrad::kAddend);
  if (!grad.Is<DataGrad>() || addend == kAbsent || uses.SoleReader(addend) != &grad) return;
  const ConvGeometry& own = grad.op.As<DataGrad>().geometry;
  Node* source = uses.Producer(addend);
  if (source == nullptr || own.rank() != 2 || own.groups != 1) return;
  Node fused = grad;
  fused.inputs[DataGrad::kAddend] = kAbsent;
  if (source->Is<Grad<AveragePool>>()) {
    const auto [rows, columns] = source->op.As<Grad<AveragePool>>().forward.geometry;
    if (rows.kernel * columns.kernel != 1 || rows.pad + columns.pad != 0) return;
    fused.op = StridedAddend{grad.op.As<DataGrad>(), rows.stride, columns.stride};
    fused.set_in(StridedAddend::kPixels, source->inputs[0]);
    return uses.Replace(grad, std::move(fused), {source});
  }
  if (!source->Is<DataGrad>() || source->in(DataGrad::kAddend) != kAbsent ||
      source->in(DataGrad::kGate) != kAbsent || source->out(DataGrad::kSums) != kAbsent) {
    return;
  }
  ConvGeometry unstrided = source->op.As<DataGrad>().geometry;
  const std::vector<int64_t> stride = std::exchange(unstrided.stride, {1, 1});
  if (stride == unstrided.stride || !unstrided.is_product()) return;
  source->op = DataGrad{unstrided};
  Value& pixels = uses.graph().value(addend);
  const Shape& dy = uses.graph().value(source->inputs[DataGrad::kDy]).desc.shape;
  pixels.desc.shape = {dy[0], pixels.desc.shape[1], dy[2], dy[3]};
  pixels.gradient_of = kAbsent;
  fused.op = StridedAddend{grad.op.As<DataGrad>(), static_cast<int>(stride[0]),
                           static_cast<int>(stride[1])};
  fused.set_in(StridedAddend::kPixels, addend);
  uses.Replace(grad, std::move(fused), {});
}

/// Only after a convolution, since the kernel is for halves.
void JoinGramToNormalize(Uses& uses, Node& gram) {
  Node* norm = gram.Is<Gram>() ? uses.Producer(gram.inputs[0]) : nullptr;
  if (norm == nullptr || !norm->Is<Normalize>() || norm->in(Normalize::kSums) == kAbsent ||
      norm->in(Normalize::kShortcut) != kAbsent ||
      uses.graph().value(gram.inputs[0]).desc.shape.channels() > NormalizeAndGram::kMostChannels) {
    return;
  }
  Node fused = *norm;
  fused.op = NormalizeAndGram{norm->op.As<Normalize>()};
  fused.set_out(NormalizeAndGram::kProducts, gram.outputs[Gram::kProducts]);
  fused.set_out(NormalizeAndGram::kSums, gram.outputs[Gram::kSums]);
  uses.Replace(*norm, std::move(fused), {&gram});
}

}  // namespace

bool FollowsConvolution(const Uses& uses, ValueId value) {
  const auto convolves = [](const Node& node) {
    return node.Is<Convolution>() || node.Is<FusedProduct>() || node.Is<FusedPrologue>() ||
           node.Is<Int8Convolution>();
  };
  const Node* node = uses.Producer(value);
  while (node != nullptr && !convolves(*node)) {
    ValueId source = node->in(0);
    if (node->Is<Region>()) {
      const auto& op = node->op.As<Region>();
      const auto tensor = std::ranges::find(op.inputs, op.domain, &Operand::extent);
      source = tensor == op.inputs.end() ? kAbsent : node->inputs[tensor->id];
    }
    node = source == kAbsent ? nullptr : uses.Producer(source);
  }
  return node != nullptr;
}

ValueId TakeSumsInConvolution(Graph& graph, Node& node) {
  if (!node.Is<Convolution>() || !HasWholeBytesOfChannels(graph, node.outputs[0])) return kAbsent;
  if (node.out(Convolution::kSums) == kAbsent)
    node.set_out(Convolution::kSums, AddSums(graph, node.outputs[0]));
  return node.outputs[Convolution::kSums];
}

void FuseShortcuts(Graph& graph) { ApplyRules(graph, {AbsorbShortcut}); }

void JoinProducts(Graph& graph) {
  ApplyRules(graph, {JoinAddendProduct, JoinStridedAddend, JoinGramToNormalize});
}

void ChainDataGradients(Graph& graph) {
  ExpandNodes(graph, ChainOf);
  ApplyRules(graph,
             {AddInNormGrad<Normalize>, AddInNormGrad<LayerNorm>, SumBiasGradInLayerNormGrad});
}

void FuseSumsIntoConvolutions(Graph& graph) {
  ApplyRules(graph, {SumMomentsInConvolution, SumNormalizeGradInDataGrad, GateInDataGrad});
}

}  // namespace caffe::core

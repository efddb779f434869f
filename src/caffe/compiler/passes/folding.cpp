#include "caffe/compiler/passes/folding.hpp"

#include <algorithm>

#include "caffe/ops/elementwise.hpp"
#include "caffe/ops/normalization/normalize.hpp"
#include "caffe/ops/product/convolution.hpp"
#include "caffe/ops/product/fold.hpp"

namespace caffe::core {

/// Whether the node has one row of weights for each channel of its result.
static bool IsFoldableProduct(const Node& node) {
  return node.Is<Convolution>() ||
         (node.Is<InnerProduct>() && !node.op.As<InnerProduct>().transposed);
}

std::vector<Folding> FoldIntoWeights(Graph& graph, PortId first_port) {
  std::vector<Folding> foldings;
  Uses uses(graph);
  for (Node& norm : graph.nodes()) {
    if (!norm.Is<Normalize>()) continue;
    const Normalize op = norm.op.As<Normalize>();
    const ValueId x = norm.inputs[Normalize::kX];
    Node* product = uses.Producer(x);
    if (op.statistics == Normalize::Statistics::kBatch || uses.SoleReader(x) != &norm ||
        product == nullptr || !IsFoldableProduct(*product)) {
      continue;
    }
    norm.inputs.resize(Normalize::kInputs, kAbsent);
    std::vector<ValueId> operands = {product->inputs[1], product->inputs[2]};
    for (const int input : {Normalize::kGamma, Normalize::kBeta, Normalize::kMeanSum,
                            Normalize::kVarianceSum, Normalize::kWeightSum}) {
      operands.push_back(norm.inputs[input]);
    }
    const auto varies = [&](ValueId id) { return id != kAbsent && !graph.value(id).parameter; };
    if (std::ranges::any_of(operands, varies)) continue;

    Folding& folding =
        foldings.emplace_back(Folding{.op = FoldNormalize{op.epsilon}, .layer = product->layer});
    for (const ValueId id : operands)
      folding.inputs.push_back(id == kAbsent ? Value{} : graph.value(id));
    graph.RemoveTaps(x);
    const Shape weights = graph.value(operands[0]).desc.shape;
    product->inputs[1] = graph.AddInput(weights, first_port++);
    product->inputs[2] = graph.AddInput({weights[0]}, first_port++);
    folding.outputs = {graph.value(product->inputs[1]), graph.value(product->inputs[2])};

    // What remains of the Normalize is its shortcut and its ReLU, which are its last layers.
    const ValueId y = norm.outputs[Normalize::kY];
    const ValueId shortcut = norm.inputs[Normalize::kShortcut];
    const std::vector<int> layers = norm.Layers();
    const ptrdiff_t remaining = (shortcut != kAbsent ? 1 : 0) + (op.relu ? 1 : 0);
    const auto rest = layers.end() - std::min(remaining, std::ssize(layers));
    product->AddLayers({layers.begin(), rest});
    if (shortcut != kAbsent) {
      norm = {WeightedSum{.relu = op.relu}, {x, shortcut}, {y}, *rest};
      norm.AddLayers({layers.back()});
    } else if (op.relu) {
      norm = {Relu{}, {x}, {y}, *rest};
    } else {
      product->outputs = {y};
      norm.erased = true;
    }
  }
  graph.Sweep();
  return foldings;
}

}  // namespace caffe::core

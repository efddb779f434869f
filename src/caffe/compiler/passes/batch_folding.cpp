// A BatchNorm after a widening 1x1 convolution spends its time on passes over the wide result.
// With the statistics taken from the narrow input (ops/product/batch_fold.hpp), that result never
// exists: the layers become one convolution with a bias, as in inference, and their gradient
// follows from the ordinary rules.
#include <map>
#include <utility>

#include "caffe/compiler/passes/passes.hpp"
#include "caffe/ops/elementwise.hpp"
#include "caffe/ops/normalization/normalize.hpp"
#include "caffe/ops/pooling/pooling.hpp"
#include "caffe/ops/product/batch_fold.hpp"

namespace caffe::core {
namespace {

/// The convolution that `norm` can be folded into, if any.
Node* FoldableConvolution(const Uses& uses, const Node& norm) {
  if (!norm.Is<Normalize>() || norm.op.As<Normalize>().statistics != Normalize::Statistics::kBatch)
    return nullptr;
  const ValueId x = norm.inputs[Normalize::kX];
  Node* convolution = uses.Producer(x);
  if (convolution == nullptr || !convolution->Is<Convolution>() || uses.SoleReader(x) != &norm)
    return nullptr;
  ConvGeometry unstrided = convolution->op.As<Convolution>().geometry;
  unstrided.stride = {1, 1};
  const Graph& graph = uses.graph();
  const Value& weights = graph.value(convolution->inputs[Convolution::kWeights]);
  const bool fits = unstrided.rank() == 2 && unstrided.is_product() && weights.needs_gradient &&
                    weights.desc.shape.count() > 0 && graph.value(x).desc.shape.count() > 0;
  return fits ? convolution : nullptr;
}

class BatchFolder {
 public:
  explicit BatchFolder(Graph& graph) : graph_(graph) {}

  /// Appends the nodes that stand for both.
  void Fold(const Node& convolution, const Node& norm) {
    const int layer = convolution.layer;
    const auto& op = norm.op.As<Normalize>();
    const Shape result = ShapeOf(norm.outputs[Normalize::kY]);
    const Shape weights = ShapeOf(convolution.inputs[Convolution::kWeights]);
    const Engine engine = convolution.op.As<Convolution>().geometry.engine;
    const ValueId x = Visited(convolution, result);
    const std::vector<ValueId> gram = graph_.AddNode(
        Gram{engine}, {x}, {{{weights[1], weights[1], 1, 1}}, {{weights[1]}}}, layer);
    const std::vector<ValueId> folded =
        graph_.AddNode(FoldBatch{result.batch() * result.pixels(), op.epsilon, op.decay, op.intake},
                       {convolution.in(Convolution::kWeights), convolution.in(Convolution::kBias),
                        norm.in(Normalize::kGamma), norm.in(Normalize::kBeta), gram[0], gram[1],
                        norm.in(Normalize::kMeanSum), norm.in(Normalize::kVarianceSum),
                        norm.in(Normalize::kWeightSum)},
                       {{weights}, {{weights[0]}}, {{2, weights[0]}}, {weights}}, norm.layer);
    for (int i = 0; i < 3; ++i) {
      graph_.nodes().back().set_out(FoldBatch::kNewMeanSum + i,
                                    norm.out(Normalize::kNewMeanSum + i));
    }

    ValueId y = graph_.AddNode(
        Convolution{.geometry = ConvGeometry::Pointwise(engine), .computed_weights = true},
        {x, folded[FoldBatch::kFoldedWeights], folded[FoldBatch::kFoldedBias]}, {{result}},
        layer)[0];
    graph_.nodes().back().AddLayers(norm.Layers());
    if (const ValueId shortcut = norm.in(Normalize::kShortcut); shortcut != kAbsent)
      y = graph_.AddNode(WeightedSum{}, {y, shortcut}, {{result}}, norm.layer)[0];
    if (op.relu) graph_.AddNode(Unary<Relu>{}, {y}, {{result}}, norm.layer);
    graph_.nodes().back().outputs = {norm.outputs[Normalize::kY]};
  }

 private:
  Shape ShapeOf(ValueId id) const { return graph_.value(id).desc.shape; }

  /// The pixels that a convolution reads: with a stride, an average over windows of one.
  ValueId Visited(const Node& convolution, Shape result) {
    const ConvGeometry& geometry = convolution.op.As<Convolution>().geometry;
    const ValueId x = convolution.inputs[Convolution::kX];
    if (geometry.is_product()) return x;
    const auto axis = [&](int i) { return PoolAxis{1, static_cast<int>(geometry.stride[i]), 0}; };
    result[1] = ShapeOf(x)[1];
    return graph_.AddNode(AveragePool{{axis(0), axis(1)}}, {x}, {{result}}, convolution.layer)[0];
  }

  Graph& graph_;
};

}  // namespace

void FoldBatchStatistics(Graph& graph, const FoldingPays& pays) {
  std::map<size_t, Node> convolutions;  // By the index of their Normalize.
  const Uses uses(graph);
  for (size_t i = 0; i < graph.nodes().size(); ++i) {
    Node* convolution = FoldableConvolution(uses, graph.nodes()[i]);
    if (convolution == nullptr || !pays(convolution->op.As<Convolution>().geometry,
                                        graph.value(convolution->inputs[0]).desc.shape[1],
                                        graph.value(convolution->outputs[0]).desc.shape)) {
      continue;
    }
    convolutions.emplace(i, *convolution);
    convolution->erased = true;
  }

  BatchFolder folder(graph);
  std::vector<Node> nodes = std::exchange(graph.nodes(), {});
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (const auto found = convolutions.find(i); found != convolutions.end()) {
      folder.Fold(found->second, nodes[i]);
    } else if (!nodes[i].erased) {
      graph.nodes().push_back(std::move(nodes[i]));
    }
  }
}

}  // namespace caffe::core

// A BatchNorm after a widening 1x1 convolution spends its time on passes over the wide result.
// With the statistics taken from the narrow input (ops/product/batch_fold.hpp), that result never
// exists: the layers become one convolution with a bias, as in inference, and their gradient
// follows from the ordinary rules.
#include "caffe/compiler/passes/expansion.hpp"
#include "caffe/compiler/passes/passes.hpp"
#include "caffe/ops/elementwise.hpp"
#include "caffe/ops/normalization/normalize.hpp"
#include "caffe/ops/pooling/pooling.hpp"
#include "caffe/ops/product/batch_fold.hpp"

namespace caffe::core {
namespace {

bool UsesBatchStatistics(const Node* node) {
  return node != nullptr && node->Is<Normalize>() &&
         node->op.As<Normalize>().statistics == Normalize::Statistics::kBatch;
}

/// The convolution that `norm` can be folded into, if any.
Node* FoldableConvolution(const Uses& uses, const Node& norm) {
  if (!UsesBatchStatistics(&norm)) return nullptr;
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

/// An input less a value near each channel's mean, and those values.
using CentredInput = std::pair<ValueId, ValueId>;
/// By the input and the stride, for the convolutions that share them.
using CentredInputs = std::map<std::pair<ValueId, std::vector<int64_t>>, CentredInput>;

class BatchFolder {
 public:
  BatchFolder(const Uses& uses, const Node& convolution, const Node& norm)
      : uses_(uses), graph_(uses.graph()), convolution_(convolution), norm_(norm) {}

  /// The nodes that stand for both.
  std::vector<Node> Fold(CentredInputs& centred) && {
    const auto& op = norm_.op.As<Normalize>();
    const Shape result = ShapeOf(norm_.outputs[Normalize::kY]);
    const Shape weights = ShapeOf(convolution_.inputs[Convolution::kWeights]);
    const Engine engine = convolution_.op.As<Convolution>().geometry.engine;
    const auto [known, is_new] = centred.try_emplace(
        {convolution_.inputs[Convolution::kX], convolution_.op.As<Convolution>().geometry.stride});
    if (is_new) known->second = Centred(result);
    const auto [x, centre] = known->second;
    const std::vector<ValueId> gram =
        out_.Add(Gram{engine}, {x}, {{weights[1], weights[1], 1, 1}, {weights[1]}});
    const std::vector<ValueId> folded =
        out_.Add(FoldBatch{result.batch() * result.pixels(), op.epsilon, op.decay, op.batch_weight},
                 {convolution_.in(Convolution::kWeights), convolution_.in(Convolution::kBias),
                  norm_.in(Normalize::kGamma), norm_.in(Normalize::kBeta), gram[0], gram[1],
                  norm_.in(Normalize::kMeanSum), norm_.in(Normalize::kVarianceSum),
                  norm_.in(Normalize::kWeightSum), centre},
                 {weights, {weights[0]}, {2, weights[0]}, weights});
    out_.nodes.back().layer = norm_.layer;
    for (int i = 0; i < 3; ++i)
      out_.nodes.back().set_out(FoldBatch::kNewMeanSum + i, norm_.out(Normalize::kNewMeanSum + i));

    ValueId y = out_.Add(
        Convolution{.geometry = ConvGeometry::Pointwise(engine), .computed_weights = true},
        {x, folded[FoldBatch::kFoldedWeights], folded[FoldBatch::kFoldedBias]}, {result})[0];
    out_.nodes.back().AddLayers(norm_.Layers());
    if (const ValueId shortcut = norm_.in(Normalize::kShortcut); shortcut != kAbsent)
      y = out_.Add(WeightedSum{}, {y, shortcut}, {result})[0];
    if (op.relu) out_.Add(Relu{}, {y}, {result});
    out_.nodes.back().outputs = {norm_.outputs[Normalize::kY]};
    return std::move(out_.nodes);
  }

 private:
  Shape ShapeOf(ValueId id) const { return graph_.value(id).desc.shape; }

  /// The BatchNorm cancels any shift of the input, so this one is a constant to differentiation.
  CentredInput Centred(const Shape& result) {
    const ValueId input = convolution_.inputs[Convolution::kX];
    const int64_t channels = ShapeOf(input).channels();
    Node* source = uses_.Producer(input);
    if (UsesBatchStatistics(source) && source->in(Normalize::kShortcut) == kAbsent &&
        uses_.SoleReader(input) == &convolution_ &&
        FoldableConvolution(uses_, *source) == nullptr) {
      graph_.RemoveTaps(input);
      source->set_out(Normalize::kCentre, graph_.AddValue({.desc = {{channels}, graph_.real()}}));
      return {Subsampled(input, result), source->outputs[Normalize::kCentre]};
    }
    const ValueId x = Subsampled(input, result);
    const Extent domain = Extent::Of(ShapeOf(x));
    // The mean of the first images, which lie first in any layout, is near enough.
    constexpr int64_t kSamplePixels = 4096;
    const Extent sample{std::min(CeilDiv(kSamplePixels, domain.pixels), domain.batch), channels,
                        domain.pixels};
    const Moments moments{sample, Extent::PerChannel(channels)};
    const Expr mean = out_.Statistic(sample, Expr({x, sample}) * moments.share(), moments.kept);
    auto [op, inputs] = Region::Of(domain, {{Expr({x, domain}) - Detach(mean), domain}});
    return {out_.Add(std::move(op), std::move(inputs), {ShapeOf(x)})[0], mean.operand().id};
  }

  /// With a stride, an average over windows of one.
  ValueId Subsampled(ValueId x, Shape result) {
    const ConvGeometry& geometry = convolution_.op.As<Convolution>().geometry;
    if (geometry.is_product()) return x;
    const auto axis = [&](int i) { return PoolAxis{1, static_cast<int>(geometry.stride[i]), 0}; };
    result[1] = ShapeOf(x)[1];
    return out_.Add(AveragePool{{axis(0), axis(1)}}, {x}, {result})[0];
  }

  const Uses& uses_;
  Graph& graph_;
  const Node &convolution_, &norm_;
  Expansion out_{graph_, convolution_};
};

}  // namespace

void FoldBatchStatistics(Graph& graph, const FoldingPays& pays) {
  CentredInputs centred;
  ExpandNodes(graph, [&](const Uses& uses, const Node& norm) -> std::vector<Node> {
    Node* convolution = FoldableConvolution(uses, norm);
    if (convolution == nullptr || !pays(convolution->op.As<Convolution>().geometry,
                                        graph.value(convolution->inputs[0]).desc.shape[1],
                                        graph.value(convolution->outputs[0]).desc.shape)) {
      return {};
    }
    convolution->erased = true;
    return BatchFolder(uses, *convolution, norm).Fold(centred);
  });
}

}  // namespace caffe::core

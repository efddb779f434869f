// Writes other ops as regions, where they can then fuse with the regions around them.
#include "caffe/compiler/passes/expansion.hpp"
#include "caffe/compiler/passes/passes.hpp"
#include "caffe/ops/elementwise.hpp"
#include "caffe/ops/normalization/normalize.hpp"
#include "caffe/ops/normalization/rank_moments.hpp"
#include "caffe/ops/pooling/pooling.hpp"
#include "caffe/ops/product/convolution.hpp"

namespace caffe::core {
namespace {

Extent ExtentOf(const Graph& graph, ValueId value) {
  return Extent::Of(graph.value(value).desc.shape);
}

bool ComesFromRegion(const Uses& uses, const Node& node, ValueId value) {
  const Node* producer = value == kAbsent ? nullptr : uses.Producer(value);
  return producer != nullptr && producer->Is<Region>() && producer->backward == node.backward;
}

bool FeedsRegion(const Uses& uses, const Node& node) {
  return std::ranges::any_of(uses.Readers(node.outputs[0]), [&](const Node* reader) {
    return reader->Is<Region>() && reader->backward == node.backward;
  });
}

/// Both are linear. In a squeeze-and-excitation block the wide result then has one reader, which
/// can be the convolution's epilogue.
std::vector<Node> PoolBeforeProduct(const Uses& uses, const Node& pool) {
  if (!IsGlobalPool(uses.graph(), pool)) return {};
  const Node* product = uses.Producer(pool.inputs[0]);
  if (product == nullptr || !product->Is<Convolution>()) return {};
  const auto& op = product->op.As<Convolution>();
  Shape pooled = uses.graph().value(pool.outputs[0]).desc.shape;
  const int64_t inputs = ExtentOf(uses.graph(), product->inputs[0]).channels;
  if (!op.geometry.is_product() || op.relu || product->in(Convolution::kAddend) != kAbsent ||
      inputs > pooled[1]) {
    return {};
  }
  pooled[1] = inputs;
  Expansion out(uses.graph(), pool);
  std::vector<ValueId> operands = product->inputs;
  operands[0] = out.Add(pool.op, {operands[0]}, {pooled}).front();
  out.Add(op, operands, {});
  out.nodes.back().outputs = pool.outputs;
  return std::move(out.nodes);
}

std::vector<Node> ExpandGlobalPool(const Uses& uses, const Node& pool) {
  if (!IsGlobalPool(uses.graph(), pool)) return {};
  const Shape x = uses.graph().value(pool.inputs[0]).desc.shape;
  const Moments mean{Extent::Of(x), {x.batch(), x.channels(), 1}};
  Expansion out(uses.graph(), pool);
  out.Define(pool.outputs[0], mean.domain,
             {Expr({pool.inputs[0], mean.domain}) * mean.share(), mean.kept, x.pixels() > 1});
  return std::move(out.nodes);
}

class NormalizeExpander {
 public:
  NormalizeExpander(Graph& graph, const Node& node)
      : node_(node),
        op_(node.op.As<Normalize>()),
        domain_(ExtentOf(graph, node.inputs[Normalize::kX])),
        out_(graph, node) {}

  std::vector<Node> Expand() && {
    Expr y = Input(Normalize::kX, domain_);
    Expr scale = Input(Normalize::kGamma, kept_, 1);
    Expr shift = Input(Normalize::kBeta, kept_);
    if (op_.statistics != Normalize::Statistics::kNone) {
      const bool batch = op_.statistics == Normalize::Statistics::kBatch;
      const auto [mean, variance] = batch ? BatchMoments() : StoredMoments();
      scale = Saved(scale / Sqrt(variance + op_.epsilon));
      // The mean gets its gradient through the shift's, which saves a sum over the pixels.
      y = (y - Detach(mean)) * scale + Saved(shift + WithDerivative(0, mean, -scale));
    } else {
      y = y * Saved(scale) + Saved(shift);
    }
    y = y + Input(Normalize::kShortcut, domain_);
    out_.Define(node_.outputs[Normalize::kY], domain_, {op_.relu ? Rectified(y) : y, domain_});
    return std::move(out_.nodes);
  }

 private:
  Expr Input(int index, const Extent& extent, double if_absent = 0) const {
    return node_.in(index) == kAbsent ? Expr(if_absent) : Expr({node_.in(index), extent});
  }

  /// A copy that the backward pass can compute y from again, whatever befalls the parameters.
  Expr Saved(const Expr& value) {
    return value.primitive() == Primitive::kConstant ? value : out_.Statistic(kept_, value, kept_);
  }

  std::pair<Expr, Expr> BatchMoments() {
    const Shape each{kept_.channels};
    const int64_t members = domain_.batch * domain_.pixels;
    std::vector<ValueId> moments =
        out_.Add(Moments{domain_, kept_}, {node_.inputs[Normalize::kX]}, {each, each});
    if (op_.ranks != nullptr)
      moments = out_.Add(RankMoments{op_.ranks, members}, moments, {each, each, each, {1}});
    const Expr mean({moments[Moments::kMean], kept_}),
        variance({moments[Moments::kVariance], kept_});
    const Expr unbiased =
        op_.ranks != nullptr
            ? Expr({moments[RankMoments::kUnbiasedVariance], kept_})
            : variance * (members > 1 ? 1 + 1 / static_cast<double>(members - 1) : 1);
    const std::array<Expr, 3> news = {mean, unbiased, 1};
    for (int i = 0; i < std::ssize(news); ++i) {
      const ValueId updated = node_.out(Normalize::kNewMeanSum + i);
      if (updated == kAbsent) continue;
      const Extent extent = news[i].extent();
      const Expr sum =
          op_.decay * Input(Normalize::kMeanSum + i, extent) + op_.batch_weight * news[i];
      out_.Define(updated, extent, {sum, extent, /*summed=*/false, /*narrows=*/false});
    }
    return {mean, variance};
  }

  std::pair<Expr, Expr> StoredMoments() {
    const Expr weight = Input(Normalize::kWeightSum, {}, 1);
    const auto average = [&](int sum) {
      return Saved(Detach(Select(Equal(weight, 0), 0, Input(sum, kept_) / weight)));
    };
    return {average(Normalize::kMeanSum), average(Normalize::kVarianceSum)};
  }

  const Node& node_;
  Normalize op_;
  Extent domain_, kept_ = Extent::PerChannel(domain_.channels);
  Expansion out_;
};

/// With a ReLU, Normalize's own kernels are faster: they save its signs as bits, and convolutions
/// take their sums. They move either eight channels at a time or one, though.
std::vector<Node> ExpandNormalize(const Uses& uses, const Node& norm) {
  if (!norm.Is<Normalize>() || norm.out(Normalize::kCentre) != kAbsent) return {};
  const ValueId moments = norm.out(Normalize::kMoments);
  if (moments != kAbsent && !uses.Readers(moments).empty()) return {};
  const auto& op = norm.op.As<Normalize>();
  const Node* source = uses.Producer(norm.inputs[Normalize::kX]);
  const ValueId y = norm.outputs[Normalize::kY];
  const bool joins =
      op.statistics != Normalize::Statistics::kBatch &&
      (ComesFromRegion(uses, norm, norm.inputs[Normalize::kX]) ||
       (source != nullptr && source->Is<ConvolutionDataGrad>()) ||
       (!uses.graph().value(y).needs_gradient && SolePointwiseReader(uses, y) != nullptr));
  const Extent x = ExtentOf(uses.graph(), norm.inputs[Normalize::kX]);
  // A layer by itself must read its parameters as they are in the backward pass, not saved copies.
  const bool pairs =
      x.channels % 8 != 0 && x.channels % 2 == 0 && x.pixels > 1 && !norm.fused_layers.empty();
  if (!joins && !pairs && (op.relu || !FeedsRegion(uses, norm))) return {};
  return NormalizeExpander(uses.graph(), norm).Expand();
}

/// The formula of an op of ops/elementwise.hpp.
std::optional<Expr> FormulaOf(const Op& op, const std::vector<Expr>& x) {
  if (op.Is<Relu>()) return Rectified(x[0]);
  if (op.Is<ReluGrad>()) return Select(x[0] > 0, x[1], 0);
  if (op.Is<Linear>()) return op.As<Linear>().scale * x[0] + op.As<Linear>().shift;
  if (op.Is<SumOf<3>>()) return x[0] + x[1] + x[2];
  if (op.Is<SumOf<4>>()) return x[0] + x[1] + x[2] + x[3];
  if (!op.Is<WeightedSum>()) return std::nullopt;
  const auto& sum = op.As<WeightedSum>();
  const Expr value = sum.weight_a * x[0] + sum.weight_b * x[1];
  return sum.relu ? Rectified(value) : value;
}

void JoinNeighbouringRegion(Uses& uses, Node& node) {
  if (node.in(0) == kAbsent || node.out(0) == kAbsent) return;
  const Extent domain = ExtentOf(uses.graph(), node.inputs[0]);
  const bool narrows = !node.backward || domain.pixels > 1;
  std::vector<Expr> x;
  for (const ValueId input : node.inputs) x.emplace_back(Operand{input, domain});
  const auto from_region = [&](ValueId input) { return ComesFromRegion(uses, node, input); };

  Node region = node;
  std::vector<Region::Output> outputs;
  if (node.Is<BiasGrad>() && from_region(node.inputs[BiasGrad::kDy])) {
    const bool gated = node.in(BiasGrad::kY) != kAbsent;
    const Expr dz = gated ? Select(x[BiasGrad::kY] > 0, x[BiasGrad::kDy], 0) : x[BiasGrad::kDy];
    outputs = {{dz, Extent::PerChannel(domain.channels), /*summed=*/true, /*narrows=*/false},
               {dz, domain, /*summed=*/false, narrows}};
    region.outputs.resize(outputs.size(), kAbsent);
  } else if (const std::optional<Expr> value = FormulaOf(node.op, x)) {
    if (std::ranges::none_of(node.inputs, from_region) && !FeedsRegion(uses, node)) return;
    outputs = {{*value, domain, /*summed=*/false, narrows}};
  } else {
    return;
  }
  auto [op, inputs] = Region::Of(domain, std::move(outputs));
  region.op = std::move(op);
  region.inputs = std::move(inputs);
  uses.Replace(node, std::move(region), {});
}

}  // namespace

bool IsGlobalPool(const Graph& graph, const Node& pool) {
  if (!pool.Is<AveragePool>()) return false;
  const Shape& x = graph.value(pool.inputs[0]).desc.shape;
  const auto [rows, columns] = pool.op.As<AveragePool>().geometry;
  return int64_t{rows.kernel} * columns.kernel == x.pixels() && columns.kernel == x[x.rank() - 1] &&
         rows.pad + columns.pad == 0;
}

void ExpandAcrossRanks(Graph& graph) {
  ExpandNodes(graph, [&](const Uses& /*uses*/, const Node& node) -> std::vector<Node> {
    if (!node.Is<Normalize>() || node.op.As<Normalize>().ranks == nullptr) return {};
    return NormalizeExpander(graph, node).Expand();
  });
}

void PoolBeforeProducts(Graph& graph) {
  ExpandNodes(graph, PoolBeforeProduct);
  RemoveDeadCode(graph);
}

void ExpandIntoRegions(Graph& graph) {
  ExpandNodes(graph, ExpandGlobalPool);
  ExpandNodes(graph, ExpandNormalize);
}

void ExpandMoments(Graph& graph, bool raw_sums) {
  ExpandNodes(graph, [&](const Uses& uses, const Node& node) -> std::vector<Node> {
    if (!node.Is<Moments>()) return {};
    const auto& op = node.op.As<Moments>();
    const Expr x({node.inputs[0], op.domain}), mean({node.outputs[Moments::kMean], op.kept});
    Expansion out(graph, node);
    const auto define = [&](int output, const Extent& domain, const Expr& value) {
      out.Define(node.outputs[output], domain,
                 {value, op.kept, domain != op.kept, /*narrows=*/false});
    };
    Node* source = uses.Producer(node.inputs[0]);
    if (!raw_sums || source == nullptr ||
        !(source->Is<Convolution>() || source->Is<ConvolutionDataGrad>())) {
      define(Moments::kMean, op.domain, x * op.share());
      define(Moments::kVariance, op.domain, (x - mean) * (x - mean) * op.share());
      return std::move(out.nodes);
    }
    const ValueId sums = op.kept == Extent::PerChannel(op.domain.channels)
                             ? TakeSumsInConvolution(graph, *source)
                             : kAbsent;
    const auto sum = [&](const Expr& term, int64_t row) {
      return sums == kAbsent ? out.Statistic(op.domain, term, op.kept)
                             : Expr({sums, op.kept, row * op.kept.channels});
    };
    const Expr first = sum(x, 0), second = sum(x * x, 1);
    define(Moments::kMean, op.kept, first * op.share());
    define(Moments::kVariance, op.kept, Rectified(second * op.share() - mean * mean));
    return std::move(out.nodes);
  });
}

void JoinElementwiseOpsToRegions(Graph& graph) {
  Uses uses(graph);
  for (Node& node : graph.nodes()) JoinNeighbouringRegion(uses, node);
  std::for_each(graph.nodes().rbegin(), graph.nodes().rend(),
                [&](Node& node) { JoinNeighbouringRegion(uses, node); });
}

}  // namespace caffe::core

// In a densely connected net, each BatchNorm reads all that the one before it did, and a little
// more. Their sums over the batch are therefore taken once for each part of a Concat, and joined.
#include <set>

#include "caffe/compiler/passes/expansion.hpp"
#include "caffe/compiler/passes/passes.hpp"
#include "caffe/ops/movement/movement.hpp"
#include "caffe/ops/normalization/normalize.hpp"

namespace caffe::core {
namespace {

bool JoinsChannels(const Node* node) {
  return node != nullptr && !node->backward && node->Is<Concat>() &&
         node->op.As<Concat>().axis == 1;
}

bool NeedsSums(const Node& node) {
  return node.Is<Normalize>() && node.in(Normalize::kSums) == kAbsent &&
         node.op.As<Normalize>().statistics == Normalize::Statistics::kBatch;
}

class SumJoiner {
 public:
  explicit SumJoiner(Graph& graph) : graph_(graph) {
    const Uses uses(graph);
    std::set<ValueId> summable;
    for (const Node& node : graph.nodes()) {
      const auto part_is = [&](ValueId part) {
        return part != kAbsent && graph.value(part).desc.shape.count() > 0 &&
               graph.value(part).desc.shape.pixels() > 1 &&
               (JoinsChannels(uses.Producer(part)) ? summable.contains(part)
                                                   : FollowsConvolution(uses, part));
      };
      if (JoinsChannels(&node) && std::ranges::all_of(node.inputs, part_is))
        summable.insert(node.outputs[0]);
    }
    std::for_each(graph.nodes().rbegin(), graph.nodes().rend(), [&](const Node& node) {
      if (NeedsSums(node) && summable.contains(node.inputs[Normalize::kX]))
        wanted_.insert(node.inputs[Normalize::kX]);
      if (JoinsChannels(&node) && wanted_.contains(node.outputs[0]))
        wanted_.insert(node.inputs.begin(), node.inputs.end());
    });
  }

  /// The node, and after it those that sum its results.
  std::vector<Node> Visit(const Node& node) {
    Expansion out(graph_, node);
    out.nodes.push_back(node);
    if (NeedsSums(node) && sums_.contains(node.inputs[Normalize::kX]))
      out.nodes.front().set_in(Normalize::kSums, sums_.at(node.inputs[Normalize::kX]));
    for (const ValueId value : node.outputs) {
      if (wanted_.contains(value)) sums_[value] = Sums(value, node, out);
    }
    return std::move(out.nodes);
  }

 private:
  /// In the form of Convolution::kSums.
  ValueId Sums(ValueId value, const Node& producer, Expansion& out) {
    const Extent domain = Extent::Of(graph_.value(value).desc.shape);
    const Shape shape{2, domain.channels};
    if (JoinsChannels(&producer)) {
      std::vector<ValueId> parts = producer.inputs;
      for (ValueId& part : parts) part = sums_.at(part);
      return out.Add(producer.op, parts, {shape}).front();
    }
    if (const ValueId sums = TakeSumsInConvolution(graph_, out.nodes.front()); sums != kAbsent)
      return sums;
    const Expr x({value, domain});
    const auto sum = [&](const Expr& term) {
      return out.Statistic(domain, term, Extent::PerChannel(domain.channels)).operand().id;
    };
    return out.Add(Concat{0, {1, 1}}, {sum(x), sum(x * x)}, {shape}).front();
  }

  Graph& graph_;
  std::set<ValueId> wanted_;
  std::map<ValueId, ValueId> sums_;
};

}  // namespace

void ShareChannelSums(Graph& graph) {
  SumJoiner joiner(graph);
  ExpandNodes(graph, [&](const Uses& /*uses*/, const Node& node) { return joiner.Visit(node); });
}

}  // namespace caffe::core

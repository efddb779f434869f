// For rules that put several nodes in one's place.
#pragma once

#include <algorithm>
#include <map>
#include <utility>

#include "caffe/compiler/passes/graph.hpp"
#include "caffe/ops/expression/region.hpp"

namespace caffe::core {

/// `rule(uses, node)` returns the nodes, or none to leave it, and may mark others as erased. `uses`
/// describes the graph as it was before.
template <typename ExpandingRule>
void ExpandNodes(Graph& graph, ExpandingRule rule) {
  std::map<size_t, std::vector<Node>> expansions;
  const Uses uses(graph);
  for (size_t i = 0; i < graph.nodes().size(); ++i) {
    if (graph.nodes()[i].erased) continue;
    if (std::vector<Node> nodes = rule(uses, graph.nodes()[i]); !nodes.empty())
      expansions.emplace(i, std::move(nodes));
  }
  std::vector<Node> before = std::exchange(graph.nodes(), {});
  for (size_t i = 0; i < before.size(); ++i) {
    if (const auto found = expansions.find(i); found != expansions.end()) {
      std::ranges::move(found->second, std::back_inserter(graph.nodes()));
    } else if (!before[i].erased) {
      graph.nodes().push_back(std::move(before[i]));
    }
  }
}

/// Collects the nodes that such a rule returns. They stand for the layers of `origin`.
class Expansion {
 public:
  Expansion(Graph& graph, const Node& origin) : graph_(graph), origin_(origin) {}

  /// Appends a node, and returns its new outputs.
  std::vector<ValueId> Add(Op op, std::vector<ValueId> inputs, const std::vector<Shape>& results) {
    const bool needs_gradient = std::ranges::any_of(inputs, [&](ValueId input) {
      return input != kAbsent && graph_.value(input).needs_gradient;
    });
    std::vector<ValueId> outputs;
    outputs.reserve(results.size());
    for (const Shape& shape : results)
      outputs.push_back(
          graph_.AddValue({.desc = {shape, graph_.real()}, .needs_gradient = needs_gradient}));
    nodes.push_back({std::move(op), std::move(inputs), outputs, origin_.layer, origin_.backward});
    nodes.back().fused_layers = origin_.fused_layers;
    return outputs;
  }

  /// Appends a region that computes an existing value.
  void Define(ValueId value, const Extent& domain, const Region::Output& output) {
    auto [op, inputs] = Region::Of(domain, {output});
    Add(std::move(op), std::move(inputs), {});
    nodes.back().outputs = {value};
  }

  /// Appends a region that computes a new value without pixels, in full precision.
  Expr Statistic(const Extent& domain, const Expr& value, const Extent& kept) {
    auto [op, inputs] = Region::Of(domain, {{value, kept, kept != domain, /*narrows=*/false}});
    const Shape shape{kept.batch, kept.channels};
    return Expr({Add(std::move(op), std::move(inputs), {shape}).front(), kept});
  }

  std::vector<Node> nodes;

 private:
  Graph& graph_;
  const Node& origin_;
};

}  // namespace caffe::core

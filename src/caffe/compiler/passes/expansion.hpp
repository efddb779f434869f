#pragma once

#include <map>
#include <utility>

#include "caffe/compiler/passes/graph.hpp"

namespace caffe::core {

/// For rules that put several nodes in one's place. `rule(uses, node)` returns those, or none to
/// leave it, and may mark others as erased. `uses` describes the graph as it was before.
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

}  // namespace caffe::core

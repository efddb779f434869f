// Activation checkpointing. It runs after all fusions, so a value is computed again by the very op
// that first computed it, to the same bits. Random ops draw the same numbers, as their key is kept.
#include <algorithm>
#include <limits>
#include <tuple>
#include <utility>

#include "caffe/compiler/passes/passes.hpp"

namespace caffe::core {
namespace {

/// The elements that a forward pass holds, by the place of a node in it.
struct ForwardMemory {
  ForwardMemory(Graph& graph, int forward_nodes) : saved(forward_nodes + 1), live(saved) {
    const Uses uses(graph);
    for (int place = 0; place < forward_nodes; ++place) {
      saved[place + 1] = saved[place];
      for (const ValueId output : graph.nodes()[place].outputs) {
        if (output == kAbsent || graph.value(output).port != kNoPort) continue;
        const int64_t size = graph.value(output).desc.shape.count();
        int last = place;
        for (const Node* reader : uses.Readers(output)) {
          if (!reader->backward) last = std::max<int>(last, reader - graph.nodes().data());
        }
        if (std::ranges::any_of(uses.Readers(output), &Node::backward)) saved[place + 1] += size;
        for (int cut = place + 1; cut <= last; ++cut) live[cut] += size;
      }
    }
  }

  /// What the backward pass reads of the nodes before a place, and what passes a cut just before
  /// it.
  std::vector<int64_t> saved, live;
};

/// The places at which segments start. The peak is what passes all cuts, and one segment's values.
std::vector<int> ChooseSegments(const ForwardMemory& memory) {
  const int end = static_cast<int>(memory.saved.size()) - 1;
  std::vector<int> best;
  int64_t least = std::numeric_limits<int64_t>::max();
  for (int parts = 1; parts <= end; parts += 1 + parts / 4) {
    const int64_t budget = memory.saved[end] / parts;
    std::vector<int> starts = {0};
    int64_t kept = 0, largest = 0;
    for (int start = 0; start < end;) {
      const auto size = [&](int cut) { return memory.saved[cut] - memory.saved[start]; };
      int cut = start + 1;
      for (int later = cut + 1; later <= end && size(later) <= budget; ++later) {
        if (2 * size(cut) < budget || memory.live[later] <= memory.live[cut]) cut = later;
      }
      kept += memory.live[cut];
      largest = std::max(largest, size(cut));
      if (cut < end) starts.push_back(cut);
      start = cut;
    }
    if (kept + largest < least) std::tie(least, best) = std::pair(kept + largest, starts);
  }
  return best;
}

class Recomputer {
 public:
  Recomputer(Graph& graph, int forward_nodes)
      : graph_(graph), sources_(graph.value_count(), kKept), copies_(graph.value_count(), kAbsent) {
    const std::vector<int> starts = ChooseSegments({graph, forward_nodes});
    // The last segment's values are needed at once.
    for (int place = 0; place < forward_nodes; ++place) {
      const Node& node = graph.nodes()[place];
      const int start = *(std::ranges::upper_bound(starts, place) - 1);
      for (const ValueId input : node.inputs) {
        if (input != kAbsent && sources_[input] < start) sources_[input] = kKept;
      }
      if (start == starts.back() || !CanRepeat(node)) continue;
      for (const ValueId output : node.outputs) {
        if (output != kAbsent && !HasPort(output)) sources_[output] = place;
      }
    }
  }

  /// Appends a backward node, after those that compute its inputs again.
  void Append(Node node) {
    for (ValueId& input : node.inputs) {
      if (input == kAbsent || sources_[input] == kKept) continue;
      if (copies_[input] == kAbsent) Repeat(graph_.nodes()[sources_[input]]);
      input = copies_[input];
    }
    graph_.nodes().push_back(std::move(node));
  }

 private:
  static constexpr int kKept = -1;

  bool HasPort(ValueId id) const { return graph_.value(id).port != kNoPort; }

  /// A node may have overwritten its own input, as a recurrence does. Updates of statistics are
  /// optional, and are left out the second time.
  bool CanRepeat(const Node& node) const {
    return std::ranges::none_of(node.outputs, [&](ValueId id) {
      return id != kAbsent && HasPort(id) && !graph_.value(id).optional;
    });
  }

  void Repeat(Node node) {
    node.backward = true;
    for (ValueId& output : node.outputs) {
      if (output == kAbsent) continue;
      const Value& first = graph_.value(output);
      output = copies_[output] =
          HasPort(output) ? kAbsent
                          : graph_.AddValue({.desc = first.desc, .optional = first.optional});
    }
    Append(std::move(node));
  }

  Graph& graph_;
  /// For each value: the place of the node that can compute it again, and the value that results.
  std::vector<int> sources_;
  std::vector<ValueId> copies_;
};

}  // namespace

void CheckpointActivations(Graph& graph) {
  std::vector<Node>& nodes = graph.nodes();
  const auto forward_nodes = static_cast<int>(std::ranges::count(nodes, false, &Node::backward));
  if (forward_nodes == 0 || forward_nodes == std::ssize(nodes)) return;
  Recomputer recomputer(graph, forward_nodes);
  std::vector<Node> backward(nodes.begin() + forward_nodes, nodes.end());
  nodes.erase(nodes.begin() + forward_nodes, nodes.end());
  for (Node& node : backward) recomputer.Append(std::move(node));
  RemoveDeadCode(graph);
}

}  // namespace caffe::core

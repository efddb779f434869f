// Passes that only remove things.
#include <algorithm>
#include <numeric>

#include "caffe/compiler/passes/passes.hpp"
#include "caffe/ops/movement/movement.hpp"

namespace caffe::core {

void RemoveIdentities(Graph& graph) {
  std::vector<ValueId> stand_in(graph.value_count());
  std::iota(stand_in.begin(), stand_in.end(), 0);
  for (Node& node : graph.nodes()) {
    for (ValueId& input : node.inputs) {
      if (input != kAbsent) input = stand_in[input];
    }
    if (!node.Is<View>()) continue;
    const Value& from = graph.value(node.inputs[0]);
    const Value& to = graph.value(node.outputs[0]);
    const View& view = node.op.As<View>();
    const bool stops_gradient = view.detach && from.needs_gradient;
    if (view.copy || stops_gradient || to.visible() || to.desc.shape != from.desc.shape) continue;
    stand_in[node.outputs[0]] = node.inputs[0];
    node.erased = true;
  }
  for (Tap& tap : graph.taps()) tap.value = stand_in[tap.value];
  graph.Sweep();
}

void RemoveDeadCode(Graph& graph) {
  std::vector<bool> read(graph.value_count());
  const auto live = [&](ValueId id) {
    return id != kAbsent && (read[id] || graph.value(id).port != kNoPort);
  };
  for (size_t i = graph.nodes().size(); i-- > 0;) {
    Node& node = graph.nodes()[i];
    node.erased = std::ranges::none_of(node.outputs, live);
    if (node.erased) continue;
    for (ValueId& output : node.outputs) {
      if (output != kAbsent && graph.value(output).optional && !live(output)) output = kAbsent;
    }
    for (const ValueId input : node.inputs) {
      if (input != kAbsent) read[input] = true;
    }
  }
  graph.Sweep();
}

}  // namespace caffe::core

#include "caffe/compiler/passes/graph.hpp"

#include <algorithm>

#include "caffe/ops/movement/movement.hpp"

namespace caffe::core {

std::vector<int> Node::Layers() const {
  std::vector<int> layers = fused_layers;
  layers.push_back(layer);
  std::ranges::sort(layers);
  return layers;
}

void Node::AddLayers(const std::vector<int>& layers) {
  for (const int other : layers) {
    if (other != layer && std::ranges::count(fused_layers, other) == 0)
      fused_layers.push_back(other);
  }
}

ValueId Graph::AddValue(Value value) {
  values_.push_back(std::move(value));
  return value_count() - 1;
}

ValueId Graph::AddInput(const Shape& shape, PortId port, DType dtype) {
  return AddValue({.desc = {shape, dtype == DType::kNone ? real_ : dtype}, .port = port});
}

std::vector<ValueId> Graph::AddNode(Op op, std::vector<ValueId> inputs,
                                    const std::vector<Result>& results, int layer) {
  const bool detached = op.Is<View>() && op.As<View>().detach;
  const bool needs_gradient = !detached && std::ranges::any_of(inputs, [&](ValueId input) {
    return input != kAbsent && value(input).needs_gradient;
  });
  std::vector<ValueId> outputs;
  outputs.reserve(results.size());
  for (const Result& result : results) {
    const DType dtype = result.dtype == DType::kNone ? real_ : result.dtype;
    outputs.push_back(AddValue({.desc = {result.shape, dtype},
                                .optional = result.optional,
                                .needs_gradient = needs_gradient && IsReal(dtype)}));
  }
  nodes_.push_back({std::move(op), std::move(inputs), outputs, layer});
  return outputs;
}

void Graph::Sweep() {
  std::erase_if(nodes_, [](const Node& node) { return node.erased; });
}

std::vector<bool> Graph::Aliased() const {
  std::vector<bool> aliased(values_.size());
  for (const Value& view : values_) {
    if (view.alias_of != kAbsent) aliased[view.alias_of] = true;
  }
  return aliased;
}

void Graph::RemoveTaps(ValueId value) {
  std::erase_if(taps_, [&](const Tap& tap) { return tap.value == value; });
}

Uses::Uses(Graph& graph)
    : graph_(graph), producers_(graph.value_count()), readers_(graph.value_count()) {
  for (Node& node : graph.nodes()) Link(node);
}

void Uses::Link(Node& node) {
  producers_.resize(graph_.value_count());
  readers_.resize(graph_.value_count());
  for (const ValueId input : node.inputs) {
    if (input != kAbsent) readers_[input].push_back(&node);
  }
  for (const ValueId output : node.outputs) {
    if (output != kAbsent) producers_[output] = &node;
  }
}

void Uses::Unlink(Node& node) {
  producers_.resize(graph_.value_count());
  for (const ValueId input : node.inputs) {
    if (input != kAbsent) std::erase(readers_[input], &node);
  }
  for (const ValueId output : node.outputs) {
    if (output != kAbsent && producers_[output] == &node) producers_[output] = nullptr;
  }
}

Node* Uses::SoleReader(ValueId value) const {
  if (readers_[value].size() != 1 || graph_.value(value).visible()) return nullptr;
  return readers_[value].front();
}

void Uses::Replace(Node& at, Node fused, std::initializer_list<Node*> absorbed) {
  for (Node* node : absorbed) {
    fused.AddLayers(at.Layers());
    fused.AddLayers(node->Layers());
    Unlink(*node);
    node->erased = true;
  }
  Unlink(at);
  at = std::move(fused);
  Link(at);
}

void ApplyRules(Graph& graph, std::initializer_list<Rule> rules) {
  Uses uses(graph);
  for (Node& node : graph.nodes()) {
    for (const Rule rule : rules) {
      if (!node.erased) rule(uses, node);
    }
  }
  graph.Sweep();
}

}  // namespace caffe::core

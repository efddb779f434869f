// A list of ops over values that are each written once. Passes rewrite it in place.
#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "caffe/ops/op.hpp"

namespace caffe::core {

struct Provider;

/// Names memory outside the graph, such as a blob. What it means is up to whoever runs the graph.
using PortId = int;
inline constexpr PortId kNoPort = -1;

struct Value {
  /// Plain, until ChooseFormats.
  TensorDesc desc;
  /// Where a value that no node computes comes from, or where a computed one must end up.
  PortId port = kNoPort;
  bool optional = false;
  /// Whether it is an input that, as a rule, stays the same from run to run.
  bool parameter = false;

  bool needs_gradient = false;
  /// Holds this value's gradient if no node of the graph contributes one.
  PortId gradient_from = kNoPort;
  /// Where this value's gradient must end up.
  PortId gradient_to = kNoPort;
  /// Whether it is added to what is there, so that a gradient of zeros need not be written.
  bool gradient_adds = false;

  /// For a gradient, the value that it belongs to, whose format it prefers.
  ValueId gradient_of = kAbsent;
  /// After ChooseFormats, the value whose memory this one is a view of, and the byte it starts at.
  ValueId alias_of = kAbsent;
  size_t alias_offset = 0;

  /// Whether anything outside the graph sees the value or its gradient.
  bool visible() const {
    return port != kNoPort || gradient_from != kNoPort || gradient_to != kNoPort;
  }
};

/// A port that can get a copy of a value, should the passes leave that in memory. Since they take
/// no notice of it, it changes no result.
struct Tap {
  ValueId value;
  PortId port;
  /// Whether the copy is made.
  bool open = false;
};

struct Node {
  Op op;
  std::vector<ValueId> inputs, outputs;
  /// The layer that it came from; for a fused node, the first of them.
  int layer = 0;
  bool backward = false;
  /// Set by a pass that replaces the node; Graph::Sweep removes it.
  bool erased = false;
  /// Set by ChooseFormats.
  const Provider* provider = nullptr;
  /// The other layers whose work it does.
  std::vector<int> fused_layers;

  /// `layer` and `fused_layers`, in the net's order.
  std::vector<int> Layers() const;
  void AddLayers(const std::vector<int>& layers);

  template <typename T>
  bool Is() const {
    return op.Is<T>();
  }
  /// Absent operands at the end may be left out, which these four allow for.
  ValueId in(size_t index) const { return index < inputs.size() ? inputs[index] : kAbsent; }
  ValueId out(size_t index) const { return index < outputs.size() ? outputs[index] : kAbsent; }
  void set_in(size_t index, ValueId value) {
    if (index >= inputs.size()) inputs.resize(index + 1, kAbsent);
    inputs[index] = value;
  }
  void set_out(size_t index, ValueId value) {
    if (index >= outputs.size()) outputs.resize(index + 1, kAbsent);
    outputs[index] = value;
  }
};

/// Called while an Error that one layer's node caused is being handled, to throw it again with the
/// layer's name.
using Blame = std::function<void(int layer)>;

class Graph {
 public:
  /// `real` is the type of the net's blobs.
  explicit Graph(DType real) : real_(real) {}
  DType real() const { return real_; }

  ValueId AddValue(Value value);
  /// Adds a value that no node computes.
  ValueId AddInput(const Shape& shape, PortId port, DType dtype = DType::kNone);
  /// Appends a node, and returns its new outputs.
  std::vector<ValueId> AddNode(Op op, std::vector<ValueId> inputs,
                               const std::vector<Result>& results, int layer = 0);

  /// References to values stay valid as values are added.
  Value& value(ValueId id) { return values_[id]; }
  const Value& value(ValueId id) const { return values_[id]; }
  int value_count() const { return static_cast<int>(values_.size()); }

  /// In an order in which they can run; all forward nodes precede all backward ones.
  std::vector<Node>& nodes() { return nodes_; }
  const std::vector<Node>& nodes() const { return nodes_; }
  void Sweep();
  /// For each value, whether another is a view of it. Readers of that are not among its own.
  std::vector<bool> Aliased() const;

  std::vector<Tap>& taps() { return taps_; }
  const std::vector<Tap>& taps() const { return taps_; }
  /// A pass that makes a value hold something else must call this.
  void RemoveTaps(ValueId value);

 private:
  DType real_;
  std::deque<Value> values_;
  std::vector<Node> nodes_;
  std::vector<Tap> taps_;
};

/// Who computes and who reads each value, for as long as no node is added or swept.
class Uses {
 public:
  explicit Uses(Graph& graph);

  Graph& graph() const { return graph_; }
  Node* Producer(ValueId value) const { return producers_[value]; }
  const std::vector<Node*>& Readers(ValueId value) const { return readers_[value]; }
  /// Null if several operands read the value, or if anything outside the graph sees it.
  Node* SoleReader(ValueId value) const;

  /// Puts `fused` in the place of the node `at`, and erases the nodes of `absorbed`. If there are
  /// any, it stands for their layers and for those of `at`.
  void Replace(Node& at, Node fused, std::initializer_list<Node*> absorbed);

 private:
  void Link(Node& node);
  void Unlink(Node& node);

  Graph& graph_;
  std::vector<Node*> producers_;
  std::vector<std::vector<Node*>> readers_;
};

/// Looks at one node, and fuses it with a neighbour if it can.
using Rule = void (*)(Uses&, Node&);

/// Tries each rule on each node, in order.
void ApplyRules(Graph& graph, std::initializer_list<Rule> rules);

}  // namespace caffe::core

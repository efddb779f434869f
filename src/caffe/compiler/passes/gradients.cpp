// Reverse-mode differentiation of a graph.
#include <algorithm>
#include <set>
#include <utility>

#include "caffe/compiler/passes/passes.hpp"
#include "caffe/error.hpp"
#include "caffe/ops/elementwise.hpp"
#include "caffe/ops/movement/movement.hpp"
#include "caffe/ops/product/convolution.hpp"
#include "caffe/ops/random.hpp"
#include "caffe/ops/recurrent.hpp"

namespace caffe::core {
namespace {

class GraphTape : public Tape {
 public:
  explicit GraphTape(Graph& graph) : graph_(graph), terms_(graph.value_count()) {
    for (ValueId id = 0; id < graph.value_count(); ++id)
      written_.insert(graph.value(id).gradient_to);
  }

  void Differentiate(const Node& node) {
    node_ = &node;
    layer_ = node.layer;
    const bool wanted = std::ranges::any_of(node.inputs, [&](ValueId input) {
      return input != kAbsent && graph_.value(input).needs_gradient;
    });
    const bool detached = node.Is<View>() && node.op.As<View>().detach;
    dy_.clear();
    for (const ValueId output : node.outputs) dy_.push_back(FinishGradient(output));
    if (!wanted || detached || std::ranges::count(dy_, kAbsent) == std::ssize(dy_)) return;
    if (!node.op.differentiable()) {
      throw Error("it has no gradient, but the loss depends on it; set propagate_down: false");
    }
    node.op.Differentiate(*this);
  }

  /// The gradient of a value whose readers have all been differentiated, sent to its port.
  ValueId FinishGradient(ValueId id) {
    if (id == kAbsent) return kAbsent;
    Value& value = graph_.value(id);
    const PortId from = std::exchange(value.gradient_from, kNoPort);
    const PortId to = std::exchange(value.gradient_to, kNoPort);
    if (!value.needs_gradient) return kAbsent;

    ValueId gradient = terms_[id].empty() ? Seed(id, from) : SumTerms(id);
    if (to == kNoPort) return gradient;
    if (gradient == kAbsent) {
      if (!value.gradient_adds) graph_.value(Add(Fill{}, {kAbsent}, id)).port = to;
      return kAbsent;
    }
    if (graph_.value(gradient).port != kNoPort) gradient = Add(View{}, {gradient}, id);
    graph_.value(gradient).port = to;
    return gradient;
  }

  ValueId in(int index) const override { return At(node_->inputs, index); }
  ValueId out(int index) const override { return At(node_->outputs, index); }
  ValueId dy(int index) const override { return At(dy_, index); }
  bool Wants(int input) const override {
    return in(input) != kAbsent && graph_.value(in(input)).needs_gradient;
  }

  void Emit(Op op, std::vector<ValueId> inputs, const std::vector<int>& gradients_of) override {
    if (std::ranges::none_of(gradients_of, [&](int input) { return Wants(input); })) return;
    std::vector<ValueId> outputs;
    outputs.reserve(gradients_of.size());
    for (const int input : gradients_of) {
      outputs.push_back(Wants(input) ? NewGradient(in(input)) : kAbsent);
    }
    Append(std::move(op), std::move(inputs), outputs);
    graph_.nodes().back().fused_layers = node_->fused_layers;
    for (size_t k = 0; k < outputs.size(); ++k) Pass(gradients_of[k], outputs[k]);
  }

  void Pass(int input, ValueId gradient) override {
    if (!Wants(input)) return;
    std::vector<ValueId>& terms = terms_[in(input)];
    terms.push_back(gradient);
    if (terms.size() == kMostTerms) terms = {SumTerms(in(input))};
  }

 private:
  static constexpr size_t kMostTerms = 4;

  static ValueId At(const std::vector<ValueId>& values, int index) {
    return index >= 0 && index < std::ssize(values) ? values[index] : kAbsent;
  }

  ValueId NewGradient(ValueId of) {
    return graph_.AddValue(
        {.desc = {graph_.value(of).desc.shape, graph_.real()}, .gradient_of = of});
  }

  void Append(Op op, std::vector<ValueId> inputs, std::vector<ValueId> outputs) {
    graph_.nodes().push_back(
        {std::move(op), std::move(inputs), std::move(outputs), layer_, /*backward=*/true});
  }

  ValueId Add(Op op, std::vector<ValueId> inputs, ValueId gradient_of) {
    const ValueId result = NewGradient(gradient_of);
    Append(std::move(op), std::move(inputs), {result});
    return result;
  }

  ValueId Seed(ValueId of, PortId port) {
    if (port == kNoPort) return kAbsent;
    const ValueId seed = NewGradient(of);
    graph_.value(seed).port = port;
    // An in-place layer's gradient goes where it came from.
    return written_.contains(port) ? Add(View{.copy = true}, {seed}, of) : seed;
  }

  ValueId SumTerms(ValueId of) {
    const std::vector<ValueId> terms = terms_[of];
    if (terms.size() == 1) return terms[0];
    if (terms.size() == 2) return Add(WeightedSum{}, terms, of);
    return terms.size() == 3 ? Add(SumOf<3>{}, terms, of) : Add(SumOf<4>{}, terms, of);
  }

  Graph& graph_;
  std::vector<std::vector<ValueId>> terms_;  // What each value's readers have contributed.
  std::set<PortId> written_;
  const Node* node_ = nullptr;
  int layer_ = 0;
  std::vector<ValueId> dy_;
};

/// The gradient of a recurrence's weights is one product with that of its drive. A gradient rule
/// cannot emit it, since it does not learn the values that it makes.
void SplitOffRecurrentWeightGrads(Graph& graph) {
  for (Node& node : std::exchange(graph.nodes(), {})) {
    if (!node.Is<Grad<Recurrence>>()) {
      graph.nodes().push_back(std::move(node));
      continue;
    }
    const ValueId dweights = node.outputs[Recurrence::kDWeights];
    const ValueId carried = node.inputs[Recurrence::kSavedH];
    node.inputs.pop_back();
    node.outputs.pop_back();
    ValueId& ddrive = node.outputs[Recurrence::kDDrive];
    if (ddrive == kAbsent)
      ddrive = graph.AddValue({.desc = graph.value(node.inputs[Recurrence::kSavedSums]).desc});
    graph.nodes().push_back(node);
    if (dweights == kAbsent) continue;
    graph.nodes().push_back(
        {InnerProductWeightGrad{}, {carried, ddrive}, {dweights}, node.layer, /*backward=*/true});
  }
}

}  // namespace

void AddGradients(Graph& graph, const Blame& blame) {
  const int forward_values = graph.value_count();
  std::vector<size_t> first_readers(forward_values);
  for (size_t i = graph.nodes().size(); i-- > 0;) {
    for (const ValueId input : graph.nodes()[i].inputs) {
      if (input != kAbsent) first_readers[input] = i;
    }
  }
  GraphTape tape(graph);
  for (size_t i = graph.nodes().size(); i-- > 0;) {
    const Node node = graph.nodes()[i];  // A copy, since the list grows.
    try {
      tape.Differentiate(node);
    } catch (const Error&) {
      blame(node.layer);
    }
    // A shared parameter's terms are added up at once, so that ranks can send the sum early.
    for (const ValueId input : node.inputs) {
      if (input == kAbsent || first_readers[input] != i || !graph.value(input).parameter) continue;
      if (graph.value(input).gradient_to != kNoPort) tape.FinishGradient(input);
    }
  }
  for (ValueId id = 0; id < forward_values; ++id) {
    if (graph.value(id).gradient_to != kNoPort) tape.FinishGradient(id);
    graph.value(id).needs_gradient = false;
  }
  SplitOffRecurrentWeightGrads(graph);
}

}  // namespace caffe::core

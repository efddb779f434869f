// What works on each channel by itself can be done to a Concat's parts or to its result, whichever
// is cheaper.
#include <algorithm>

#include "caffe/compiler/passes/expansion.hpp"
#include "caffe/compiler/passes/passes.hpp"
#include "caffe/ops/movement/movement.hpp"
#include "caffe/ops/movement/shuffle.hpp"
#include "caffe/ops/product/convolution.hpp"

namespace caffe::core {
namespace {

/// The result of the Concat that joins these values' channels, if there is one.
ValueId JoinedChannels(const Uses& uses, const std::vector<ValueId>& parts) {
  for (const Node* reader : uses.Readers(parts[0])) {
    if (!reader->backward && reader->Is<Concat>() && reader->op.As<Concat>().axis == 1 &&
        reader->inputs == parts)
      return reader->outputs[0];
  }
  return kAbsent;
}

/// The gradients of the parts' ReLUs and biases are taken at once, before the gradient is cut.
/// There they can move on, above a pool or into the convolution that wrote it.
std::vector<Node> GateBeforeSlice(const Uses& uses, const Node& slice) {
  if (!slice.backward || !slice.Is<Slice>() || slice.op.As<Slice>().axis != 1) return {};
  std::vector<Node*> gates;
  std::vector<ValueId> rectified, gated, biases;
  for (const ValueId part : slice.outputs) {
    Node* gate = part == kAbsent ? nullptr : uses.SoleReader(part);
    if (gate == nullptr || !gate->Is<BiasGrad>() || gate->inputs[BiasGrad::kY] == kAbsent)
      return {};
    gates.push_back(gate);
    rectified.push_back(gate->inputs[BiasGrad::kY]);
    gated.push_back(gate->outputs[BiasGrad::kDz]);
    biases.push_back(gate->outputs[BiasGrad::kDBias]);
  }
  const ValueId whole = JoinedChannels(uses, rectified);
  // Outside the graph, it could be overwritten between the two passes.
  if (whole == kAbsent || uses.graph().value(whole).port != kNoPort) return {};

  Graph& graph = uses.graph();
  const TensorDesc desc = graph.value(whole).desc;
  const ValueId dz = graph.AddValue({.desc = desc, .gradient_of = whole});
  const ValueId sums = graph.AddValue({.desc = {{desc.shape[1]}, graph.real()}});
  Node all_gates{BiasGrad{}, {slice.inputs[0], whole}, {sums, dz}, slice.layer, /*backward=*/true};
  for (Node* gate : gates) {
    all_gates.AddLayers(gate->Layers());
    gate->erased = true;
  }
  return {all_gates,
          {slice.op, {dz}, gated, slice.layer, /*backward=*/true},
          {Slice{0, slice.op.As<Slice>().sizes}, {sums}, biases, slice.layer, /*backward=*/true}};
}

/// A shuffle reads the parts of the Concat before it, and writes those of the Slice after it.
void AbsorbIntoShuffle(Uses& uses, Node& shuffle) {
  if (!shuffle.Is<ShuffleChannels>()) return;
  const auto of_channels = [](const auto& op) {
    return op.axis == 1 && op.sizes.size() <= ShuffleChannels::kMostParts;
  };
  ShuffleChannels op = shuffle.op.As<ShuffleChannels>();
  Node* concat = uses.Producer(shuffle.inputs[0]);
  if (concat != nullptr && concat->Is<Concat>() && of_channels(concat->op.As<Concat>()) &&
      uses.SoleReader(shuffle.inputs[0]) == &shuffle) {
    op.input_sizes = concat->op.As<Concat>().sizes;
    uses.Replace(shuffle, {op, concat->inputs, shuffle.outputs, shuffle.layer}, {concat});
  }
  Node* slice = uses.SoleReader(shuffle.outputs[0]);
  if (slice != nullptr && slice->Is<Slice>() && of_channels(slice->op.As<Slice>())) {
    op.output_sizes = slice->op.As<Slice>().sizes;
    uses.Replace(shuffle, {op, shuffle.inputs, slice->outputs, shuffle.layer}, {slice});
  }
}

}  // namespace

void FuseShuffles(Graph& graph) { ApplyRules(graph, {AbsorbIntoShuffle}); }

void HoistGatesAboveSlices(Graph& graph) { ExpandNodes(graph, GateBeforeSlice); }

}  // namespace caffe::core

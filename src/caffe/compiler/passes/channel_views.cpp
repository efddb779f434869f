// Convolutions write their parts of a Concat in place, and read those of its gradient in place.
#include <algorithm>

#include "caffe/compiler/passes/passes.hpp"
#include "caffe/ops/movement/movement.hpp"
#include "caffe/ops/product/convolution.hpp"

namespace caffe::core {
namespace {

bool WritesChannelViews(const Node* node) {
  return node != nullptr && node->provider->backend == Backend::kCuda && node->Is<Convolution>() &&
         node->outputs.size() == 1 && node->in(Convolution::kAddend) == kAbsent;
}

bool ReadsChannelView(const Node& node, ValueId part) {
  if (node.provider->backend != Backend::kCuda || std::ranges::count(node.inputs, part) != 1)
    return false;
  return (node.Is<ConvolutionDataGrad>() && node.inputs[ConvolutionDataGrad::kDy] == part) ||
         (node.Is<ConvolutionWeightGrad>() && node.inputs[ConvolutionWeightGrad::kDy] == part);
}

}  // namespace

void PlaceInChannelViews(Graph& graph) {
  const std::vector<bool> aliased = graph.Aliased();
  const Uses uses(graph);
  for (Node& node : graph.nodes()) {
    const bool joins = node.Is<Concat>();
    if (!joins && !node.Is<Slice>()) continue;
    const ValueId whole = joins ? node.outputs[0] : node.inputs[0];
    const std::vector<ValueId>& parts = joins ? node.inputs : node.outputs;
    const TensorDesc& desc = graph.value(whole).desc;
    const auto movable = [&](ValueId part) {
      if (part == kAbsent || aliased[part] || graph.value(part).visible()) return false;
      // Kernels move 16 bytes at a time.
      if (graph.value(part).desc.shape.channels() * SizeOf(desc.dtype) % 16 != 0) return false;
      if (joins) return uses.SoleReader(part) == &node && WritesChannelViews(uses.Producer(part));
      return std::ranges::all_of(
          uses.Readers(part), [&](const Node* reader) { return ReadsChannelView(*reader, part); });
    };
    const int axis = joins ? node.op.As<Concat>().axis : node.op.As<Slice>().axis;
    if (axis != 1 || !desc.channels_last() || graph.value(whole).visible() ||
        !std::ranges::all_of(parts, movable)) {
      continue;
    }
    size_t offset = 0;
    for (const ValueId id : parts) {
      Value& part = graph.value(id);
      part.alias_of = whole;
      part.alias_offset = offset;
      part.desc.layout.pitch = static_cast<int>(desc.shape.channels());
      offset += part.desc.shape.channels() * SizeOf(desc.dtype);
    }
    node.erased = true;
  }
  graph.Sweep();
}

}  // namespace caffe::core

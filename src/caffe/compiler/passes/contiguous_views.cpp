// Where each part of a Concat or a Slice is one range of the whole's memory, as with the channels
// of a single image, the parts simply live there. Any kernel can read and write such a view.
#include <algorithm>
#include <set>

#include "caffe/compiler/passes/memory/schedule.hpp"
#include "caffe/compiler/passes/passes.hpp"
#include "caffe/ops/movement/movement.hpp"

namespace caffe::core {

/// Whether `part` has the layout of `whole`, and can lie inside it without gaps.
static bool IsOneRangeOf(const TensorDesc& part, const TensorDesc& whole, int axis, bool last) {
  constexpr size_t kAlignment = 16;
  return part.dtype == whole.dtype && part.layout == whole.layout && part.bytes() > 0 &&
         (axis == 0 || (axis == 1 && whole.shape[0] == 1 && (last || !part.padded()))) &&
         (last || part.bytes() % kAlignment == 0);
}

void PlaceInContiguousViews(Graph& graph) {
  const Uses uses(graph);
  for (Node& node : graph.nodes()) {
    const bool joins = node.Is<Concat>();
    if (!joins && !node.Is<Slice>()) continue;
    const int axis = joins ? node.op.As<Concat>().axis : node.op.As<Slice>().axis;
    const ValueId whole = joins ? node.outputs[0] : node.inputs[0];
    const std::vector<ValueId>& parts = joins ? node.inputs : node.outputs;
    // What the forward pass saves must not share its lifetime with what the backward pass writes.
    const auto movable = [&](ValueId id) {
      return id != kAbsent && graph.value(id).port == kNoPort &&
             graph.value(id).alias_of == kAbsent && uses.Producer(id) != nullptr &&
             uses.Producer(id)->backward == node.backward &&
             IsOneRangeOf(graph.value(id).desc, graph.value(whole).desc, axis, id == parts.back());
    };
    if (whole == kAbsent || graph.value(MemoryOwner(graph, whole)).port != kNoPort ||
        !std::ranges::all_of(parts, movable) ||
        std::set(parts.begin(), parts.end()).size() != parts.size()) {
      continue;
    }
    size_t offset = 0;
    for (const ValueId id : parts) {
      Value& part = graph.value(id);
      part.alias_of = whole;
      part.alias_offset = std::exchange(offset, offset + part.desc.bytes());
    }
    node.erased = true;
  }
  graph.Sweep();
}

}  // namespace caffe::core

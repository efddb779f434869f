#include <algorithm>
#include <map>
#include <utility>

#include "caffe/compiler/passes/memory/schedule.hpp"
#include "caffe/compiler/passes/passes.hpp"
#include "caffe/ops/movement/movement.hpp"

namespace caffe::core {

void CopyTappedValues(Graph& graph, const Target& target) {
  if (graph.taps().empty()) return;
  std::map<ValueId, size_t> last_writers;
  for (size_t i = 0; i < graph.nodes().size() && !graph.nodes()[i].backward; ++i) {
    for (const ValueId output : graph.nodes()[i].outputs) {
      if (output != kAbsent) last_writers[MemoryOwner(graph, output)] = i;
    }
  }
  std::erase_if(graph.taps(), [&](const Tap& tap) {
    return !last_writers.contains(MemoryOwner(graph, tap.value));
  });

  std::multimap<size_t, Node, std::greater<>> copies;  // By the node that they follow.
  for (const Tap& tap : graph.taps()) {
    if (!tap.open) continue;
    TensorDesc desc = graph.value(tap.value).desc;
    desc.layout.pitch = 0;
    const size_t writer = last_writers.at(MemoryOwner(graph, tap.value));
    Node copy{Convert{},
              {tap.value},
              {graph.AddValue({.desc = desc, .port = tap.port})},
              graph.nodes()[writer].layer};
    Signature signature = SignatureOf(graph, copy);
    copy.provider = &ChooseProvider(copy.op, target, signature);
    copies.emplace(writer, std::move(copy));
  }
  for (auto& [writer, copy] : copies) {
    graph.nodes().insert(graph.nodes().begin() + static_cast<ptrdiff_t>(writer) + 1,
                         std::move(copy));
  }
}

}  // namespace caffe::core

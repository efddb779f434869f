// The parts of a Concat or a Slice of channels become views of the whole, so that nothing is
// copied.
#include <algorithm>

#include "caffe/compiler/passes/expansion.hpp"
#include "caffe/compiler/passes/passes.hpp"
#include "caffe/ops/movement/movement.hpp"
#include "caffe/ops/normalization/normalize.hpp"
#include "caffe/ops/pooling/pooling.hpp"
#include "caffe/ops/product/batch_fold.hpp"
#include "caffe/ops/product/fused_product.hpp"

namespace caffe::core {
namespace {

bool IsPool(const Node& node) {
  return node.Is<MaxPool>() || node.Is<AveragePool>() || node.Is<Grad<MaxPool>>() ||
         node.Is<Grad<AveragePool>>();
}

/// Whether the CUDA back end's kernel for the node takes a view as that input.
bool ReadsView(const Node& node, int input, const Extent& extent) {
  using Back = ConvolutionDataGrad;
  if (node.Is<Region>()) {
    const auto& op = node.op.As<Region>();
    return op.domain == extent && op.inputs[input].extent == extent;
  }
  if (node.Is<Grad<Normalize>>()) return true;
  if (node.Is<ConvolutionWeightGrad>()) return true;
  if (node.Is<Back>()) return input == Back::kDy || input == Back::kGate || input == Back::kPartner;
  return input == 0 &&
         (node.Is<Convolution>() || node.Is<FusedProduct>() || node.Is<FusedPrologue>() ||
          node.Is<Normalize>() || node.Is<NormalizeAndGram>() || IsPool(node));
}

/// Likewise for an output.
bool WritesView(const Node& node, int output, const Extent& extent) {
  if (node.Is<Region>()) return node.op.As<Region>().domain == extent;
  if (node.Is<FusedProduct>()) return node.op.As<FusedProduct>().region.domain == extent;
  if (output != 0) return false;
  if (node.Is<Convolution>()) return node.in(Convolution::kAddend) == kAbsent;
  if (node.Is<ConvolutionDataGrad>()) return node.in(ConvolutionDataGrad::kAddend) == kAbsent;
  return node.Is<Normalize>() || IsPool(node);
}

class ViewPlacer {
 public:
  explicit ViewPlacer(Graph& graph) : graph_(graph), uses_(graph), aliased_(graph.Aliased()) {}

  /// Returns the nodes that copy the parts which cannot be views, or nothing to keep the node.
  std::optional<std::vector<Node>> Place(const Node& node) {
    if (!Dissolves(node)) return std::nullopt;
    const bool joins = node.Is<Concat>();
    const ValueId whole = joins ? node.outputs[0] : node.inputs[0];
    const std::vector<ValueId>& parts = joins ? node.inputs : node.outputs;
    const TensorDesc desc = graph_.value(whole).desc;
    const auto movable = [&](ValueId part) { return Movable(part, node); };
    if (desc.layout.pitch == 0 && std::ranges::none_of(parts, movable)) return std::nullopt;

    std::vector<Node> copies;
    size_t offset = 0;
    for (const ValueId part : parts) {
      const ValueId id = movable(part) ? part : graph_.AddValue({.desc = graph_.value(part).desc});
      Value& view = graph_.value(id);
      view.alias_of = whole;
      view.alias_offset = offset;
      view.desc.layout.pitch = static_cast<int>(desc.pitch());
      offset += view.desc.shape.channels() * SizeOf(desc.dtype);
      if (id == part) continue;
      Node& copy = copies.emplace_back(
          Node{Convert{}, {joins ? part : id}, {joins ? id : part}, node.layer, node.backward});
      Signature signature = SignatureOf(graph_, copy);
      copy.provider = &ChooseProvider(copy.op, {Device::kGpu}, signature);
    }
    return copies;
  }

 private:
  /// Whether this is a Concat or Slice whose parts could all lie in its whole.
  bool Dissolves(const Node& node) const {
    const bool joins = node.Is<Concat>();
    if ((!joins && !node.Is<Slice>()) || node.provider->backend != Backend::kCuda) return false;
    const Value& whole = graph_.value(joins ? node.outputs[0] : node.inputs[0]);
    const auto fits = [&](ValueId part) {  // Kernels move eight channels at a time.
      if (part == kAbsent) return false;
      const int64_t channels = graph_.value(part).desc.shape.channels();
      return channels > 0 && channels % 8 == 0;
    };
    return (joins ? node.op.As<Concat>().axis : node.op.As<Slice>().axis) == 1 &&
           whole.desc.channels_last() && whole.desc.shape.pixels() > 1 && !whole.visible() &&
           std::ranges::all_of(joins ? node.inputs : node.outputs, fits);
  }

  bool Movable(ValueId part, const Node& owner) const {
    const Value& value = graph_.value(part);
    const Node* producer = uses_.Producer(part);
    if (producer == nullptr || aliased_[part] || value.visible() || value.alias_of != kAbsent)
      return false;
    const Extent extent = Extent::Of(value.desc.shape);
    const auto all_accept = [&](const Node& node, const std::vector<ValueId>& operands,
                                auto accepts) {
      for (int i = 0; i < std::ssize(operands); ++i) {
        if (operands[i] == part && !accepts(node, i, extent)) return false;
      }
      return node.provider->backend == Backend::kCuda;
    };
    const auto reads = [&](const Node* reader) {
      if (reader == &owner) return std::ranges::count(owner.inputs, part) == 1;
      return all_accept(*reader, reader->inputs, ReadsView) ||
             (owner.Is<Slice>() && reader->Is<Slice>() && Dissolves(*reader));
    };
    const bool written = producer == &owner ||
                         all_accept(*producer, producer->outputs, WritesView) ||
                         (producer->Is<Concat>() && Dissolves(*producer));
    return written && std::ranges::all_of(uses_.Readers(part), reads);
  }

  Graph& graph_;
  const Uses uses_;
  const std::vector<bool> aliased_;
};

}  // namespace

void PlaceInChannelViews(Graph& graph) {
  ViewPlacer placer(graph);
  std::map<const Node*, std::vector<Node>> copies;
  const auto place = [&](Node& node) {
    if (std::optional<std::vector<Node>> nodes = placer.Place(node)) {
      node.erased = nodes->empty();
      copies.emplace(&node, std::move(*nodes));
    }
  };
  // A whole that is a part of another is placed first.
  std::for_each(graph.nodes().rbegin(), graph.nodes().rend(), [&](Node& node) {
    if (node.Is<Concat>()) place(node);
  });
  for (Node& node : graph.nodes()) {
    if (node.Is<Slice>()) place(node);
  }
  ExpandNodes(graph, [&](const Uses& /*uses*/, const Node& node) { return copies[&node]; });
}

}  // namespace caffe::core

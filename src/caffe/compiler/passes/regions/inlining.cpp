// Decides which of the values between regions are stored, and which are computed where they are
// read. Afterwards each region has one output.
#include "caffe/compiler/passes/expansion.hpp"
#include "caffe/compiler/passes/passes.hpp"
#include "caffe/ops/expression/instructions.hpp"

namespace caffe::core {
namespace {

/// These bound a kernel's registers, and the work that is done twice.
constexpr size_t kMostInlined = 80, kMostInlinedOperands = 20, kMostRecomputed = 32;

std::vector<Node> OneRegionForEachOutput(const Uses& uses, const Node& node) {
  if (!node.Is<Region>()) return {};
  const auto& op = node.op.As<Region>();
  Expansion out(uses.graph(), node);
  std::vector<Region::Output> outputs = op.OutputsOver(node.inputs);
  for (size_t k = 0; k < outputs.size(); ++k) {
    outputs[k].value = WithoutDerivatives(outputs[k].value);
    if (node.out(k) != kAbsent) out.Define(node.outputs[k], op.domain, outputs[k]);
  }
  return std::move(out.nodes);
}

Region::Output OutputOf(const Node& node) {
  return node.op.As<Region>().OutputsOver(node.inputs).front();
}

class Inliner {
 public:
  Inliner(Graph& graph, bool recompute) : graph_(graph), uses_(graph), recompute_(recompute) {}

  /// Values of a reader's own size, which then need not be stored at all.
  void InlineWholeTensors() {
    std::vector<bool> inlined(graph_.value_count());
    ForEachRegion([&](Node& node) {
      Inline(node, [&](const Node& producer) { return bool{inlined[producer.outputs[0]]}; });
      inlined[node.outputs[0]] = CheaperToInline(node);
    });
  }

  /// Values that broadcast, such as a channel's coefficients. A kernel hoists them out of its loop,
  /// which saves a launch. The backward pass reads what the forward pass stored.
  void InlineBroadcastValues(bool keep_by_image) {
    ForEachRegion([&](Node& node) {
      Inline(
          node,
          [&](const Node& producer) {
            const Extent &from = producer.op.As<Region>().domain, &to = node.op.As<Region>().domain;
            return producer.backward == node.backward && from != to &&
                   !(keep_by_image && from.batch > 1 && to.pixels > 1);
          },
          /*through_peers=*/true);
    });
  }

 private:
  template <typename Visit>
  void ForEachRegion(Visit visit) {
    for (Node& node : graph_.nodes()) {
      if (node.Is<Region>()) visit(node);
    }
  }

  /// The region that computes just this operand, element by element, unseen from outside.
  const Node* InlinableProducer(const Operand& operand) const {
    const Node* producer = uses_.Producer(operand.id);
    if (producer == nullptr || !producer->Is<Region>() || graph_.value(operand.id).visible())
      return nullptr;
    const Region::Output& output = producer->op.As<Region>().outputs.front();
    return !output.summed && output.extent == operand.extent && operand.offset == 0 ? producer
                                                                                    : nullptr;
  }

  bool CheaperToInline(const Node& node) const {
    const auto& op = node.op.As<Region>();
    const ValueId value = node.outputs[0];
    bool read_backward = false;
    for (const Node* reader : uses_.Readers(value)) {
      if (!reader->Is<Region>() || reader->op.As<Region>().domain != op.domain) return false;
      read_backward |= reader->backward != node.backward;
    }
    if (!read_backward && uses_.Readers(value).size() == 1) return true;
    if (!recompute_ || Instructions(ValuesOf(op.outputs)).list.size() > kMostRecomputed)
      return false;
    const auto tensors = std::ranges::count(op.inputs, op.domain, &Operand::extent);
    if (!read_backward) return tensors <= 2;
    // What lies outside the graph may change between the two passes.
    const auto outside = [&](ValueId input) { return graph_.value(input).port != kNoPort; };
    return tensors <= 1 && std::ranges::none_of(node.inputs, outside);
  }

  /// Replaces the node's operands by their formulas, where `wanted(their producer)`. With
  /// `through_peers`, also those that such a formula reads in turn.
  void Inline(Node& node, const std::function<bool(const Node&)>& wanted,
              bool through_peers = false) {
    for (bool again = true; again;) {
      Node merged = node;
      Region::Output output = OutputOf(node);
      bool changed = false;
      const auto formula = [&](const Expr& leaf) -> std::optional<Expr> {
        if (leaf.primitive() != Primitive::kOperand) return std::nullopt;
        const Node* producer = InlinableProducer(leaf.operand());
        if (producer == nullptr || !wanted(*producer)) return std::nullopt;
        if (producer->backward == node.backward) merged.AddLayers(producer->Layers());
        changed = true;
        return OutputOf(*producer).value;
      };
      output.value = Substitute({output.value}, formula).front();
      auto [op, inputs] = Region::Of(node.op.As<Region>().domain, {output});
      if (!changed || inputs.size() > kMostInlinedOperands ||
          Instructions({output.value}).list.size() > kMostInlined) {
        return;
      }
      merged.op = std::move(op);
      merged.inputs = std::move(inputs);
      uses_.Replace(node, std::move(merged), {});
      again = through_peers;
    }
  }

  Graph& graph_;
  Uses uses_;
  bool recompute_;
};

}  // namespace

void InlineRegions(Graph& graph, bool recompute, bool keep_by_image) {
  ExpandNodes(graph, OneRegionForEachOutput);
  RemoveDeadCode(graph);
  Inliner inliner(graph, recompute);
  inliner.InlineWholeTensors();
  inliner.InlineBroadcastValues(keep_by_image);
  RemoveDeadCode(graph);
}

}  // namespace caffe::core

// Chooses a dtype and layout for every value, one node at a time.
#include <unordered_map>
#include <utility>

#include "caffe/compiler/passes/memory/schedule.hpp"
#include "caffe/compiler/passes/passes.hpp"
#include "caffe/error.hpp"
#include "caffe/ops/expression/expr.hpp"
#include "caffe/ops/movement/gather.hpp"
#include "caffe/ops/movement/movement.hpp"
#include "caffe/ops/movement/transpose.hpp"
#include "caffe/ops/random.hpp"

namespace caffe::core {

Signature SignatureOf(const Graph& graph, const Node& node) {
  const auto formats = [&](const std::vector<ValueId>& values) {
    std::vector<TensorDesc> descs;
    descs.reserve(values.size());
    for (const ValueId id : values)
      descs.push_back(id == kAbsent ? TensorDesc{} : graph.value(id).desc);
    return descs;
  };
  return {formats(node.inputs), formats(node.outputs)};
}

namespace {

class FormatChooser {
 public:
  FormatChooser(Graph& graph, const Target& target) : graph_(graph), target_(target) {}

  void Visit(Node node) {
    for (const ValueId input : node.inputs) {
      if (input != kAbsent && !Computed(input)) InheritFormat(input);
    }
    if (node.Is<View>()) return VisitView(node);
    if (node.Is<Transpose>() && target_.tuned && TransposeByLayout(node)) return;
    for (const ValueId output : node.outputs) {
      if (output != kAbsent) InheritFormat(output);
    }
    Signature chosen = SignatureOf(graph_, node);
    node.provider = &ChooseProvider(node.op, target_, chosen);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] != kAbsent) node.inputs[i] = As(node.inputs[i], chosen.in[i], node);
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] != kAbsent) Define(node.outputs[i], chosen.out[i]);
    }
    graph_.nodes().push_back(std::move(node));
  }

  /// A port's view is converted inside the graph, unlike the port itself.
  void ForgetConvertedPorts() {
    std::erase_if(versions_, [&](const auto& each) {
      ValueId root = each.first;
      while (graph_.value(root).alias_of != kAbsent) root = graph_.value(root).alias_of;
      return root != each.first && !Computed(root);
    });
  }

 private:
  bool Computed(ValueId id) const { return id < std::ssize(computed_) && computed_[id]; }

  void Define(ValueId id, const TensorDesc& desc) {
    graph_.value(id).desc = desc;
    computed_.resize(graph_.value_count());
    computed_[id] = true;
  }

  void InheritFormat(ValueId id) {
    Value& value = graph_.value(id);
    if (value.gradient_of != kAbsent) value.desc = graph_.value(value.gradient_of).desc;
  }

  /// The value in another format. What comes from a port is asked for again in that format, so
  /// that its owner can keep the converted copy from one run to the next.
  ValueId As(ValueId id, const TensorDesc& desc, const Node& reader) {
    if (graph_.value(id).desc == desc) return id;
    for (const ValueId known : versions_[id]) {
      if (graph_.value(known).desc == desc) return known;
    }
    const ValueId version = graph_.AddValue({.desc = desc});
    if (Computed(id)) {
      AppendConvert(id, version, reader);
    } else {
      graph_.value(version).port = graph_.value(id).port;
    }
    versions_[id].push_back(version);
    return version;
  }

  void AppendConvert(ValueId from, ValueId to, const Node& cause) {
    Node node{Convert{}, {from}, {to}, cause.layer, cause.backward};
    Signature signature = SignatureOf(graph_, node);
    node.provider = &ChooseProvider(node.op, target_, signature);
    Define(to, signature.out[0]);
    graph_.nodes().push_back(std::move(node));
  }

  void VisitView(const Node& node) {
    ValueId source = node.inputs[0];
    const Value& result = graph_.value(node.outputs[0]);
    TensorDesc desc = graph_.value(source).desc;
    if (Extent::Of(desc.shape) == Extent::Of(result.desc.shape) && desc.layout.opaque == 0) {
      desc.shape =
          result.desc.shape;  // A layout knows only the batch, the channels and the pixels.
    } else if (desc.shape != result.desc.shape) {
      source = As(source, desc.Plain(desc.dtype), node);
      desc = {result.desc.shape, desc.dtype};
    }
    Alias(node, source, desc, node.op.As<View>().copy);
  }

  /// A channels-last image is the memory of its transposition, which puts the channels last.
  bool TransposeByLayout(const Node& node) {
    const std::optional<Shape> matrices = node.op.As<Transpose>().AsMatrices();
    if (!matrices || matrices->count() == 0) return false;
    const TensorDesc from = graph_.value(node.inputs[0]).desc;
    const TensorDesc to{graph_.value(node.outputs[0]).desc.shape, from.dtype};
    const auto [batch, rows, columns] = Extent::Of(*matrices);
    const bool from_image = Extent::Of(from.shape) == Extent{batch, rows, columns};
    if (Extent::Of(to.shape) == Extent{batch, columns, rows} && (from.plain() || !from_image)) {
      Alias(node, As(node.inputs[0], from.Plain(from.dtype), node), to.ChannelsLast(to.dtype));
    } else if (from_image) {
      Alias(node, As(node.inputs[0], from.ChannelsLast(from.dtype), node), to);
    } else {
      return false;
    }
    return true;
  }

  /// Makes the node's result the memory of `source`, or a copy of that.
  void Alias(const Node& node, ValueId source, const TensorDesc& desc, bool copy = false) {
    Value& result = graph_.value(node.outputs[0]);
    if (result.port == kNoPort && !copy) {
      result.alias_of = source;
      return Define(node.outputs[0], desc);
    }
    result.desc = desc;
    AppendConvert(graph_.AddValue({.desc = desc, .alias_of = source}), node.outputs[0], node);
  }

  Graph& graph_;
  const Target& target_;
  std::vector<bool> computed_;
  std::unordered_map<ValueId, std::vector<ValueId>> versions_;
};

/// A Fill writes the format that its one reader would have it converted to. On the CPU it has no
/// kernel for half precision.
void FuseConvertsIntoFills(Graph& graph, Device device) {
  const std::vector<bool> aliased = graph.Aliased();
  Uses uses(graph);
  for (Node& fill : graph.nodes()) {
    if (!fill.Is<Fill>() || aliased[fill.outputs[0]]) continue;
    Node* convert = uses.SoleReader(fill.outputs[0]);
    if (convert == nullptr || !convert->Is<Convert>() ||
        graph.value(convert->outputs[0]).desc.layout.opaque != 0) {
      continue;
    }
    if (device == Device::kCpu && IsHalf(graph.value(convert->outputs[0]).desc.dtype)) continue;
    Node fused = fill;
    fused.outputs = convert->outputs;
    uses.Replace(fill, std::move(fused), {convert});
  }
  graph.Sweep();
}

/// A GPU's Gather rounds its rows itself, if they are only read after a Convert, in whatever shape.
void FuseConvertsIntoGathers(Graph& graph) {
  for (Node& gather : graph.nodes()) {
    if (!gather.Is<Gather>() || gather.provider->backend != Backend::kCuda) continue;
    const ValueId rows = gather.outputs[0];
    std::vector<Node*> readers;
    for (Node& node : graph.nodes()) {
      for (const ValueId input : node.inputs) {
        if (input != kAbsent && MemoryOwner(graph, input) == rows) readers.push_back(&node);
      }
    }
    if (graph.value(rows).port != kNoPort || readers.size() != 1 || !readers[0]->Is<Convert>() ||
        readers[0]->backward) {
      continue;
    }
    const TensorDesc& wanted = graph.value(readers[0]->outputs[0]).desc;
    if (!wanted.plain() || graph.value(rows).desc.dtype != DType::kF32) continue;
    gather.outputs = readers[0]->outputs;
    readers[0]->erased = true;
  }
  graph.Sweep();
}

}  // namespace

void ChooseFormats(Graph& graph, const Target& target, bool editable, const Blame& blame) {
  FormatChooser chooser(graph, target);
  for (Node& node : std::exchange(graph.nodes(), {})) {
    if (node.backward && std::exchange(editable, false)) chooser.ForgetConvertedPorts();
    const int layer = node.layer;
    try {
      chooser.Visit(std::move(node));
    } catch (const Error&) {
      blame(layer);
    }
  }
  FuseConvertsIntoFills(graph, target.device);
  FuseConvertsIntoGathers(graph);
}

}  // namespace caffe::core

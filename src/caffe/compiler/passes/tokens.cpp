// Tokens, whose channels are the last axis, are an image in another order. The fusions and the
// fastest kernels work on images, so this pass computes on the image for as long as it can.
#include <unordered_map>

#include "caffe/compiler/passes/expansion.hpp"
#include "caffe/compiler/passes/passes.hpp"
#include "caffe/ops/elementwise.hpp"
#include "caffe/ops/movement/movement.hpp"
#include "caffe/ops/movement/transpose.hpp"
#include "caffe/ops/product/convolution.hpp"

namespace caffe::core {
namespace {

class TransposeSinker {
 public:
  explicit TransposeSinker(Graph& graph) : graph_(graph) {}

  std::vector<Node> Visit(const Uses& uses, const Node& node) {
    const auto known = std::ranges::find_if(node.inputs, [&](ValueId id) { return HasImage(id); });
    if (known == node.inputs.end()) {
      NoteTranspose(node);
      return {};
    }
    const ValueId image = images_.at(*known);
    Expansion out(graph_, node);
    if (node.Is<View>()) {
      if (const View& view = node.op.As<View>(); !view.copy && !view.detach)
        Note(node.outputs[0], image);
    } else if (node.Is<Transpose>()) {
      Cancel(node, image, out);
    } else if (node.Is<InnerProduct>() && known == node.inputs.begin()) {
      Convolve(uses, node, image, out);
    } else if (node.Is<Region>()) {
      SinkThroughRegion(node, image, out);
    } else if (node.Is<WeightedSum>() || node.Is<Relu>() || node.Is<Linear>()) {
      std::vector<ValueId> inputs;
      for (const ValueId input : node.inputs) inputs.push_back(ImageLike(image, input, out));
      Define(node.outputs[0], out.Add(node.op, inputs, {ShapeOf(image)}).front(), out);
    }
    return std::move(out.nodes);
  }

  /// Removes the tokens that nothing reads any more, so that their images have fewer readers.
  void RemoveUnread() {
    std::vector<bool> read(graph_.value_count());
    for (size_t i = graph_.nodes().size(); i-- > 0;) {
      Node& node = graph_.nodes()[i];
      node.erased = HasImage(node.out(0)) && !read[node.out(0)];
      for (const ValueId input : node.inputs) {
        if (input != kAbsent && !node.erased) read[input] = true;
      }
    }
    graph_.Sweep();
  }

 private:
  bool HasImage(ValueId id) const { return images_.contains(id); }
  Shape ShapeOf(ValueId id) const { return graph_.value(id).desc.shape; }
  Extent ExtentOf(ValueId id) const { return Extent::Of(ShapeOf(id)); }

  /// Readers must not bypass a value whose gradient is seen from outside.
  void Note(ValueId tokens, ValueId image) {
    if (!graph_.value(tokens).visible()) images_.emplace(tokens, image);
  }

  void NoteTranspose(const Node& node) {
    if (!node.Is<Transpose>()) return;
    const std::optional<Shape> matrices = node.op.As<Transpose>().AsMatrices();
    if (matrices && matrices->count() > 0 && Extent::Of(*matrices) == ExtentOf(node.inputs[0]))
      Note(node.outputs[0], node.inputs[0]);
  }

  void Define(ValueId tokens, ValueId image, Expansion& out) {
    const auto [batch, channels, pixels] = ExtentOf(image);
    out.Add(Transpose::OfMatrices(batch, channels, pixels), {image}, {});
    out.nodes.back().outputs = {tokens};
    Note(tokens, image);
  }

  ValueId Viewed(ValueId id, const Shape& shape, Expansion& out) const {
    return ShapeOf(id) == shape ? id : out.Add(View{}, {id}, {shape}).front();
  }

  /// The image of `tokens`, in the shape of `model`.
  ValueId ImageLike(ValueId model, ValueId tokens, Expansion& out) const {
    if (HasImage(tokens) && ExtentOf(images_.at(tokens)) == ExtentOf(model))
      return Viewed(images_.at(tokens), ShapeOf(model), out);
    const auto [batch, channels, pixels] = ExtentOf(model);
    return out.Add(Transpose::OfMatrices(batch, pixels, channels), {tokens}, {ShapeOf(model)})[0];
  }

  void Cancel(const Node& node, ValueId image, Expansion& out) {
    const auto [batch, channels, pixels] = ExtentOf(image);
    if (node.op.As<Transpose>().AsMatrices() != Shape{batch, pixels, channels})
      return NoteTranspose(node);
    out.Add(View{}, {image}, {});
    out.nodes.back().outputs = node.outputs;
  }

  void Convolve(const Uses& uses, const Node& node, ValueId image, Expansion& out) {
    // A convolution reads its weights once for each image.
    constexpr int64_t kFewestTokens = 16;
    const auto [batch, channels, pixels] = ExtentOf(image);
    ValueId weights = node.inputs[InnerProduct::kWeights];
    if (node.op.As<InnerProduct>().transposed || pixels < kFewestTokens ||
        ShapeOf(node.inputs[InnerProduct::kX]).channels() != channels) {
      return;
    }
    const Shape filters = ShapeOf(weights).Join({1, 1});
    // A parameter's blob keeps the kernel's format from pass to pass, but a View of it would not.
    if (graph_.value(weights).parameter && uses.Readers(weights).size() == 1)
      graph_.value(weights).desc.shape = filters;
    weights = Viewed(weights, filters, out);
    Shape shape = ShapeOf(image).rank() == 4 ? ShapeOf(image) : Shape{batch, channels, pixels, 1};
    const ValueId x = Viewed(image, shape, out);
    shape[1] = filters[0];
    const Convolution product{ConvGeometry::Pointwise()};
    const ValueId y = out.Add(product, {x, weights, node.in(InnerProduct::kBias)}, {shape}).front();
    Define(node.outputs[0], y, out);
  }

  void SinkThroughRegion(const Node& node, ValueId image, Expansion& out) {
    const auto& op = node.op.As<Region>();
    const Extent domain = ExtentOf(image);
    const bool by_channel = op.domain.pixels == 1 && op.domain.channels == domain.channels;
    const auto keeps_meaning = [&](const Operand& input) {
      return input.offset == 0 &&
             (input.extent == op.domain || input.extent == Extent{} ||
              (by_channel && input.extent == Extent::PerChannel(domain.channels)) ||
              (op.domain.batch == domain.batch && input.extent == Extent{domain.batch, 1, 1}));
    };
    if (op.domain.count() != domain.count() || op.outputs.size() != 1 ||
        op.outputs[0].extent != op.domain || !std::ranges::all_of(op.inputs, keeps_meaning)) {
      return;
    }
    std::vector<Expr> operands;
    for (const Operand& input : op.inputs) {
      const ValueId id = node.inputs[input.id];
      operands.emplace_back(input.extent == op.domain ? Operand{ImageLike(image, id, out), domain}
                                                      : Operand{id, input.extent});
    }
    const auto of_image = [&](const Expr& leaf) -> std::optional<Expr> {
      if (leaf.primitive() != Primitive::kOperand) return std::nullopt;
      return operands[leaf.operand().id];
    };
    auto [region, inputs] =
        Region::Of(domain, {{Substitute({op.outputs[0].value}, of_image).front(), domain}});
    region.has_gradient = op.has_gradient;
    Define(node.outputs[0], out.Add(std::move(region), inputs, {ShapeOf(image)}).front(), out);
  }

  Graph& graph_;
  /// For a value of any shape, the image whose elements it holds pixel by pixel.
  std::unordered_map<ValueId, ValueId> images_;
};

}  // namespace

void SinkTransposes(Graph& graph) {
  TransposeSinker sinker(graph);
  ExpandNodes(graph, [&](const Uses& uses, const Node& node) { return sinker.Visit(uses, node); });
  sinker.RemoveUnread();
  RemoveIdentities(graph);
}

}  // namespace caffe::core

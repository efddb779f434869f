// Keeps quantised values in bytes from layer to layer. Products and the ops that only select get
// ops of their own; regions read and write bytes as they do real numbers.
#include <map>

#include "caffe/compiler/passes/expansion.hpp"
#include "caffe/compiler/passes/folding.hpp"
#include "caffe/compiler/passes/passes.hpp"
#include "caffe/ops/elementwise.hpp"
#include "caffe/ops/movement/movement.hpp"
#include "caffe/ops/pooling/interpolate.hpp"
#include "caffe/ops/quantize.hpp"

namespace caffe::core {
namespace {

/// Whether an Interpolate repeats each row or column of an image equally often.
bool OnlyRepeats(const Interpolate& op, const Shape& x, const Shape& y) {
  const int64_t sources = x[op.axis], results = y[op.axis];
  if (op.filter != Interpolate::Filter::kNearest || x.rank() != 4 || op.axis < 2 ||
      op.sources != sources || y.count() == 0 || results % sources != 0) {
    return false;
  }
  const auto& [shift, numerator, denominator, offset] = op.positions;
  for (int64_t i = 0; i < results; ++i) {
    const double position = (static_cast<double>(i) + shift) * numerator / denominator + offset;
    if (static_cast<int64_t>(position) != i * sources / results) return false;
  }
  return true;
}

/// Whether each element of the result is one of an input, and an op on codes can do the same.
bool OnlySelects(const Graph& graph, const Node& node) {
  if (node.Is<MaxPool>()) {
    return node.out(MaxPool::kArgmax) == kAbsent &&
           graph.value(node.inputs[0]).desc.shape.rank() == 4;
  }
  if (node.Is<Interpolate>()) {
    return OnlyRepeats(node.op.As<Interpolate>(), graph.value(node.inputs[0]).desc.shape,
                       graph.value(node.outputs[0]).desc.shape);
  }
  return node.Is<Concat>() && node.op.As<Concat>().axis == 1 &&
         std::ranges::count(node.inputs, kAbsent) == 0;
}

/// Rounding commutes with such ops, and before them it can join the products.
void HoistQuantize(Graph& graph) {
  for (bool changed = true; std::exchange(changed, false);) {
    ExpandNodes(graph, [&](const Uses& uses, const Node& node) -> std::vector<Node> {
      Node* before = node.Is<Quantize>() ? uses.Producer(node.inputs[0]) : nullptr;
      if (before == nullptr || !OnlySelects(graph, *before) || !uses.SoleReader(node.inputs[0]))
        return {};
      Expansion out(graph, node);
      Node moved = *before;
      for (ValueId& input : moved.inputs)
        input = out.Add(node.op, {input}, {graph.value(input).desc.shape}).front();
      moved.outputs = node.outputs;
      out.nodes.push_back(std::move(moved));
      changed = before->erased = true;
      return std::move(out.nodes);
    });
  }
}

/// The formula of a node that maps each element by itself, over the operand `x`.
std::optional<Expr> UnaryFormula(const Node& node, const Expr& x) {
  if (node.Is<Relu>()) return Rectified(x);
  if (node.Is<Linear>()) return node.op.As<Linear>().scale * x + node.op.As<Linear>().shift;
  if (!node.Is<Region>()) return std::nullopt;
  const auto& op = node.op.As<Region>();
  if (op.inputs.size() != 1 || op.inputs[0] != Operand{0, op.domain} || op.outputs.size() != 1 ||
      op.outputs[0].extent != op.domain) {
    return std::nullopt;
  }
  const auto operand = [&](const Expr& leaf) {
    return leaf.primitive() == Primitive::kOperand ? std::optional(x) : std::nullopt;
  };
  return WithoutDerivatives(Substitute({op.outputs[0].value}, operand).front());
}

/// If `formula` only holds its operand within constant bounds, narrows `low` and `high` to them.
bool NarrowToBounds(const Expr& formula, float& low, float& high) {
  if (formula.primitive() == Primitive::kOperand) return true;
  if (formula.primitive() != Primitive::kSelect) return false;
  const Expr &test = formula.arguments()[0], &bound = formula.arguments()[1];
  if (bound.primitive() != Primitive::kConstant ||
      (test.primitive() != Primitive::kLess && test.primitive() != Primitive::kLessEqual)) {
    return false;
  }
  const bool is_low = test.arguments()[1].Is(bound.constant());
  const auto value = static_cast<float>(bound.constant());
  if (!test.arguments()[is_low ? 1 : 0].Is(bound.constant()) || value < low || value > high ||
      test.arguments()[is_low ? 0 : 1].primitive() != Primitive::kOperand) {
    return false;
  }
  (is_low ? low : high) = value;
  return NarrowToBounds(formula.arguments()[2], low, high);
}

class Int8Rewriter {
 public:
  Int8Rewriter(Graph& graph, const Target& target, PortId first_port)
      : graph_(graph), uses_(graph), target_(target), next_port_(first_port) {}

  std::vector<Folding> Run() && {
    for (const Node& node : graph_.nodes()) {
      if (JoinProduct(node) || TakeMeans(node)) continue;
      for (const ValueId input : node.inputs) Flush(input);
      if (!StartProduct(node) && !WorkOnCodes(node)) nodes_.push_back(node);
    }
    while (!open_.empty()) Flush(open_.begin()->first);
    graph_.nodes() = std::move(nodes_);
    RemoveDeadCode(graph_);
    return std::move(foldings_);
  }

 private:
  struct Codes {
    ValueId id;
    Grid grid;
  };

  const Shape& ShapeOf(ValueId value) const { return graph_.value(value).desc.shape; }

  /// Appends `node`, whose result is then the codes of its former one, and a region that decodes
  /// those. Most such regions have no reader in the end.
  void AppendCoded(Node node, const Grid& grid) {
    const ValueId real = node.outputs[0];
    node.outputs = {graph_.AddValue({.desc = {ShapeOf(real), DType::kU8}})};
    nodes_.push_back(node);
    Decode(node, real, {node.outputs[0], grid});
  }

  void Decode(const Node& origin, ValueId real, const Codes& codes) {
    const Extent domain = Extent::Of(ShapeOf(real));
    auto [op, inputs] = Region::Of(domain, {{codes.grid.Decode(Expr({codes.id, domain})), domain}});
    nodes_.push_back({std::move(op), std::move(inputs), {real}, origin.Layers().back()});
    codes_.emplace(real, codes);
  }

  /// The grid that all of the node's inputs have.
  std::optional<Grid> CommonGrid(const Node& node) const {
    const auto first = codes_.find(node.in(0));
    const auto like_first = [&](ValueId input) {
      return codes_.contains(input) && codes_.at(input).grid == first->second.grid;
    };
    if (first == codes_.end() || !std::ranges::all_of(node.inputs, like_first)) return std::nullopt;
    return first->second.grid;
  }

  bool WorkOnCodes(Node node) {
    const std::optional<Grid> given = CommonGrid(node);
    if (node.Is<Quantize>()) {
      const Grid grid = node.op.As<Quantize>().grid;
      const Extent domain = Extent::Of(ShapeOf(node.inputs[0]));
      if (given == grid) {
        Decode(node, node.outputs[0], codes_.at(node.inputs[0]));
      } else {
        if (given) recoded_.emplace(node.outputs[0], codes_.at(node.inputs[0]));
        node.op = Region::Of(domain, {{grid.Encode(Expr({node.inputs[0], domain})), domain}}).first;
        AppendCoded(node, grid);
      }
      return true;
    }
    if (!given || !(node.Is<View>() || OnlySelects(graph_, node))) return false;
    if (node.Is<MaxPool>())
      node.op = Int8MaxPool{node.op.As<MaxPool>().geometry, given->zero_point};
    if (node.Is<Interpolate>()) node.op = Int8Repeat{node.op.As<Interpolate>().axis};
    if (node.Is<View>()) node.op = View{};
    Int8Concat concat;
    for (ValueId& input : node.inputs) {
      const Codes& codes =
          (node.Is<Concat>() && recoded_.contains(input) ? recoded_ : codes_).at(input);
      input = codes.id;
      auto& table = concat.tables.emplace_back();
      if (codes.grid == *given) continue;
      std::ranges::generate(table.emplace(),
                            [&, code = 0]() mutable { return given->Recode(code++, codes.grid); });
    }
    if (node.Is<Concat>()) node.op = std::move(concat);
    AppendCoded(node, *given);
    return true;
  }

  bool StartProduct(const Node& node) {
    const bool convolves = node.Is<Convolution>();
    if (!(convolves || node.Is<InnerProduct>()) || !codes_.contains(node.inputs[0])) return false;
    const Node* rounding = uses_.Producer(node.inputs[1]);
    while (rounding != nullptr && rounding->Is<View>()) rounding = uses_.Producer(rounding->in(0));
    if (rounding == nullptr || !rounding->Is<QuantizeWeights>()) return false;
    const Value& weights = graph_.value(rounding->inputs[0]);
    const Codes& x = codes_.at(node.inputs[0]);
    const PackInt8Weights pack{
        rounding->op.As<QuantizeWeights>(),
        convolves ? node.op.As<Convolution>().geometry : ConvGeometry::Pointwise(),
        ShapeOf(node.inputs[1]), x.grid.zero_point};
    Signature packed{{weights.desc}, {{}, {{pack.weights[0]}, DType::kF32}}};
    if (!weights.parameter || FindProvider(pack, target_, packed) == nullptr) return false;

    Folding& folding = foldings_.emplace_back(Folding{pack, {weights}, {}, node.layer});
    Node product{
        Int8Convolution{pack.geometry, pack.weights, x.grid}, {x.id}, node.outputs, node.layer};
    for (const TensorDesc& desc : packed.out) {
      product.inputs.push_back(graph_.AddInput(desc.shape, next_port_++, desc.dtype));
      folding.outputs.push_back(graph_.value(product.inputs.back()));
    }
    product.inputs.push_back(node.in(Convolution::kBias));
    open_.emplace(node.outputs[0], std::move(product));
    return true;
  }

  /// Makes the node a further step of the product whose result it alone reads.
  bool JoinProduct(const Node& node) {
    for (size_t i = node.inputs.size(); i-- > 0;) {
      const auto found = open_.find(node.inputs[i]);
      if (found == open_.end() || uses_.SoleReader(found->first) == nullptr ||
          Extent::Of(ShapeOf(found->first)) != Extent::Of(ShapeOf(node.outputs[0]))) {
        continue;
      }
      Node product = found->second;
      Int8Convolution op = product.op.As<Int8Convolution>();
      if (!AddStep(node, i, op, product)) continue;
      open_.erase(found);
      product.op = std::move(op);
      product.outputs = node.outputs;
      product.AddLayers(node.Layers());
      open_.emplace(node.outputs[0], std::move(product));
      return true;
    }
    return false;
  }

  bool AddStep(const Node& node, size_t input, Int8Convolution& op, Node& product) {
    const auto bare = [&] {
      return !op.inner && !op.addend && !op.activation && std::isinf(op.low) && std::isinf(op.high);
    };
    if (node.Is<Quantize>()) {
      const Grid& grid = node.op.As<Quantize>().grid;
      if (op.output == grid) return true;
      if (op.output && !bare()) return false;
      if (op.output) op.inner = op.output;
      op.output = grid;
      return true;
    }
    const bool was_bare = bare();
    if (op.output && !was_bare) return false;
    if (op.output) op.inner = std::exchange(op.output, std::nullopt);

    if (node.Is<WeightedSum>() && node.op.As<WeightedSum>().plain() && !op.addend) {
      const ValueId other = node.inputs[1 - input];
      if (open_.contains(other) && open_.at(other).op.As<Int8Convolution>().output) Flush(other);
      if (!codes_.contains(other)) return false;
      op.addend = codes_.at(other).grid;
      op.adds_last = !was_bare;
      if (op.adds_last && !op.activation) op.activation = Expr(Operand{0});
      product.set_in(Int8Convolution::kAddend, codes_.at(other).id);
      return true;
    }
    const std::optional<Expr> formula =
        UnaryFormula(node, op.activation.value_or(Expr(Operand{0})));
    if (!formula || op.adds_last) return false;
    float low = op.low, high = op.high;
    if (NarrowToBounds(*formula, low, high)) {
      std::tie(op.low, op.high) = {low, high};
    } else {
      op.activation = formula;
    }
    return true;
  }

  /// Makes a global pool part of the product before it, if the back end can do that.
  bool TakeMeans(const Node& pool) {
    const auto found = IsGlobalPool(graph_, pool) ? open_.find(pool.inputs[0]) : open_.end();
    if (found == open_.end() || found->second.op.As<Int8Convolution>().output) return false;
    Node product = found->second;
    product.set_out(Int8Convolution::kMeans, pool.outputs[0]);
    product.AddLayers(pool.Layers());
    Signature signature = SignatureOf(graph_, product);
    if (FindProvider(product.op, target_, signature) == nullptr) return false;
    open_.erase(found);
    nodes_.push_back(std::move(product));
    return true;
  }

  /// Appends the product that gives this value, if it is still open.
  void Flush(ValueId value) {
    auto entry = open_.extract(value);
    if (entry.empty()) return;
    if (const std::optional<Grid> grid = entry.mapped().op.As<Int8Convolution>().output)
      return AppendCoded(std::move(entry.mapped()), *grid);
    nodes_.push_back(std::move(entry.mapped()));
  }

  Graph& graph_;
  const Uses uses_;
  const Target& target_;
  PortId next_port_;
  std::vector<Node> nodes_;
  std::vector<Folding> foldings_;
  /// For each real value that lies on a grid.
  std::map<ValueId, Codes> codes_;
  /// For each of those that was rounded from another grid, its codes there.
  std::map<ValueId, Codes> recoded_;
  /// The products that may take in further steps, by their result so far.
  std::map<ValueId, Node> open_;
};

}  // namespace

void ExpandQuantize(Graph& graph) {
  ExpandNodes(graph, [&](const Uses& /*uses*/, const Node& node) -> std::vector<Node> {
    if (!node.Is<Quantize>()) return {};
    const Grid& grid = node.op.As<Quantize>().grid;
    const Extent domain = Extent::Of(graph.value(node.inputs[0]).desc.shape);
    const Expr x({node.inputs[0], domain});
    const Expr within = (x >= grid.Decode(0)) * (x <= grid.Decode(Grid::kLastCode));
    Expansion out(graph, node);
    out.Define(node.outputs[0], domain,
               {WithDerivative(grid.Decode(grid.Encode(x)), x, within), domain});
    return std::move(out.nodes);
  });
}

std::vector<Folding> UseInt8(Graph& graph, const Target& target, PortId first_port) {
  if (std::ranges::none_of(graph.nodes(), &Node::Is<Quantize>)) return {};
  HoistQuantize(graph);
  return Int8Rewriter(graph, target, first_port).Run();
}

bool HasCodes(const Graph& graph, const Node& node) {
  const auto in_bytes = [&](ValueId id) {
    return id != kAbsent && graph.value(id).desc.dtype == DType::kU8;
  };
  return std::ranges::any_of(node.inputs, in_bytes) || std::ranges::any_of(node.outputs, in_bytes);
}

}  // namespace caffe::core

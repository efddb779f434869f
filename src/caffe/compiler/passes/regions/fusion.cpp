// Merges regions that sweep over the same tensors, with each other and with the products before
// them.
#include <algorithm>
#include <set>

#include "caffe/compiler/passes/passes.hpp"
#include "caffe/ops/expression/instructions.hpp"
#include "caffe/ops/product/fused_product.hpp"

namespace caffe::core {
namespace {

constexpr size_t kMostMergedInputs = 24, kMostMergedOutputs = 12, kMostMergedInstructions = 128;
constexpr ptrdiff_t kMostMergedSums = 4;

/// Where one node can stand for `first` and the later `second`: the place of either, or null.
Node* PlaceForBoth(const Uses& uses, Node& first, Node& second) {
  const auto read_in_between = [&](ValueId output) {
    return output != kAbsent && std::ranges::any_of(uses.Readers(output), [&](const Node* reader) {
             return reader < &second;
           });
  };
  if (std::ranges::none_of(first.outputs, read_in_between)) return &second;
  const auto made_in_between = [&](ValueId input) { return uses.Producer(input) > &first; };
  return std::ranges::none_of(second.inputs, made_in_between) ? &first : nullptr;
}

/// Puts `both` in that place, and returns it.
Node& ReplaceBoth(Uses& uses, Node& place, Node& first, Node& second, Node both) {
  uses.Replace(place, std::move(both), {&place == &first ? &second : &first});
  return place;
}

/// One node that does the work of both, unless it would be too large or need a finished sum.
std::optional<Node> Merged(const Graph& graph, const Node& first, const Node& second) {
  const Region &a = first.op.As<Region>(), &b = second.op.As<Region>();
  const Extent domain = a.domain.count() >= b.domain.count() ? a.domain : b.domain;
  const auto fits = [&](const Region& part) {
    // What a smaller region computes, one thread of the larger can store on the side.
    const bool rides = part.domain.pixels == 1 && domain.Broadcast(part.domain) == domain &&
                       part.domain.Broadcast(domain) == domain &&
                       std::ranges::none_of(part.outputs, &Region::Output::summed);
    return part.domain == domain || rides;
  };
  if (!fits(a) || !fits(b)) return std::nullopt;

  std::vector<Region::Output> outputs = a.OutputsOver(first.inputs);
  bool possible = true;
  const auto own_result = [&](const Expr& leaf) -> std::optional<Expr> {
    if (leaf.primitive() != Primitive::kOperand) return std::nullopt;
    const size_t k = std::ranges::find(first.outputs, leaf.operand().id) - first.outputs.begin();
    if (k == first.outputs.size()) return std::nullopt;
    // A parameter that is updated in place cannot be computed again.
    const bool in_place = domain.pixels == 1 && graph.value(first.outputs[k]).port != kNoPort;
    possible &= !outputs[k].summed && !in_place && outputs[k].extent == domain &&
                leaf.operand() == Operand{first.outputs[k], domain};
    return outputs[k].value;
  };
  for (Region::Output output : b.OutputsOver(second.inputs)) {
    output.value = Substitute({output.value}, own_result).front();
    outputs.push_back(output);
  }
  if (!possible || outputs.size() > kMostMergedOutputs ||
      std::ranges::count(outputs, true, &Region::Output::summed) > kMostMergedSums ||
      Instructions(ValuesOf(outputs)).list.size() > kMostMergedInstructions) {
    return std::nullopt;
  }
  auto [op, inputs] = Region::Of(domain, std::move(outputs));
  if (inputs.size() > kMostMergedInputs) return std::nullopt;
  Node both{std::move(op), std::move(inputs), first.outputs, std::min(first.layer, second.layer),
            first.backward};
  both.outputs.insert(both.outputs.end(), second.outputs.begin(), second.outputs.end());
  return both;
}

/// The earlier regions with which `node` has an operand in common that is worth reading only once,
/// the latest first.
std::set<Node*, std::greater<>> Relatives(const Uses& uses, Node& node) {
  constexpr ptrdiff_t kMostReaders = 8;  // Keeps the pass linear.
  const auto& op = node.op.As<Region>();
  std::set<Node*, std::greater<>> relatives;
  for (const Operand& operand : op.inputs) {
    const std::vector<Node*>& readers = uses.Readers(node.inputs[operand.id]);
    std::vector<Node*> others(readers.end() - std::min(std::ssize(readers), kMostReaders),
                              readers.end());
    others.push_back(uses.Producer(node.inputs[operand.id]));
    for (Node* other : others) {
      if (other == nullptr || other >= &node || !other->Is<Region>() ||
          other->backward != node.backward) {
        continue;
      }
      if (operand.extent == op.domain || other->op.As<Region>().domain != op.domain)
        relatives.insert(other);
    }
  }
  // Without pixels, a region costs only its launch, which any other of its layer can save.
  Node* earlier = &node;
  for (ptrdiff_t i = 0; i < kMostReaders && earlier != uses.graph().nodes().data(); ++i) {
    if (!(--earlier)->erased && earlier->Is<Region>() && earlier->layer == node.layer &&
        earlier->backward == node.backward && earlier->op.As<Region>().domain.pixels == 1) {
      relatives.insert(earlier);
    }
  }
  return relatives;
}

void MergeWithRelatives(Uses& uses, Node& node) {
  if (!node.Is<Region>()) return;
  for (Node* relative : Relatives(uses, node)) {
    Node* place = PlaceForBoth(uses, *relative, node);
    if (place == nullptr) continue;
    if (std::optional<Node> both = Merged(uses.graph(), *relative, node))
      return MergeWithRelatives(uses, ReplaceBoth(uses, *place, *relative, node, std::move(*both)));
  }
}

/// The result of a product whose epilogue has no more than a bias, an addend and a ReLU, in terms
/// of the bare product, which the node's own output stands for.
std::optional<Expr> ResultOfProduct(const Node& node, const Extent& domain) {
  if (node.outputs.size() != 1) return std::nullopt;
  const auto input = [&](int index, const Extent& extent) {
    return node.in(index) == kAbsent ? Expr(0) : Expr({node.in(index), extent});
  };
  const Expr bare({node.outputs[0], domain});
  if (node.Is<ConvolutionDataGrad>() && node.in(ConvolutionDataGrad::kGate) == kAbsent)
    return bare + input(ConvolutionDataGrad::kAddend, domain);
  if (!node.Is<Convolution>()) return std::nullopt;
  const Expr sum = bare + input(Convolution::kAddend, domain) +
                   input(Convolution::kBias, Extent::PerChannel(domain.channels));
  return node.op.As<Convolution>().relu ? Rectified(sum) : sum;
}

bool CanBeEpilogue(const Region& region, bool transposed, bool by_image) {
  const Extent per_channel = Extent::PerChannel(region.domain.channels);
  const auto readable = [&](const Operand& input) {
    return input.extent == region.domain || input.extent.batch == 1 || by_image;
  };
  const auto writable = [&](const Region::Output& output) {
    return output.extent == (output.summed ? per_channel : region.domain);
  };
  return std::ranges::all_of(region.inputs, readable) &&
         std::ranges::all_of(region.outputs, writable) && !region.outputs.front().summed &&
         std::ranges::count(region.inputs, region.domain, &Operand::extent) <=
             1 + FusedProduct::MostTensors(transposed) &&
         std::ranges::count(region.outputs, true, &Region::Output::summed) <=
             FusedProduct::kMostSums;
}

/// The product with the region as its epilogue, if that can be.
std::optional<Node> WithEpilogue(const Uses& uses, const Node& product, const Node& node,
                                 bool by_image) {
  const Extent domain = node.op.As<Region>().domain;
  const ValueId y = product.outputs[0];
  const Shape& shape = uses.graph().value(y).desc.shape;
  const std::optional<Expr> result = ResultOfProduct(product, domain);
  if (!result || Extent::Of(shape) != domain || domain.pixels <= 1 || domain.count() == 0 ||
      shape.rank() > 5) {
    return std::nullopt;
  }
  std::vector<std::pair<Region::Output, ValueId>> results;
  if (uses.SoleReader(y) != &node) results.push_back({{*result, domain}, y});
  const auto of_product = [&](const Expr& leaf) {
    const bool is_y = leaf.primitive() == Primitive::kOperand && leaf.operand().id == y;
    return is_y ? result : std::nullopt;
  };
  std::vector<Region::Output> outputs = node.op.As<Region>().OutputsOver(node.inputs);
  for (size_t k = 0; k < outputs.size(); ++k) {
    outputs[k].value = Substitute({outputs[k].value}, of_product).front();
    results.emplace_back(outputs[k], node.outputs[k]);
  }
  std::stable_partition(results.begin(), results.end(),
                        [](const auto& each) { return !each.first.summed; });

  Node fused = product;
  fused.outputs.clear();
  outputs.clear();
  for (const auto& [output, value] : results) {
    outputs.push_back(output);
    fused.outputs.push_back(value);
  }
  auto [region, inputs] = Region::Of(domain, std::move(outputs));
  const bool transposed = product.Is<ConvolutionDataGrad>();
  if (!CanBeEpilogue(region, transposed, by_image) || std::ranges::count(inputs, y) != 1)
    return std::nullopt;
  const auto position = static_cast<int>(std::ranges::find(inputs, y) - inputs.begin());
  inputs[position] = kAbsent;
  fused.op = FusedProduct{transposed ? product.op.As<ConvolutionDataGrad>().geometry
                                     : product.op.As<Convolution>().geometry,
                          transposed, std::move(region), position};
  fused.inputs.resize(FusedProduct::kRegionInputs);
  fused.inputs.insert(fused.inputs.end(), inputs.begin(), inputs.end());
  return fused;
}

template <bool kByImage>
void BecomeEpilogue(Uses& uses, Node& node) {
  if (!node.Is<Region>() || HasCodes(uses.graph(), node)) return;
  std::set<Node*, std::greater<>> producers;
  for (const ValueId input : node.inputs) producers.insert(uses.Producer(input));
  for (Node* product : producers) {
    if (product == nullptr || product->backward != node.backward) continue;
    Node* place = PlaceForBoth(uses, *product, node);
    if (place == nullptr) continue;
    if (std::optional<Node> fused = WithEpilogue(uses, *product, node, kByImage)) {
      ReplaceBoth(uses, *place, *product, node, std::move(*fused));
      return;
    }
  }
}

}  // namespace

void MergeRegions(Graph& graph) { ApplyRules(graph, {MergeWithRelatives}); }

void FuseRegionsIntoProducts(Graph& graph, bool by_image) {
  ApplyRules(graph, {by_image ? BecomeEpilogue<true> : BecomeEpilogue<false>});
}

}  // namespace caffe::core

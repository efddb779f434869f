// A 1x1 convolution reads each element once, so it can compute them as it reads them.
#include <algorithm>

#include "caffe/compiler/passes/passes.hpp"
#include "caffe/ops/product/fused_product.hpp"
#include "caffe/ops/quantize.hpp"

namespace caffe::core {
namespace {

/// `product` is the 1x1 convolution that alone reads the region's result, or null.
void JoinPrologue(Uses& uses, Node& node, Node* product) {
  const auto& region = node.op.As<Region>();
  const Extent domain = region.domain;
  if (product == nullptr || product->backward != node.backward || domain.pixels <= 1 ||
      region.outputs[0].extent != domain ||
      std::ranges::count(region.inputs, domain, &Operand::extent) != 1) {
    return;
  }
  const int tensor = std::ranges::find(region.inputs, domain, &Operand::extent)->id;
  const ValueId x = node.inputs[tensor];
  const Shape& shape = uses.graph().value(node.outputs[0]).desc.shape;
  // The product reads x in its own type, so x must already have that.
  if (uses.graph().value(x).desc.shape != shape || Extent::Of(shape) != domain ||
      domain.count() == 0 || shape.rank() > 5 || !FollowsConvolution(uses, x)) {
    return;
  }
  Node fused = *product;
  fused.op = FusedPrologue{region, tensor, product->op};
  fused.inputs[0] = x;
  for (const ValueId input : node.inputs) fused.inputs.push_back(input);
  fused.inputs[product->inputs.size() + tensor] = kAbsent;
  uses.Replace(*product, std::move(fused), {&node});
}

void BecomePrologue(Uses& uses, Node& node) {
  if (!node.Is<Region>() || node.outputs.size() != 1 || HasCodes(uses.graph(), node)) return;
  JoinPrologue(uses, node, SolePointwiseReader(uses, node.outputs[0]));
}

void BecomeInt8Prologue(Uses& uses, Node& node) {
  if (!node.Is<Region>() || node.outputs.size() != 1) return;
  Node* product = uses.SoleReader(node.outputs[0]);
  if (product == nullptr || !product->Is<Int8Convolution>() ||
      product->inputs[Int8Convolution::kX] != node.outputs[0] ||
      HasCodes(uses.graph(), {node.op, node.inputs})) {
    return;
  }
  const auto& op = product->op.As<Int8Convolution>();
  if (op.geometry.is_product() && op.weights[1] % 8 == 0) JoinPrologue(uses, node, product);
}

}  // namespace

Node* SolePointwiseReader(const Uses& uses, ValueId image) {
  Node* node = uses.SoleReader(image);
  if (node == nullptr || node->inputs[0] != image) return nullptr;
  if (node->Is<Convolution>())
    return node->op.As<Convolution>().geometry.is_product() ? node : nullptr;
  if (!node->Is<FusedProduct>()) return nullptr;
  const auto& op = node->op.As<FusedProduct>();
  return !op.transposed && op.geometry.is_product() ? node : nullptr;
}

void FusePrologues(Graph& graph) { ApplyRules(graph, {BecomePrologue}); }

void FuseInt8Prologues(Graph& graph) { ApplyRules(graph, {BecomeInt8Prologue}); }

}  // namespace caffe::core

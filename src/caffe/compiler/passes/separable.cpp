#include "caffe/ops/product/separable.hpp"

#include "caffe/compiler/passes/passes.hpp"

namespace caffe::core {

static bool HasCpuKernel(const Graph& graph, const Node& node) {
  Signature signature = SignatureOf(graph, node);
  return FindProvider(node.op, Target{Device::kCpu}, signature) != nullptr;
}

void FuseSeparableConvolutions(Graph& graph) {
  Uses uses(graph);
  for (Node& first : graph.nodes()) {
    if (!first.Is<Convolution>() || first.op.As<Convolution>().geometry.groups == 1 ||
        first.outputs.size() != 1 || first.in(Convolution::kAddend) != kAbsent) {
      continue;
    }
    Node* second = uses.SoleReader(first.outputs[0]);
    if (second != &first + 1 || !second->Is<Convolution>() || second->outputs.size() != 1 ||
        second->inputs[Convolution::kX] != first.outputs[0] ||
        !second->op.As<Convolution>().geometry.is_product()) {
      continue;
    }
    Node fused = *second;
    fused.op = SeparableConvolution{first.op.As<Convolution>(), second->op.As<Convolution>()};
    fused.layer = first.layer;
    fused.inputs[Convolution::kX] = first.inputs[Convolution::kX];
    fused.set_in(SeparableConvolution::kDepthwiseWeights, first.inputs[Convolution::kWeights]);
    fused.set_in(SeparableConvolution::kDepthwiseBias, first.in(Convolution::kBias));
    if (HasCpuKernel(graph, fused)) uses.Replace(*second, std::move(fused), {&first});
  }
  graph.Sweep();
}

}  // namespace caffe::core

#include "caffe/backend/fused_product.hpp"

#include <algorithm>

namespace caffe::core {

Signature RegionSignature(const FusedProduct& op, const Signature& signature) {
  Signature part{{signature.in.begin() + FusedProduct::kRegionInputs, signature.in.end()},
                 signature.out};
  part.in[op.result] = signature.out[0];
  return part;
}

static Kernel MakePart(const Op& op, const Target& target, const Signature& signature) {
  Signature proposal = signature;
  return ChooseProvider(op, target, proposal).make(op, target, signature);
}

Kernel ProductThenRegion(const FusedProduct& op, const Target& target, const Signature& signature) {
  Kernel both =
      MakePart(op.product(), target, {{signature.in[0], signature.in[1]}, {signature.out[0]}});
  // Output 0 comes last, because a kernel may compute the outputs one after another.
  Region region = op.region;
  Signature operands = RegionSignature(op, signature);
  std::ranges::reverse(region.outputs);
  std::ranges::reverse(operands.out);
  const Expr& first = op.region.outputs.front().value;
  const bool stores_result =
      first.primitive() == Primitive::kOperand && first.operand().id == op.result;
  if (stores_result) {
    region.outputs.pop_back();
    operands.out.pop_back();
  }
  const Kernel epilogue = MakePart(region, target, operands);

  both.workspace_bytes = std::max(both.workspace_bytes, epilogue.workspace_bytes);
  both.note += ", then a pass";
  both.run = [multiply = both.run, epilogue, result = op.result](const Launch& launch) {
    Launch part = launch;
    part.inputs = launch.inputs.first(FusedProduct::kRegionInputs);
    part.outputs = launch.outputs.first(1);
    multiply(part);
    std::vector<void*> inputs(launch.inputs.begin() + FusedProduct::kRegionInputs,
                              launch.inputs.end());
    inputs[result] = launch.out();
    const std::vector<void*> outputs(launch.outputs.rbegin(), launch.outputs.rend());
    part.inputs = inputs;
    part.outputs = outputs;
    epilogue.run(part);
  };
  return both;
}

}  // namespace caffe::core

#include "caffe/backend/fused_product.hpp"

#include <algorithm>

#include "caffe/ops/pooling/pooling.hpp"
#include "caffe/ops/quantize.hpp"

namespace caffe::core {

Signature RegionSignature(const FusedProduct& op, const Signature& signature) {
  Signature part{{signature.in.begin() + FusedProduct::kRegionInputs, signature.in.end()},
                 signature.out};
  part.in[op.result] = signature.out[0];
  return part;
}

Signature ProductSignature(const FusedPrologue& op, const Signature& signature) {
  return {{signature.in.begin(), signature.in.end() - std::ssize(op.region.inputs)}, signature.out};
}

Signature RegionSignature(const FusedPrologue& op, const Signature& signature) {
  Signature part{{signature.in.end() - std::ssize(op.region.inputs), signature.in.end()},
                 {signature.in[0]}};
  part.in[op.tensor] = signature.in[0];
  part.out[0].layout.pitch = 0;
  if (op.product.Is<Int8Convolution>()) part.out[0].dtype = DType::kU8;
  return part;
}

Kernel MakePart(const Op& op, const Target& target, const Signature& signature) {
  Signature proposal = signature;
  return ChooseProvider(op, target, proposal).make(op, target, signature);
}

Kernel ProductThenRegion(const FusedProduct& op, const Target& target, const Signature& signature,
                         const PartMaker& make) {
  Kernel both =
      make(op.product(), target, {{signature.in[0], signature.in[1]}, {signature.out[0]}});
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
  const Kernel epilogue = make(region, target, operands);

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

/// Runs `first` into the workspace, and then `product` with that as its input `slot`. The last
/// `count` inputs are those of `first`, whose input `shared`, if not -1, is the launch's own
/// `slot`.
static Kernel Chained(const Kernel& first, ptrdiff_t count, int shared, size_t bytes,
                      const Kernel& product, int slot) {
  const auto own =
      RoundUp(static_cast<int64_t>(std::max(product.workspace_bytes, first.workspace_bytes)), 256);
  Kernel both = product;
  both.workspace_bytes = own + bytes;
  both.note += ", after a pass";
  both.run = [=](const Launch& launch) {
    void* const between = static_cast<std::byte*>(launch.workspace) + own;
    std::vector<void*> inputs(launch.inputs.end() - count, launch.inputs.end());
    if (shared >= 0) inputs[shared] = launch.inputs[slot];
    first.run(
        {launch.device, launch.stream, inputs, {&between, 1}, launch.workspace, launch.fault});
    inputs.assign(launch.inputs.begin(), launch.inputs.end() - count);
    inputs[slot] = between;
    product.run(
        {launch.device, launch.stream, inputs, launch.outputs, launch.workspace, launch.fault});
  };
  return both;
}

Kernel RegionThenProduct(const FusedPrologue& op, const Target& target, const Signature& signature,
                         const PartMaker& make) {
  const Signature of_region = RegionSignature(op, signature);
  Signature of_product = ProductSignature(op, signature);
  of_product.in[0] = of_region.out[0];
  return Chained(make(op.region, target, of_region), std::ssize(of_region.in), op.tensor,
                 of_region.out[0].bytes(), make(op.product, target, of_product), 0);
}

Kernel OneProductThenTheOther(const JoinedProducts& op, const Target& target,
                              const Signature& signature, const PartMaker& make) {
  const auto middle = signature.in.begin() + JoinedProducts::kX;
  const Signature first{{middle, signature.in.end()}, {signature.out[0]}};
  Signature second{{signature.in.begin(), middle}, signature.out};
  second.in[ConvolutionDataGrad::kAddend] = signature.out[0];
  return Chained(make(Convolution{op.product.geometry}, target, first), std::ssize(first.in), -1,
                 signature.out[0].bytes(), make(op.product, target, second),
                 ConvolutionDataGrad::kAddend);
}

Kernel AddendThenProduct(const StridedAddend& op, const Target& target, const Signature& signature,
                         const PartMaker& make) {
  const Grad<AveragePool> spread{{{{1, op.row_stride, 0}, {1, op.column_stride, 0}}}};
  Signature product{{signature.in.begin(), signature.in.end() - 1}, signature.out};
  product.in[ConvolutionDataGrad::kAddend] = signature.out[0];
  return Chained(make(spread, target, {{signature.in.back()}, {signature.out[0]}}), 1, -1,
                 signature.out[0].bytes(), make(op.product, target, product),
                 ConvolutionDataGrad::kAddend);
}

Kernel NormalizeThenGram(const NormalizeAndGram& op, const Target& target,
                         const Signature& signature, const PartMaker& make) {
  const auto middle = signature.out.begin() + NormalizeAndGram::kProducts;
  const Kernel first = make(op.normalize, target, {signature.in, {signature.out.begin(), middle}});
  const Kernel second = make(Gram{}, target, {{signature.out[0]}, {middle, signature.out.end()}});
  const auto run = [=](const Launch& launch) {
    Launch part = launch;
    part.outputs = launch.outputs.first(NormalizeAndGram::kProducts);
    first.run(part);
    part.inputs = launch.outputs.first(1);
    part.outputs = launch.outputs.subspan(NormalizeAndGram::kProducts);
    second.run(part);
  };
  return {run, std::max(first.workspace_bytes, second.workspace_bytes)};
}

}  // namespace caffe::core

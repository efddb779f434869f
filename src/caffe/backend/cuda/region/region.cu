// A region as a kernel of its own: one pass over columns, whose body is generated.
#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/region/launch.cuh"
#include "caffe/ops/expression/instructions.hpp"

namespace caffe::core::cuda {
namespace {

/// Whether some operand differs from image to image, but not from pixel to pixel. A block then
/// stays within one image.
bool NeedsImages(const Region& op) {
  const auto by_image = [&](const Extent& extent) {
    return extent != op.domain && extent.batch > 1;
  };
  return std::ranges::any_of(op.inputs, by_image, &Operand::extent) ||
         std::ranges::any_of(op.outputs, [&](const Region::Output& output) {
           return by_image(output.extent) || (output.summed && output.extent.batch > 1);
         });
}

bool ChooseRegion(const Region& op, const Target& target, Signature& signature) {
  constexpr int64_t kMostImages = 65535;
  const auto constant = [](const Instruction& each) {
    return each.primitive == Primitive::kConstant;
  };
  if (op.domain.count() == 0 || (NeedsImages(op) && op.domain.batch > kMostImages) ||
      op.inputs.size() > RegionArguments::kMostInputs ||
      op.outputs.size() > RegionArguments::kMostOutputs ||
      std::ranges::count_if(Instructions(ValuesOf(op.outputs)).list, constant) >
          RegionArguments::kMostConstants) {
    return false;
  }
  std::vector<TensorDesc> tensors;
  for (const Operand& input : op.inputs) {
    if (input.extent == op.domain) tensors.push_back(signature.in[input.id]);
  }
  TensorDesc common = CommonFormat(tensors.empty() ? signature.out : tensors);
  if (common.dtype == DType::kU8) common.dtype = target.compute();
  const int64_t block = op.flat() && common.plain() ? 1 : op.domain.channels;
  const auto arrange = [&](TensorDesc& desc, const Extent& extent, bool narrows) {
    desc = desc.Blocked(
        extent.pixels > 1 ? block : 1,
        narrows && IsReal(desc.dtype) && IsHalf(common.dtype) ? common.dtype : desc.dtype);
  };
  for (const Operand& input : op.inputs) arrange(signature.in[input.id], input.extent, false);
  for (size_t k = 0; k < signature.out.size(); ++k)
    arrange(signature.out[k], op.outputs[k].extent, op.outputs[k].narrows);
  return true;
}

Kernel MakeRegion(const Region& op, const Target& /*target*/, const Signature& signature) {
  const Extent& domain = op.domain;
  const RegionCode code = GeneratePass(op, signature);
  const bool flat = IsOneRun(op, signature);
  const int width = code.width;
  const Shape shape = flat ? Shape{domain.count() / width, width}
                           : Shape{domain.batch, domain.channels, domain.pixels};
  const ColumnTiling tiling(shape, width, code.resident_blocks, !flat && NeedsImages(op));
  const JitKernel kernel(PassSource(code));
  const auto sums = static_cast<int>(code.sums.size());
  return {[=](const Launch& launch) {
            RegionArguments arguments =
                ArgumentsOf(op, signature, code, launch.inputs, launch.outputs);
            arguments.channels = tiling.channels;
            arguments.across = tiling.across;
            LaunchCompiled(kernel.get(), {tiling.blocks(), kThreads}, launch.stream, tiling,
                           arguments, launch.workspace);
            FinishRegionSums(op, signature, code,
                             {tiling.images, tiling.row_blocks, sums, tiling.channels}, launch);
          },
          tiling.partials(sums) * sizeof(float), "generated"};
}

const bool kRegionProvided =
    Provide<Region>(Backend::kCuda, ChooseRegion, MakeRegion,
                    [](const Op& op, const Target& target, const Signature& signature) {
                      return std::vector{MakeRegion(op.As<Region>(), target, signature)};
                    });

}  // namespace
}  // namespace caffe::core::cuda

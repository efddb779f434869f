// FusedPrologue: the region writes each band that the direct kernel is about to read.
#include <memory>

#include "caffe/backend/cpu/convolution/direct.hpp"
#include "caffe/backend/cpu/convolution/epilogue.hpp"
#include "caffe/backend/cpu/kernels/region_interpreter.hpp"
#include "caffe/backend/cpu/loops/parallel.hpp"
#include "caffe/backend/fused_product.hpp"

namespace caffe::core::cpu {
namespace {

bool ChoosePrologue(const FusedPrologue& op, const Target& target, Signature& signature) {
  Signature product = ProductSignature(op, signature);
  ChooseProvider(op.product, target, product);
  for (TensorDesc& desc : signature.in) desc = desc.Plain(DType::kF32);
  std::ranges::copy(product.in, signature.in.begin());
  signature.out = product.out;
  return signature.in[0].dtype == DType::kF32;
}

// The region's inputs are the launch's last.
BandMaker BandsOfRegion(const FusedPrologue& op, const Signature& signature) {
  const auto code = std::make_shared<const RegionCode>(op.region, RegionSignature(op, signature),
                                                       signature.in[0].indexer());
  return {
      [code, tensor = op.tensor, count = std::ssize(op.region.inputs)](
          const Launch& launch, int image, Range rows, const Planes& planes, float* band, float*) {
        std::vector<void*> inputs(launch.inputs.end() - count, launch.inputs.end());
        inputs[tensor] = launch.inputs[0];
        void* origin = nullptr;  // Where the whole result would start, were the band a part of it.
        RegionInterpreter interpreter(*code, inputs, {&origin, 1});
        const int64_t begin = int64_t{rows.begin} * planes.width;
        for (int64_t block = 0; block < code->at.blocks; ++block) {
          origin =
              band + (block * planes.block_stride - code->at(image, block * code->at.block, begin));
          interpreter.Run(image, block, begin, int64_t{rows.end} * planes.width, nullptr);
        }
      }};
}

Kernel MakePrologue(const FusedPrologue& op, const Target& target, const Signature& signature) {
  const Signature operands = ProductSignature(op, signature);
  const bool plain = op.product.Is<Convolution>();
  ConvProblem problem = {.direction = Direction::kForward,
                         .geometry = plain ? op.product.As<Convolution>().geometry
                                           : op.product.As<FusedProduct>().geometry,
                         .x = operands.in[0],
                         .weights = operands.in[1],
                         .y = operands.out[0],
                         .relu = plain && op.product.As<Convolution>().relu};
  if (problem.x.layout.block != VectorLanes() || !kDirectConvolution.choose(problem) ||
      problem.weights != operands.in[1] || problem.y != operands.out[0]) {
    return RegionThenProduct(op, target, signature);
  }
  const PiecewiseKernel product = MakeDirectOnBands(problem, BandsOfRegion(op, signature));
  if (!plain) return WithEpilogue(product, op.product.As<FusedProduct>(), operands);
  const auto run = [product, own = std::ssize(operands.in)](Launch launch) {
    std::vector<void*> inputs(launch.inputs.begin(), launch.inputs.end());
    inputs.insert(inputs.begin() + own, Convolution::kAddend + 1 - own, nullptr);
    launch.inputs = inputs;
    product.run(launch, nullptr);
  };
  return {run, 0, product.note};
}

const bool kPrologueProvided = Provide<FusedPrologue>(Backend::kCpu, ChoosePrologue, MakePrologue);

}  // namespace
}  // namespace caffe::core::cpu

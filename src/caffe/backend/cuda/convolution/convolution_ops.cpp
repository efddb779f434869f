// Turns the ops that are convolutions into problems for the tuner.

#include "caffe/backend/cuda/convolution/convolution.hpp"
#include "caffe/backend/cuda/convolution/nested_launch.hpp"
#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/region/source.hpp"
#include "caffe/backend/fused_product.hpp"
#include "caffe/error.hpp"
#include "caffe/ops/product/batch_fold.hpp"

namespace caffe::core::cuda {
namespace {

std::string Describe(const ConvolutionProblem& p) {
  return Text("convolution ", static_cast<int>(p.direction), " stride ", Shape(p.geometry.stride),
              " pad ", Shape(p.geometry.pad), " dilation ", Shape(p.geometry.dilation),
              p.epilogue.relu ? " relu" : "", p.epilogue.gate_only_sums ? " ungated" : "");
}

Kernel TuneConvolution(const ConvolutionProblem& p, const Target& target,
                       const Signature& signature) {
  Kernel kernel = Tune(Describe(p), target, signature, p.operations(),
                       [&](int halvings) { return FamiliesFor(p, target, halvings); });
  const int64_t inputs = p.weights.shape[1];
  const int64_t outputs = p.weights.shape[0] / p.geometry.groups;
  // First layers and depthwise ones have kernels of their own, and small ones do not count.
  if (IsHalf(p.x.dtype) && inputs > 8 && (inputs % 8 != 0 || outputs % 8 != 0) &&
      p.operations() > 1e9) {
    kernel.slow = Text("it has ", inputs, " inputs and ", outputs,
                       " outputs in a group; tensor cores want multiples of 8");
  }
  return kernel;
}

/// Output 0 and all real inputs are images or weights; the sums are output 1.
bool ChooseImages(const ConvGeometry& geometry, const Target& target, Signature& signature) {
  for (TensorDesc& desc : signature.in) {
    if (IsReal(desc.dtype)) desc = desc.ChannelsLast(target.compute());
  }
  MakeChannelsLast(target.compute(), {&signature.out[0]});
  if (signature.has_out(1)) MakePlain(DType::kF32, {&signature.out[1]});
  return geometry.rank() >= 1 && geometry.rank() <= 3 && !AnyEmpty(signature);
}

bool ChooseForward(const Convolution& op, const Target& target, Signature& s) {
  if (s.has_out(Convolution::kMask)) s.out[Convolution::kMask] = MaskFor(s.out[0]);
  return ChooseImages(op.geometry, target, s);
}

Kernel MakeForward(const Convolution& op, const Target& target, const Signature& s) {
  const Epilogue epilogue{.bias = s.has_in(Convolution::kBias),
                          .addend = s.has_in(Convolution::kAddend),
                          .relu = op.relu,
                          .mask = s.has_out(Convolution::kMask),
                          .sums = s.has_out(Convolution::kSums) ? 2 : 0};
  return TuneConvolution({Direction::kForward, op.geometry, s.in[0], s.in[1], s.out[0], epilogue},
                         target, s);
}

bool ChooseDataGrad(const ConvolutionDataGrad& op, const Target& target, Signature& s) {
  return ChooseImages(op.geometry, target, s);
}

Kernel MakeDataGrad(const ConvolutionDataGrad& op, const Target& target, const Signature& s) {
  using Back = ConvolutionDataGrad;
  Epilogue epilogue{.addend = s.has_in(Back::kAddend), .gate_only_sums = op.gate_only_sums};
  if (s.has_in(Back::kGate))
    epilogue.gate =
        IsReal(s.in[Back::kGate].dtype) ? Epilogue::Gate::kValues : Epilogue::Gate::kMask;
  if (s.has_out(Back::kSums)) epilogue.sums = s.has_in(Back::kPartner) ? 2 : 1;
  return TuneConvolution({Direction::kDataGrad, op.geometry, s.out[0], s.in[1], s.in[0], epilogue},
                         target, s);
}

bool ChooseWeightGrad(const ConvolutionWeightGrad& op, const Target& target, Signature& s) {
  const bool accepted = ChooseImages(op.geometry, target, s);
  if (op.unrounded) s.out[0].dtype = DType::kF32;
  return accepted;
}

Kernel MakeWeightGrad(const ConvolutionWeightGrad& op, const Target& target, const Signature& s) {
  return TuneConvolution({Direction::kWeightGrad, op.geometry, s.in[0], s.out[0], s.in[1]}, target,
                         s);
}

bool ChooseGram(const Gram& /*op*/, const Target& target, Signature& s) {
  return ChooseWeightGrad({ConvGeometry::Pointwise(), /*unrounded=*/true}, target, s);
}

/// A weight gradient with x as its own dy.
Kernel MakeGram(const Gram& op, const Target& target, const Signature& s) {
  const TensorDesc& x = s.in[0];
  const ConvolutionProblem problem{
      Direction::kWeightGrad, ConvGeometry::Pointwise(op.engine), x, s.out[0], x, {.sums = 1}};
  const auto twice = [](const Kernel& kernel) {
    return WrapKernel(kernel, {}, [](NestedLaunch& nested) {
      nested.inputs = {nested.inputs[0], nested.inputs[0]};
      nested.run_inner();
    });
  };
  return Tune("gram", target, s, problem.operations(), [&](int halvings) {
    return Transform(FamiliesFor(problem, target, halvings), "", twice);
  });
}

bool ChooseFused(const FusedProduct& op, const Target& target, Signature& s) {
  const auto arrange = [&](TensorDesc& desc, const Extent& extent) {
    desc = extent.pixels > 1 ? desc.ChannelsLast(target.compute()) : desc.Plain(DType::kF32);
  };
  MakeChannelsLast(target.compute(), {&s.in[FusedProduct::kImage], &s.in[FusedProduct::kWeights]});
  for (const Operand& input : op.region.inputs)
    arrange(s.in[FusedProduct::kRegionInputs + input.id], input.extent);
  for (size_t k = 0; k < s.out.size(); ++k) arrange(s.out[k], op.region.outputs[k].extent);
  return !AnyEmpty(s);
}

Kernel MakeFused(const FusedProduct& op, const Target& target, const Signature& s) {
  ConvolutionProblem p{Direction::kForward, op.geometry, s.in[0], s.in[1], s.out[0]};
  if (op.transposed) {
    p.direction = Direction::kDataGrad;
    std::swap(p.x, p.y);
  }
  p.fused_region = std::make_shared<const FusedRegion>(FusedRegion{op, s});
  const RegionCode code = GenerateEpilogue(op, s, 1);
  std::string region = code.text;
  for (const float constant : code.constants) region += Text(' ', std::hexfloat, constant);
  for (const Operand& input : op.region.inputs) region += Text(' ', input.offset);
  const auto apart = [=] {
    return std::vector<Candidate>{[=] { return ProductThenRegion(op, target, s); }};
  };
  return Tune(Text(Describe(p), " region ", std::hash<std::string>()(region)), target, s,
              p.operations(), [&](int halvings) {
                std::vector<Family> families = FamiliesFor(p, target, halvings);
                if (halvings == 0) families.push_back({"unfused", apart});
                return families;
              });
}

const bool kConvolutionProvided =
    Provide<FusedProduct>(Backend::kCuda, ChooseFused, MakeFused) &&
    Provide<Convolution>(Backend::kCuda, ChooseForward, MakeForward) &&
    Provide<ConvolutionDataGrad>(Backend::kCuda, ChooseDataGrad, MakeDataGrad) &&
    Provide<ConvolutionWeightGrad>(Backend::kCuda, ChooseWeightGrad, MakeWeightGrad) &&
    Provide<Gram>(Backend::kCuda, ChooseGram, MakeGram);

}  // namespace
}  // namespace caffe::core::cuda

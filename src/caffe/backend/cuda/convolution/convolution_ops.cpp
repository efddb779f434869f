// Turns the ops that are convolutions into problems for the tuner.

#include "caffe/backend/cuda/convolution/convolution.hpp"
#include "caffe/backend/cuda/convolution/nested_launch.hpp"
#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/region/source.hpp"
#include "caffe/backend/fused_product.hpp"
#include "caffe/error.hpp"
#include "caffe/ops/pooling/pooling.hpp"
#include "caffe/ops/product/batch_fold.hpp"
#include "caffe/ops/quantize.hpp"

namespace caffe::core::cuda {
namespace {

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

bool ChooseDataGrad(const ConvolutionDataGrad& op, const Target& target, Signature& s) {
  return ChooseImages(op.geometry, target, s);
}

template <typename Joined>
bool ChooseJoined(const Joined& op, const Target& target, Signature& s) {
  return ChooseImages(op.product.geometry, target, s);
}

bool ChooseWeightGrad(const ConvolutionWeightGrad& op, const Target& target, Signature& s) {
  const bool accepted = ChooseImages(op.geometry, target, s);
  if (op.unrounded) s.out[0].dtype = DType::kF32;
  return accepted;
}

bool ChooseGram(const Gram& /*op*/, const Target& target, Signature& s) {
  return ChooseWeightGrad({ConvGeometry::Pointwise(), /*unrounded=*/true}, target, s);
}

bool ChooseFused(const FusedProduct& op, const Target& target, Signature& s) {
  const auto arrange = [&](TensorDesc& desc, const Extent& extent) {
    desc = extent.pixels > 1 ? desc.ChannelsLast(target.compute())
                             : desc.Plain(extent.batch > 1 ? desc.dtype : DType::kF32);
  };
  MakeChannelsLast(target.compute(), {&s.in[FusedProduct::kImage], &s.in[FusedProduct::kWeights]});
  for (const Operand& input : op.region.inputs)
    arrange(s.in[FusedProduct::kRegionInputs + input.id], input.extent);
  for (size_t k = 0; k < s.out.size(); ++k) arrange(s.out[k], op.region.outputs[k].extent);
  return !AnyEmpty(s);
}

bool ChoosePrologue(const FusedPrologue& op, const Target& target, Signature& s) {
  if (op.product.Is<Int8Convolution>()) return false;  // See int8/convolution.cu.
  Signature product = ProductSignature(op, s);
  if (ChooseProvider(op.product, target, product).backend != Backend::kCuda) return false;
  for (TensorDesc& desc : s.in) desc = desc.Plain(desc.dtype);
  std::ranges::copy(product.in, s.in.begin());
  s.out = product.out;
  return true;
}

ConvolutionProblem DataGradProblem(const ConvolutionDataGrad& op, const Signature& s) {
  using Back = ConvolutionDataGrad;
  Epilogue epilogue{.addend = s.has_in(Back::kAddend), .gate_only_sums = op.gate_only_sums};
  if (s.has_in(Back::kGate)) {
    epilogue.gate =
        IsReal(s.in[Back::kGate].dtype) ? Epilogue::Gate::kValues : Epilogue::Gate::kMask;
    epilogue.partner_pitch = s.in[Back::kGate].layout.pitch;
  }
  if (s.has_in(Back::kPartner)) epilogue.partner_pitch = s.in[Back::kPartner].layout.pitch;
  if (s.has_out(Back::kSums)) epilogue.sums = s.has_in(Back::kPartner) ? 2 : 1;
  return {Direction::kDataGrad, op.geometry, s.out[0], s.in[1], s.in[0], epilogue};
}

/// Everything in a region that the choice of kernel may depend on.
size_t Digest(const Region& region, const RegionCode& code) {
  std::string text = code.text;
  for (const float constant : code.constants) text += Text(' ', std::hexfloat, constant);
  for (const Operand& input : region.inputs) text += Text(' ', input.offset);
  return std::hash<std::string>()(text);
}

std::string Describe(const ConvolutionProblem& p) {
  std::string text =
      Text("convolution ", static_cast<int>(p.direction), " stride ", Shape(p.geometry.stride),
           " pad ", Shape(p.geometry.pad), " dilation ", Shape(p.geometry.dilation),
           p.epilogue.relu ? " relu" : "", p.epilogue.gate_only_sums ? " ungated" : "");
  if (const auto& after = p.fused_region)
    text += Text(" region ",
                 Digest(after->op.region, GenerateEpilogue(after->op, after->signature, 1)));
  if (const auto& before = p.prologue) {
    const Region& region = before->op.region;
    text += Text(" prologue ", Digest(region, GeneratePrologue(region, before->signature)));
  }
  return text;
}

/// A fused op as two kernels.
Kernel Unfused(const Op& op, const Target& target, const Signature& s, const PartMaker& make) {
  if (op.Is<JoinedProducts>())
    return OneProductThenTheOther(op.As<JoinedProducts>(), target, s, make);
  if (op.Is<StridedAddend>()) return AddendThenProduct(op.As<StridedAddend>(), target, s, make);
  return op.Is<FusedProduct>() ? ProductThenRegion(op.As<FusedProduct>(), target, s, make)
                               : RegionThenProduct(op.As<FusedPrologue>(), target, s, make);
}

FamilyList ListFamilies(const Op& op, const Target& target, const Signature& s) {
  return [=](int halvings) { return FamiliesOfOp(op, target, s, halvings); };
}

Kernel MakeConvolution(const Op& op, const Target& target, const Signature& s) {
  const ConvolutionProblem p = ProblemOf(op, s);
  Kernel kernel = Tune(Describe(p), target, s, p.operations(), ListFamilies(op, target, s));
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

std::vector<Kernel> PrepareConvolution(const Op& op, const Target& target, const Signature& s) {
  const ConvolutionProblem p = ProblemOf(op, s);
  if (!NeedsTuning(Describe(p), target, s, p.operations(), ListFamilies(op, target, s))) return {};
  std::vector<Kernel> kernels = StartCompiling(FamiliesFor(p, target));
  if (!p.fused()) return kernels;
  Unfused(op, target, s, [&](const Op& part, const Target& /*target*/, const Signature& formats) {
    if (part.Is<Region>() || part.Is<Grad<AveragePool>>())
      return kernels.emplace_back(MakePart(part, target, formats));
    std::ranges::move(PrepareConvolution(part, target, formats), std::back_inserter(kernels));
    return Kernel{};
  });
  return kernels;
}

template <typename T>
bool ProvideConvolution(bool (*choose)(const T&, const Target&, Signature&)) {
  return Provide<T>(Backend::kCuda, choose, MakeConvolution, PrepareConvolution);
}

const bool kConvolutionProvided =
    ProvideConvolution(ChooseFused) && ProvideConvolution(ChoosePrologue) &&
    ProvideConvolution(ChooseJoined<JoinedProducts>) &&
    ProvideConvolution(ChooseJoined<StridedAddend>) && ProvideConvolution(ChooseForward) &&
    ProvideConvolution(ChooseDataGrad) && ProvideConvolution(ChooseWeightGrad) &&
    ProvideConvolution(ChooseGram);

}  // namespace

ConvolutionProblem ProblemOf(const Op& op, const Signature& s) {
  if (op.Is<FusedPrologue>()) {
    const auto& fused = op.As<FusedPrologue>();
    ConvolutionProblem p = ProblemOf(fused.product, ProductSignature(fused, s));
    p.prologue =
        std::make_shared<const PrologueRegion>(PrologueRegion{fused, RegionSignature(fused, s)});
    return p;
  }
  if (op.Is<FusedProduct>()) {
    const auto& fused = op.As<FusedProduct>();
    ConvolutionProblem p = ProblemOf(fused.product(), {{s.in[0], s.in[1]}, {s.out[0]}});
    p.fused_region = std::make_shared<const FusedRegion>(FusedRegion{fused, s});
    return p;
  }
  if (op.Is<JoinedProducts>()) {
    ConvolutionProblem p = DataGradProblem(op.As<JoinedProducts>().product, s);
    p.joined = s.in[JoinedProducts::kX];
    return p;
  }
  if (op.Is<StridedAddend>()) {
    const auto& [product, row_stride, column_stride] = op.As<StridedAddend>();
    ConvolutionProblem p = DataGradProblem(product, s);
    p.sparse_addend = {s.in[StridedAddend::kPixels].shape, row_stride, column_stride};
    return p;
  }
  if (op.Is<ConvolutionDataGrad>()) return DataGradProblem(op.As<ConvolutionDataGrad>(), s);
  if (op.Is<ConvolutionWeightGrad>())
    return {Direction::kWeightGrad, op.As<ConvolutionWeightGrad>().geometry, s.in[0], s.out[0],
            s.in[1]};
  if (op.Is<Gram>()) {  // A weight gradient with x as its own dy.
    return {Direction::kWeightGrad,
            ConvGeometry::Pointwise(op.As<Gram>().engine),
            s.in[0],
            s.out[0],
            s.in[0],
            {.sums = 1}};
  }
  const auto& forward = op.As<Convolution>();
  const Epilogue epilogue{.bias = s.has_in(Convolution::kBias),
                          .addend = s.has_in(Convolution::kAddend),
                          .relu = forward.relu,
                          .mask = s.has_out(Convolution::kMask),
                          .sums = s.has_out(Convolution::kSums) ? 2 : 0};
  return {Direction::kForward, forward.geometry, s.in[0], s.in[1], s.out[0], epilogue};
}

std::vector<Family> FamiliesOfOp(const Op& op, const Target& target, const Signature& s,
                                 int halvings) {
  const ConvolutionProblem p = ProblemOf(op, s);
  std::vector<Family> families = FamiliesFor(p, target, halvings);
  if (p.fused() && halvings == 0) {
    const Candidate unfused = [=] { return Unfused(op, target, s, MakePart); };
    families.push_back({"unfused", [=] { return std::vector{unfused}; }});
  }
  if (!op.Is<Gram>()) return families;
  return Transform(std::move(families), "", [](const Kernel& kernel) {
    return WrapKernel(kernel, {}, [](NestedLaunch& nested) {
      nested.inputs = {nested.inputs[0], nested.inputs[0]};
      nested.run_inner();
    });
  });
}

}  // namespace caffe::core::cuda

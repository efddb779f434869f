// NVRTC needs no GPU, so every kind of generated kernel is compiled wherever the tests run.
#include "caffe/config.hpp"

#ifndef CPU_ONLY

#include <gmock/gmock.h>
#include <unistd.h>

#include "caffe/backend/cuda/convolution/depthwise.hpp"
#include "caffe/backend/cuda/convolution/few_channels.hpp"
#include "caffe/backend/cuda/recurrence/persistent.hpp"
#include "caffe/backend/cuda/region/source.hpp"
#include "caffe/error.hpp"
#include "caffe/ops/expression/formula.hpp"

namespace caffe::core::cuda {
namespace {

const Extent kImages{4, 16, 35}, kChannels = Extent::PerChannel(16);

TensorDesc DescOf(const Extent& extent, DType dtype) {
  const TensorDesc desc{{extent.batch, extent.channels, extent.pixels, 1}, dtype};
  return desc.ChannelsLast(extent.pixels > 1 ? dtype : DType::kF32);
}

Signature SignatureOfRegion(const Region& op, DType dtype) {
  Signature signature;
  for (const Operand& input : op.inputs) signature.in.push_back(DescOf(input.extent, dtype));
  for (const Region::Output& output : op.outputs)
    signature.out.push_back(DescOf(output.extent, dtype));
  return signature;
}

/// It has every primitive, and every kind of operand and of output.
KernelSource EverythingSource(DType dtype, int64_t channels) {
  const Extent images{4, channels, 35}, each = Extent::PerChannel(channels), planes{4, channels, 1};
  const Expr x({0, images}), slope({1, each}), gate({2, planes}), scalar({3, {}});
  const Expr y = ParseFormula(
      "where(x < a, abs(-x) / g, sqrt(x) + exp(x) * expm1(x)) - log(x) * log1p(x) + pow(x, s) + "
      "tanh(x) * sigmoid(a) * erf(x) + sin(x) * cos(x) * (x <= 2) * (x == 3) + round(x)",
      {{"x", x}, {"a", slope}, {"g", gate}, {"s", scalar}});
  const Region op =
      Region::Of(
          images,
          {{y, images}, {y, each, true}, {x, planes, true}, {slope * 2, each}, {scalar + 1, {}}})
          .first;
  return PassSource(GeneratePass(op, SignatureOfRegion(op, dtype)));
}

void ExpectCompiles(const KernelSource& source, int capability = 90) {
  EXPECT_THAT(CompileKernel(source, capability, {}), testing::StartsWith("\177ELF"))
      << source.kernel;
}

TEST(GeneratedKernels, RegionsCompile) {
  ExpectCompiles(EverythingSource(DType::kF32, 3));
  ExpectCompiles(EverythingSource(DType::kBF16, 2));
  ExpectCompiles(EverythingSource(DType::kF16, 2), 75);
}

TensorDesc Native(const Shape& shape) {
  return TensorDesc{shape, DType::kF32}.ChannelsLast(DType::kBF16);
}

ConvolutionProblem DepthwiseProblem(Direction direction, int64_t kernel, int64_t stride) {
  const ConvGeometry geometry{{kernel, kernel}, {stride, stride}, {1, 1}, {1, 1}, 16};
  const Shape x{4, 16, 7, 5};
  return {direction, geometry, Native(x), Native({16, 1, kernel, kernel}),
          Native(geometry.OutputShape(x, 16))};
}

/// A data gradient whose epilogue is that of a PReLU after a residual fork.
ConvolutionProblem HostingProblem() {
  ConvolutionProblem problem = DepthwiseProblem(Direction::kDataGrad, 3, 1);
  const Expr dy = Expr({0, kImages}) + Expr({1, kImages}), z({2, kImages});
  const Expr dz = Select(z > 0, dy, dy * Expr({3, kChannels}));
  const Region region = Region::Of(kImages, {{dy, kImages},
                                             {dz, kImages},
                                             {dz, kChannels, true},
                                             {Select(z > 0, 0, dy * z), kChannels, true}})
                            .first;
  Signature signature = SignatureOfRegion(region, DType::kBF16);
  signature.in[0] = {};
  signature.in.insert(signature.in.begin(), {problem.y, problem.weights});
  problem.fused_region = std::make_shared<const FusedRegion>(
      FusedRegion{{problem.geometry, true, region, 0}, signature});
  return problem;
}

TEST(GeneratedKernels, DepthwiseConvolutionsCompile) {
  for (const ConvolutionProblem& problem :
       {DepthwiseProblem(Direction::kForward, 5, 1), DepthwiseProblem(Direction::kDataGrad, 5, 2),
        DepthwiseProblem(Direction::kWeightGrad, 5, 2), HostingProblem()}) {
    ExpectCompiles(DepthwiseSource(problem, DepthwiseTilings(problem).front()));
  }
}

TEST(GeneratedKernels, HopperEpiloguesCompile) {
  const ConvolutionProblem problem = HostingProblem();
  ExpectCompiles({"caffe/backend/cuda/hopper/tiled.cuh", DepthwiseSource(problem, {8, 1, 1}).code,
                  "hopper::TiledKernel<__nv_bfloat16, false, 2, Generated>"});
}

TEST(GeneratedKernels, RecurrencesCompile) {
  ExpectCompiles(PersistentRecurrenceSource({false, 4, 100, 32, 16}, DType::kBF16));
  ExpectCompiles(PersistentRecurrenceSource({true, 4, 100, 16, 8}, DType::kF16), 75);
  ExpectCompiles(PersistentRecurrenceSource({true, 1, 72, 32, 8}, DType::kBF16), 80);
}

TEST(GeneratedKernels, FewChannelConvolutionsCompile) {
  for (const Direction direction : {Direction::kForward, Direction::kWeightGrad}) {
    const ConvGeometry geometry{{3, 3}, {2, 2}, {1, 1}, {1, 1}};
    const Shape x{4, 3, 8, 8};
    ExpectCompiles(*FewChannelSource({direction, geometry, Native(x), Native({32, 3, 3, 3}),
                                      Native(geometry.OutputShape(x, 32))}),
                   80);
  }
}

TEST(GeneratedKernels, ADamagedCacheIsRebuilt) {
  const std::filesystem::path cache =
      std::filesystem::path(testing::TempDir()) / Text("kernels", getpid());
  const KernelSource source = EverythingSource(DType::kF32, 3);
  const std::string cubin = CompileKernel(source, 80, cache);
  const std::filesystem::path file = std::filesystem::directory_iterator(cache)->path();
  const auto size = std::filesystem::file_size(file);
  EXPECT_EQ(CompileKernel(source, 80, cache), cubin);
  std::filesystem::resize_file(file, size / 2);
  EXPECT_EQ(CompileKernel(source, 80, cache).size(), cubin.size());
  EXPECT_GT(std::filesystem::file_size(file), cubin.size());
  std::filesystem::remove_all(cache);
}

}  // namespace
}  // namespace caffe::core::cuda

#endif  // CPU_ONLY

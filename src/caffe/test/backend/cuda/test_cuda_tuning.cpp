// The tuner may pick any candidate, so all must be right, and not only those that win here.
#include "caffe/config.hpp"

#ifndef CPU_ONLY

#include <gtest/gtest.h>

#include "caffe/backend/cuda/convolution/convolution.hpp"

#include "caffe/backend/fused_product.hpp"
#include "caffe/ops/product/batch_fold.hpp"
#include "caffe/test/support/gpu_operands.hpp"

namespace caffe::core::cuda {
namespace {

struct TunedConvolution {
  const char* name;
  Shape x;
  int64_t outputs, kernel, stride, pad, groups, dilation = 1;
};

const TunedConvolution kTunedConvolutions[] = {
    {"Stem7", {3, 3, 37, 30}, 64, 7, 2, 3, 1},
    {"Stem11", {2, 3, 47, 47}, 96, 11, 4, 0, 1},
    {"Stem3", {2, 3, 17, 20}, 64, 3, 1, 1, 1},
    {"Stem3Strided", {2, 3, 18, 21}, 32, 3, 2, 1, 1},
    {"Gray5", {4, 1, 28, 28}, 20, 5, 1, 0, 1},
    {"OddChannels", {4, 20, 12, 12}, 50, 5, 1, 0, 1},
    {"OddPadded", {3, 7, 9, 6}, 9, 3, 1, 2, 1, 2},
    {"Pointwise", {4, 64, 9, 9}, 128, 1, 1, 0, 1},
    {"PointwiseRagged", {3, 200, 7, 11}, 152, 1, 1, 0, 1},
    {"PointwiseLong", {5, 24, 97, 89}, 72, 1, 1, 0, 1},
    {"PointwiseStrided", {4, 64, 9, 9}, 64, 1, 2, 0, 1},
    {"Square3", {4, 64, 10, 9}, 64, 3, 1, 1, 1},
    {"Square3Strided", {3, 72, 11, 14}, 136, 3, 2, 1, 1},
    {"Dilated", {2, 80, 9, 13}, 72, 3, 1, 1, 1, 2},
    {"NarrowUnpadded", {3, 24, 11, 12}, 40, 3, 1, 0, 1},
    {"Grouped", {2, 32, 9, 9}, 64, 3, 1, 1, 2},
    {"GroupedWide", {2, 144, 7, 6}, 160, 5, 1, 2, 2},
    {"Depthwise", {3, 40, 15, 11}, 40, 3, 1, 1, 40},
    {"DepthwiseStrided", {3, 264, 14, 9}, 264, 3, 2, 1, 264},
    {"Depthwise5", {2, 24, 9, 12}, 48, 5, 2, 2, 24},
    {"Depthwise5Same", {2, 24, 9, 12}, 24, 5, 1, 2, 24},
    {"Depthwise5Strided", {2, 40, 14, 11}, 40, 5, 2, 2, 40},
    {"Depthwise7OddChannels", {2, 7, 13, 12}, 7, 7, 3, 1, 7},
    {"DepthwiseDilated", {2, 58, 15, 12}, 58, 3, 1, 2, 58, 3},
    {"NarrowGroups", {2, 32, 7, 8}, 32, 3, 1, 1, 8},
    {"OddGroups", {2, 36, 7, 8}, 24, 3, 2, 1, 2},
    {"OddWide", {2, 67, 13, 12}, 131, 3, 1, 1, 1},
    {"FewOutputs", {2, 40, 8, 8}, 3, 3, 1, 1, 1},
    {"FewOutputsWideKernel", {2, 32, 9, 32}, 3, 9, 1, 4, 1},
    {"FewChannelsStrided", {2, 3, 10, 32}, 12, 4, 2, 1, 1},
    {"OddPointwise", {4, 58, 7, 5}, 116, 1, 1, 0, 1},
    {"ManyNarrowGroups", {2, 128, 9, 8}, 128, 3, 2, 1, 32},
    {"StrideBeyondKernel", {2, 16, 12, 2}, 16, 2, 3, 0, 1},
    {"StrideAndDilationShareAFactor", {2, 16, 17, 15}, 24, 3, 4, 3, 1, 2},
    {"StrideAndDilationCoprime", {2, 16, 17, 15}, 24, 4, 3, 1, 1, 2},
    {"Upsampling", {2, 21, 20, 24}, 21, 8, 4, 2, 1},
    {"Line", {4, 16, 301}, 24, 5, 2, 1, 1},
    {"Volume", {2, 8, 6, 7, 5}, 72, 3, 2, 1, 1},
    {"VolumeStem", {2, 3, 5, 9, 8}, 64, 3, 1, 1, 1},
    {"StemOfWholeCopies", {5, 3, 43, 72}, 96, 7, 2, 3, 1},
    {"Stem9", {2, 3, 12, 22}, 32, 9, 1, 4, 1},
    {"ManyTilesOfStrips", {17, 16, 45, 70}, 16, 3, 1, 1, 1},
    {"ManyTilesOfWeights", {72, 64, 14, 13}, 136, 5, 1, 2, 1},
    {"FarDilated", {2, 72, 30, 41}, 40, 3, 1, 12, 1, 12},
    {"OddOutputs", {3, 48, 9, 11}, 75, 1, 1, 0, 1},
};

class GpuConvolutionCandidates
    : public testing::TestWithParam<std::tuple<TunedConvolution, string>> {
 protected:
  void SetUp() override {
    if (GpuCount() == 0) GTEST_SKIP() << "no GPU";
    const TunedConvolution& c = std::get<0>(GetParam());
    const auto each = [&](int64_t value) { return vector<int64_t>(c.x.rank() - 2, value); };
    geometry_ = {each(c.kernel), each(c.stride), each(c.pad), each(c.dilation), c.groups};
    x_ = Native(c.x);
    w_ = Native(Shape{c.outputs, c.x[1] / c.groups}.Join(Shape(geometry_.kernel)));
    y_ = Native(geometry_.OutputShape(c.x, c.outputs));
  }

  static void ExpectAllAgree(const Op& op, const Signature& signature) {
    SCOPED_TRACE(Text(op.name(), " of ", signature.in.size(), " inputs and ", signature.out.size(),
                      " outputs"));
    const GpuOperands operands(signature);
    const vector<Values> expected = operands.RunReference(op);
    vector<Family> families = FamiliesOfOp(op, target(), signature);
    for (Family& family : families) {
      if (family.compiles) family.tries = 4;  // Also those that are only for large problems.
    }
    const vector<Kernel> compiling = StartCompiling(families);
    for (Family& in_parts : FamiliesOfOp(op, target(), signature, /*halvings=*/1)) {
      in_parts.tries = in_parts.name.ends_with("compiled") ? 0 : std::min(in_parts.tries, 1);
      families.push_back(in_parts);
    }
    int ours = 0;
    for (const Family& family : families) {
      const int enough = family.engine.empty() ? family.tries : std::min(family.tries, 2);
      int built = 0;
      for (const Candidate& candidate : family.list()) {
        if (built == enough) break;
        const std::optional<Kernel> kernel = candidate();
        if (!kernel) continue;
        const vector<Values> actual = operands.Run(*kernel);
        for (size_t i = 0; i < actual.size(); ++i) {
          if (!signature.has_out(i)) continue;
          EXPECT_TRUE(IsReal(signature.out[i].dtype)
                          ? AllClose(actual[i], expected[i], setting().tolerance)
                          : MasksAgree(actual[i], expected[i]))
              << family.name << ' ' << kernel->note << ", output " << i;
        }
        ++built;
        ours += family.engine.empty() ? 1 : 0;
      }
    }
    EXPECT_GT(ours, 0) << "only libraries can compute it";
  }

  /// They may differ where a value is nearly 0.
  static testing::AssertionResult MasksAgree(const Values& actual, const Values& expected) {
    size_t wrong = 0;
    for (size_t i = 0; i < expected.size(); ++i) wrong += actual[i] != expected[i] ? 1 : 0;
    return testing::AssertionResult(wrong * 200 <= expected.size()) << wrong << " bits differ";
  }

  static TensorDesc Native(const Shape& shape) {
    return TensorDesc{shape, DType::kF32}.ChannelsLast(target().compute());
  }
  static TensorDesc Sums(const Shape& shape) { return {shape, DType::kF32}; }
  static TensorDesc Mask(const TensorDesc& of) { return {of.shape, DType::kU8}; }
  static const TestTarget& setting() { return TargetNamed(std::get<1>(GetParam())); }
  static Target target() { return {Device::kGpu, DType::kF32, setting().precision}; }

  ConvGeometry geometry_;
  TensorDesc x_, w_, y_;
};

TEST_P(GpuConvolutionCandidates, Forward) {
  const TensorDesc bias = Native({y_.shape[1]});
  const Convolution rectified{geometry_, true};
  ExpectAllAgree(Convolution{geometry_}, {{x_, w_}, {y_}});
  ExpectAllAgree(rectified, {{x_, w_, bias, y_}, {y_}});
  if (y_.shape[1] % 8 != 0 || !IsHalf(y_.dtype)) return;
  ExpectAllAgree(Convolution{geometry_}, {{x_, w_, bias}, {y_, Sums({2, y_.shape[1]})}});
  if (!geometry_.is_product()) return;
  ExpectAllAgree(rectified, {{x_, w_, bias}, {y_, {}, Mask(y_)}});
}

TEST_P(GpuConvolutionCandidates, DataGrad) {
  const ConvolutionDataGrad op{geometry_};
  ExpectAllAgree(op, {{y_, w_}, {x_}});
  ExpectAllAgree(op, {{y_, w_, x_}, {x_}});
  if (x_.shape[1] % 8 != 0) return;
  ExpectAllAgree(op, {{y_, w_, {}, x_}, {x_, Sums({x_.shape[1]})}});
  if (!IsHalf(x_.dtype)) return;
  ExpectAllAgree(op, {{y_, w_, x_, Mask(x_), x_}, {x_, Sums({2, x_.shape[1]})}});
  if (geometry_.rank() == 2 && geometry_.groups == 1) {
    const Shape& x = x_.shape;
    const TensorDesc pixels = Native({x[0], x[1], CeilDiv(x[2], 2), CeilDiv(x[3], 3)});
    ExpectAllAgree(StridedAddend{op, 2, 3},
                   {{y_, w_, {}, Mask(x_), x_, pixels}, {x_, Sums({2, x[1]})}});
  }
  if (!geometry_.is_product()) return;
  ExpectAllAgree(JoinedProducts{op}, {{y_,
                                       w_,
                                       {},
                                       Mask(x_),
                                       x_,
                                       y_,
                                       Native({x_.shape[1], y_.shape[1], 1, 1}),
                                       Native({x_.shape[1]})},
                                      {x_, Sums({2, x_.shape[1]})}});
}

TEST_P(GpuConvolutionCandidates, WithARegion) {
  if (!IsHalf(y_.dtype)) GTEST_SKIP() << "no pass makes such an epilogue";
  for (const bool transposed : {false, true}) {
    const TensorDesc& result = transposed ? x_ : y_;
    const Extent domain = Extent::Of(result.shape), channels = Extent::PerChannel(domain.channels);
    const Expr z = Expr({0, domain}) + Expr({1, channels});
    const Expr y = z * Sigmoid(Expr({2, domain})) + (transposed ? Expr({3, domain}) : 0.5);
    const Region region =
        Region::Of(domain, {{z, domain}, {y, domain}, {y * y, channels, true}}).first;
    Signature signature{{transposed ? y_ : x_, w_, {}, Sums({domain.channels}), result},
                        {result, result, Sums({domain.channels})}};
    if (transposed) signature.in.push_back(result);
    ExpectAllAgree(FusedProduct{geometry_, transposed, region, 0}, signature);
    Region without_sums = region;
    without_sums.outputs.pop_back();
    signature.out.pop_back();
    ExpectAllAgree(FusedProduct{geometry_, transposed, without_sums, 0}, signature);
  }
}

TEST_P(GpuConvolutionCandidates, WithAPrologueAndValuesForEachImage) {
  if (!IsHalf(y_.dtype) || !geometry_.is_product()) GTEST_SKIP() << "no pass makes such a prologue";
  const Extent before = Extent::Of(x_.shape), after = Extent::Of(y_.shape);
  const auto by_image = [](const Extent& extent) {
    return Extent{extent.batch, extent.channels, 1};
  };
  const Expr x = Expr({0, before}) * Expr({1, Extent::PerChannel(before.channels)});
  const Region prologue =
      Region::Of(before, {{Sigmoid(x) * Expr({2, by_image(before)}), before}}).first;
  const Region epilogue =
      Region::Of(after, {{Expr({0, after}) * Expr({1, by_image(after)}), after}}).first;
  if (x_.shape[1] % 8 == 0) x_.layout.pitch = static_cast<int>(x_.shape[1]) + 8;
  ExpectAllAgree(FusedPrologue{prologue, 0, FusedProduct{geometry_, false, epilogue, 0}},
                 {{x_,
                   w_,
                   {},
                   Native({after.batch, after.channels}),
                   {},
                   Sums({before.channels}),
                   Native({before.batch, before.channels})},
                  {y_}});
}

TEST_P(GpuConvolutionCandidates, OnChannelViews) {
  if (y_.shape[1] % 8 != 0 || !IsHalf(y_.dtype)) GTEST_SKIP() << "no pass makes such a view";
  const TensorDesc dense = x_;
  y_.layout.pitch = static_cast<int>(y_.shape[1]) + 24;
  if (x_.shape[1] % 8 == 0) x_.layout.pitch = static_cast<int>(x_.shape[1]) + 16;
  ExpectAllAgree(Convolution{geometry_, true},
                 {{x_, w_, Native({y_.shape[1]})}, {y_, Sums({2, y_.shape[1]})}});
  ExpectAllAgree(ConvolutionWeightGrad{geometry_}, {{x_, y_}, {w_}});
  ExpectAllAgree(ConvolutionDataGrad{geometry_}, {{y_, w_}, {x_}});
  if (x_ == dense) return;
  ExpectAllAgree(ConvolutionDataGrad{geometry_},
                 {{y_, w_, dense, Mask(x_), x_}, {dense, Sums({2, x_.shape[1]})}});
}

TEST_P(GpuConvolutionCandidates, WeightGrad) {
  ExpectAllAgree(ConvolutionWeightGrad{geometry_}, {{x_, y_}, {w_}});
  if (!geometry_.is_product()) return;
  ExpectAllAgree(ConvolutionWeightGrad{geometry_, true}, {{x_, y_}, {Sums(w_.shape)}});
  const int64_t channels = x_.shape[1];
  ExpectAllAgree(Gram{}, {{x_}, {Sums({channels, channels, 1, 1}), Sums({channels})}});
}

INSTANTIATE_TEST_SUITE_P(
    Tuning, GpuConvolutionCandidates,
    testing::Combine(testing::ValuesIn(kTunedConvolutions),
                     testing::Values("GpuFp32", "GpuTf32", "GpuBf16", "GpuFp16")),
    [](const auto& info) { return std::get<0>(info.param).name + std::get<1>(info.param); });

TEST(GpuNormalizeAndGram, AgreesWithItsParts) {
  const TestTarget& setting = TargetNamed("GpuFp16");
  if (!setting.available()) GTEST_SKIP() << "no GPU";
  const Target target{Device::kGpu, DType::kF32, setting.precision};
  const NormalizeAndGram op{
      {Normalize::Statistics::kBatch, /*epsilon=*/1, /*decay=*/0, /*relu=*/true}};
  for (const Shape& shape : {Shape{2, 8, 3, 5}, Shape{9, 32, 91, 90}, Shape{5, 40, 97, 83},
                             Shape{3, 104, 7, 9}, Shape{4, 128, 71, 73}}) {
    const int64_t channels = shape[1];
    const TensorDesc image = TensorDesc{shape, DType::kF32}.ChannelsLast(target.compute());
    const TensorDesc each{{channels}, DType::kF32};
    Signature signature{{image, each, each}, {image}};
    signature.in.resize(Normalize::kInputs);
    signature.in[Normalize::kSums] = {{2, channels}, DType::kF32};
    signature.out.resize(Normalize::kOutputs);
    signature.out[Normalize::kMask] = {shape, DType::kU8};
    signature.out[Normalize::kCentre] = each;
    signature.out.insert(signature.out.end(), {{{channels, channels, 1, 1}, DType::kF32}, each});
    const GpuOperands operands(signature);
    const vector<Values> expected = operands.Run(NormalizeThenGram(op, target, signature));
    const vector<Values> actual = operands.Run(MakePart(op, target, signature));
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_TRUE(AllClose(actual[i], expected[i], 1e-4)) << shape << ", output " << i;
  }
}

}  // namespace
}  // namespace caffe::core::cuda

#endif  // CPU_ONLY

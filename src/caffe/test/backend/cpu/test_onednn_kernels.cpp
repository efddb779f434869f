// The tuned CPU back end's own kernels, in every layout that oneDNN chooses on some processor.
#include "caffe/user_config.hpp"

#ifdef USE_ONEDNN
#include <gtest/gtest.h>

#include <cmath>

#include "caffe/backend/cpu/loops/threads.hpp"
#include "caffe/ops/elementwise.hpp"
#include "caffe/ops/expression/region.hpp"
#include "caffe/ops/movement/movement.hpp"
#include "caffe/ops/normalization/normalize.hpp"
#include "caffe/ops/pooling/pooling.hpp"
#include "caffe/ops/product/convolution.hpp"
#include "caffe/ops/random.hpp"
#include "caffe/test/support/kernel_comparison.hpp"

namespace caffe::core {
namespace {

class OneDnnLayoutTest : public testing::TestWithParam<int> {
 protected:
  // Also expects that the kernel needs no conversion of its first input.
  static KernelRun Compare(const Op& op, const std::vector<TestTensor>& inputs,
                           const std::vector<TestTensor>& outputs, float tolerance = 1e-5F) {
    KernelRun run = ExpectLikeReference(op, GetParam(), inputs, outputs, tolerance);
    EXPECT_EQ(run.chosen.in[0], DescWithBlock(inputs[0], GetParam())) << op.name();
    return run;
  }

  // Padded and whole blocks, one pixel, tiles of several images, and an image of several tiles.
  const std::vector<Shape> shapes_ = {{2, 3, 5, 7},  {3, 32, 3, 3},  {5, 20},         {1, 1, 1, 1},
                                      {70, 5, 2, 2}, {2, 131, 2, 3}, {1, 2, 131, 131}};
  const TestTensor key_ = {{2}, DType::kI32, {12345, 678}};
  const cpu::TeamSize team_{3};
};

// The inputs of a Normalize with gamma and beta.
std::vector<TestTensor> NormalizeInputs(const TestTensor& x, bool stored, bool shortcut) {
  const Shape channels = {x.shape.channels()};
  std::vector<TestTensor> inputs = {x, NormalTensor(channels), NormalTensor(channels),
                                    shortcut ? NormalTensor(x.shape) : TestTensor()};
  if (stored) {
    inputs.insert(
        inputs.end(),
        {NormalTensor(channels), NormalTensor(channels, 3, 0.1F), {{1}, DType::kF32, {2}}});
  }
  inputs.resize(Normalize::kInputs);
  return inputs;
}

TEST_P(OneDnnLayoutTest, NormalizesInEveryMode) {
  using enum Normalize::Statistics;
  for (const Shape& shape : shapes_) {
    for (const auto statistics : {kNone, kBatch, kStored}) {
      for (const bool fused : {false, true}) {
        const Shape channels = {shape.channels()};
        const Normalize op = {statistics, 1e-3, 0.9, fused};
        auto inputs = NormalizeInputs(NormalTensor(shape, 1), statistics != kNone, fused);
        if (!fused) inputs[Normalize::kGamma] = inputs[Normalize::kBeta] = {};
        std::vector<TestTensor> outputs = {ResultOf(shape), ResultOf({2, shape.channels()}),
                                           fused ? ResultOf(shape, DType::kU8) : TestTensor()};
        if (statistics == kBatch)
          outputs.insert(outputs.end(), {ResultOf(channels), ResultOf(channels), ResultOf({1})});
        const KernelRun forward = Compare(op, inputs, outputs);

        const std::vector<TestTensor> saved = {NormalTensor(shape),
                                               fused ? NormalTensor(shape) : TestTensor(),
                                               inputs[Normalize::kX],
                                               inputs[Normalize::kGamma],
                                               inputs[Normalize::kBeta],
                                               forward.outputs[Normalize::kMoments],
                                               forward.outputs[Normalize::kMask]};
        if (shape.count() == 1) continue;  // Its dx is all rounding error.
        Compare(Grad<Normalize>{op}, saved,
                {ResultOf(shape), ResultOf(channels), ResultOf(channels), ResultOf(shape)});
        Compare(Grad<Normalize>{op}, saved, {ResultOf(shape), {}, {}, {}});
      }
    }
  }
}

TEST_P(OneDnnLayoutTest, VarianceSurvivesALargeMean) {
  const TestTensor x = NormalTensor({2, 3, 100, 100}, 1e4F, 0.1F);
  const KernelRun run =
      RunKernel(Normalize{Normalize::Statistics::kBatch}, true, GetParam(),
                NormalizeInputs(x, false, false), {ResultOf(x.shape), ResultOf({2, 3}), {}});
  for (int c = 0; c < 3; ++c) EXPECT_NEAR(run.outputs[Normalize::kMoments].values[3 + c], 10, 0.2);
}

TEST_P(OneDnnLayoutTest, SumsBiasGradients) {
  for (const Shape& shape : shapes_) {
    const TestTensor dbias = ResultOf({shape.channels()});
    Compare(BiasGrad{}, {NormalTensor(shape), {}}, {dbias, {}});
    Compare(BiasGrad{}, {NormalTensor(shape), NormalTensor(shape)}, {dbias, ResultOf(shape)});
    Compare(BiasGrad{}, {NormalTensor(shape), NormalTensor(shape)}, {{}, ResultOf(shape)});
  }
}

TEST_P(OneDnnLayoutTest, SumsDoNotDependOnTheNumberOfThreads) {
  const std::vector<TestTensor> inputs = {NormalTensor({8, 3, 50, 50}), {}};
  const auto sums = [&](int threads) {
    const cpu::TeamSize team(threads);
    return RunKernel(BiasGrad{}, true, GetParam(), inputs, {ResultOf({3}), {}}).outputs[0].values;
  };
  EXPECT_EQ(sums(1), sums(3));
}

TEST_P(OneDnnLayoutTest, Pools) {
  const std::vector<PoolGeometry> geometries = {{{2, 2, 0}, {2, 2, 0}},
                                                {{3, 2, 1}, {3, 1, 1}},
                                                {{1, 3, 0}, {2, 4, 0}},
                                                {{9, 1, 0}, {8, 1, 0}}};
  for (const PoolGeometry& geometry : geometries) {
    for (const int64_t channels : {3, 6, 16, 21}) {
      TestTensor x = NormalTensor({2, channels, 9, 8});
      const Shape pooled = geometry.OutputShape(x.shape, /*round_up=*/true);
      Compare(AveragePool{geometry}, {x}, {ResultOf(pooled)});
      ExpectLikeReference(Grad<AveragePool>{{geometry}}, GetParam(), {NormalTensor(pooled)},
                          {ResultOf(x.shape)});

      for (float& value : x.values) value = std::round(value);  // For ties.
      x.values[0] = -INFINITY;
      x.values[25] = NAN;
      Compare(MaxPool{geometry}, {x}, {ResultOf(pooled), {}});
      const KernelRun forward =
          Compare(MaxPool{geometry}, {x}, {ResultOf(pooled), ResultOf(pooled, DType::kI32)}, 0);
      ExpectLikeReference(Grad<MaxPool>{{geometry}}, GetParam(),
                          {NormalTensor(pooled), forward.outputs[MaxPool::kArgmax]},
                          {ResultOf(x.shape)});
    }
  }
}

TEST_P(OneDnnLayoutTest, NormalizesLocalResponses) {
  for (const Shape& shape : shapes_) {
    for (const Lrn op : {Lrn{5, 1, 0.75F, 1}, Lrn{1, 2, 0.5F, 2}, Lrn{9, 0.3F, 1.2F, 1}}) {
      const TestTensor x = NormalTensor(shape);
      Compare(op, {x}, {ResultOf(shape)});
      Compare(Grad<Lrn>{op}, {NormalTensor(shape), x}, {ResultOf(shape)});
    }
  }
}

TEST_P(OneDnnLayoutTest, ElementwiseOpsKeepPaddingZero) {
  for (const Shape& shape : shapes_) {
    TestTensor a = NormalTensor(shape);
    a.values[0] = NAN;
    const TestTensor b = NormalTensor(shape);
    Compare(Relu{}, {a}, {ResultOf(shape)});
    Compare(WeightedSum{2, -1, true}, {a, b}, {ResultOf(shape)});
    Compare(SumOf<4>{}, {a, b, b, a}, {ResultOf(shape)});
    if (shape.pixels() == 1) continue;  // Regions take those plain.
    const Extent domain = Extent::Of(shape), channels = Extent::PerChannel(shape.channels());
    const Expr x({0, domain}), y({1, domain}), slope({2, channels});
    Compare(Region::Of(domain, {{Sigmoid(x), domain}}).first, {a}, {ResultOf(shape)});
    Compare(Region::Of(domain, {{x / y + slope, domain}, {y * slope, channels, true}}).first,
            {a, b, NormalTensor({shape.channels()})},
            {ResultOf(shape), ResultOf({shape.channels()})});
  }
}

TEST_P(OneDnnLayoutTest, DrawsTheSameNumbersAsTheReference) {
  for (const Shape& shape : shapes_) {
    Compare(Dropout{0.3F, 7}, {NormalTensor(shape), key_}, {ResultOf(shape)});
    for (const auto kind : {Fill::Kind::kConstant, Fill::Kind::kUniform, Fill::Kind::kGaussian}) {
      const KernelRun run = Compare(Fill{kind, 1, 2, 5}, {key_}, {ResultOf(shape)}, 1e-6F);
      EXPECT_EQ(run.chosen.out[0], DescWithBlock(ResultOf(shape), GetParam()));
    }
  }
}

TEST_P(OneDnnLayoutTest, ConcatenatesAndSlices) {
  for (const Shape& base : {Shape{2, 20, 3, 5}, Shape{3, 16, 1, 1}, Shape{2, 3, 17, 19}}) {
    for (int axis = 0; axis < base.rank(); ++axis) {
      for (const std::vector<int64_t>& sizes :
           {std::vector<int64_t>{16, 32, 16}, {1, 8, 5}, {4, 2, 0}}) {
        Shape shape = base;
        std::vector<TestTensor> parts;
        for (const int64_t size : sizes) {
          shape[axis] = size;
          parts.push_back(NormalTensor(shape));
        }
        parts[1] = {};
        shape[axis] = sizes[0] + sizes[1] + sizes[2];
        ExpectLikeReference(Concat{axis, sizes}, GetParam(), parts, {ResultOf(shape)}, 0);
        const TestTensor whole = NormalTensor(shape);
        const KernelRun run =
            ExpectLikeReference(Slice{axis, sizes}, GetParam(), {whole}, parts, 0);
        if (sizes[0] == 16) {
          EXPECT_EQ(run.chosen.in[0], DescWithBlock(whole, GetParam()));
        }
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Blocks, OneDnnLayoutTest, testing::Values(1, 4, 8, 16, kAllChannels),
                         [](const auto& info) {
                           return info.param == kAllChannels ? "ChannelsLast"
                                                             : "Of" + std::to_string(info.param);
                         });

}  // namespace
}  // namespace caffe::core
#endif

// The tuned CPU back end's own kernels, in every layout that oneDNN chooses on some processor.
#include "caffe/user_config.hpp"

#ifdef USE_ONEDNN
#include <gtest/gtest.h>

#include <cmath>

#include "caffe/backend/cpu/loops/threads.hpp"
#include "caffe/ops/elementwise.hpp"
#include "caffe/ops/expression/region.hpp"
#include "caffe/ops/loss/loss.hpp"
#include "caffe/ops/movement/movement.hpp"
#include "caffe/ops/movement/shuffle.hpp"
#include "caffe/ops/normalization/normalize.hpp"
#include "caffe/ops/pooling/interpolate.hpp"
#include "caffe/ops/pooling/pooling.hpp"
#include "caffe/ops/product/convolution.hpp"
#include "caffe/ops/random.hpp"
#include "caffe/ops/reduce.hpp"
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

TEST_P(OneDnnLayoutTest, RegionsJoinAndHoistTheirInstructions) {
  for (const Shape& shape : shapes_) {
    const Extent domain = Extent::Of(shape), channels = Extent::PerChannel(shape.channels());
    const Extent planes = {shape.batch(), shape.channels(), 1};
    const Expr x({0, domain}), y({1, domain}), slope({2, channels}), gate({3, planes});
    const Expr product = x * y, hoisted = Exp(slope) * 2;
    const Expr shared = Select(x < y, hoisted + x * slope, Rectified(y * gate + product));
    const std::vector<Region::Output> outputs = {
        {shared, domain},        {Erf(shared) + Log(Abs(product) + 1), domain},
        {shared, domain},        {y, domain},
        {hoisted, domain},       {hoisted, channels},
        {product, planes, true}, {gate * gate, {}, true}};
    const TestTensor whole = ResultOf(shape);
    ExpectLikeReference(Region::Of(domain, outputs).first, GetParam(),
                        {NormalTensor(shape), NormalTensor(shape), NormalTensor({shape.channels()}),
                         NormalTensor({shape.batch(), shape.channels()})},
                        {whole, whole, whole, whole, whole, ResultOf({shape.channels()}),
                         ResultOf({shape.batch(), shape.channels()}), ResultOf({1})});
  }
}

TEST_P(OneDnnLayoutTest, TakesMomentsAroundALargeMean) {
  for (const Shape& shape : shapes_) {
    const TestTensor x = NormalTensor(shape, 1e4F);
    const Extent domain = Extent::Of(shape);
    for (const Extent& kept : {Extent::PerChannel(domain.channels), Extent{domain.batch, 1, 1},
                               Extent{domain.batch, domain.channels, 1}}) {
      const Moments op{domain, kept};
      std::vector<double> means(kept.count()), variances(kept.count());
      const auto place = [&](int64_t i) {
        const int64_t plane = i / domain.pixels;
        return plane / domain.channels % kept.batch * kept.channels + plane % kept.channels;
      };
      for (int64_t i = 0; i < domain.count(); ++i) means[place(i)] += x.values[i] * op.share();
      for (int64_t i = 0; i < domain.count(); ++i)
        variances[place(i)] += std::pow(x.values[i] - means[place(i)], 2) * op.share();
      const TestTensor each = ResultOf({kept.batch, kept.channels});
      const KernelRun run = RunKernel(op, /*tuned=*/true, GetParam(), {x}, {each, each});
      for (int64_t i = 0; i < kept.count(); ++i) {
        ASSERT_NEAR(run.outputs[Moments::kMean].values[i], means[i], 1e-3) << shape;
        ASSERT_NEAR(run.outputs[Moments::kVariance].values[i], variances[i], 1e-5) << shape;
      }
    }
  }
}

TEST_P(OneDnnLayoutTest, InterpolatesAlongEachAxis) {
  for (const Shape& x : {Shape{2, 21, 5, 9, 13}, Shape{3, 16, 1, 1}, Shape{2, 3, 60, 47}}) {
    for (int axis = 2; axis < x.rank(); ++axis) {
      Shape y = x;
      y[axis] = 2 * x[axis] + 3;
      const Interpolate op{.axis = axis,
                           .sources = static_cast<int>(x[axis]),
                           .positions = {0.5, 1, 2.3, -0.5},
                           .filter = Interpolate::Filter::kCubic,
                           .cubic_coefficient = -0.75};
      Compare(op, {NormalTensor(x)}, {ResultOf(y)});
      Compare(Grad<Interpolate>{op}, {NormalTensor(y)}, {ResultOf(x)});
    }
  }
}

TEST_P(OneDnnLayoutTest, ReducesFromEachAxis) {
  using enum Reduce::Term;
  for (const Shape& shape : shapes_) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      for (const auto term : {kPlain, kAbsolute, kSquare}) {
        ExpectLikeReference(Reduce{shape.count(0, axis), shape.count(axis), term, 0.5}, GetParam(),
                            {NormalTensor(shape, 1)}, {ResultOf({shape.count(0, axis)})});
      }
    }
  }
}

TEST(OneDnnLosses, MatchTheReferenceOverSeveralPieces) {
  const cpu::TeamSize team(3);
  const Shape shape = {3, 5, 61, 47};
  const TestTensor x = NormalTensor(shape, 0, 20), targets = NormalTensor(shape),
                   one = ResultOf({});
  for (const bool ignores : {false, true}) {
    const SigmoidLoss loss{{ignores, -1}, {true, 1}};
    const KernelRun run = ExpectLikeReference(loss, 1, {x, targets}, {one, one});
    ExpectLikeReference(Grad<SigmoidLoss>{loss}, 1, {NormalTensor({}), x, targets, run.outputs[1]},
                        {ResultOf(shape)});
  }
}

TEST(OneDnnSoftmax, MatchesTheReferenceOverSeveralTiles) {
  const cpu::TeamSize team(3);
  for (const ClassAxes axes : {ClassAxes{700, 37, 1}, {3, 9001, 1}, {3, 5, 601}, {2, 300, 70}}) {
    TestTensor scores = NormalTensor({axes.outer, axes.classes, axes.inner}, 0, 30);
    scores.values[1] = -INFINITY;
    TestTensor labels = NormalTensor({axes.outer, axes.inner}, 0, 1e4F);
    for (float& label : labels.values)
      label = std::fmod(std::abs(label), static_cast<float>(axes.classes));
    const SoftmaxLoss loss{axes, {true, 2}, {true, 1}};
    const KernelRun run = ExpectLikeReference(loss, 1, {scores, labels},
                                              {ResultOf({}), ResultOf(scores.shape), ResultOf({})});
    ExpectLikeReference(Grad<SoftmaxLoss>{loss}, 1,
                        {NormalTensor({}), run.outputs[1], labels, run.outputs[2]},
                        {ResultOf(scores.shape)});
    scores.values.back() = NAN;
    ExpectLikeReference(Softmax{axes}, 1, {scores}, {ResultOf(scores.shape)});
  }
}

TEST_P(OneDnnLayoutTest, ShufflesChannels) {
  for (const int64_t groups : {2, 3, 29}) {
    const ShuffleChannels op{groups, {58, 29, 87}, {100, 3, 71}};
    const auto image = [](int64_t channels) { return Shape{3, channels, 19, 15}; };
    ExpectLikeReference(op, GetParam(), {NormalTensor(image(58)), {}, NormalTensor(image(87))},
                        {ResultOf(image(100)), {}, ResultOf(image(71))}, 0);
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

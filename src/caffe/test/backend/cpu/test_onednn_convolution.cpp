// The tuned CPU back end's convolutions: its own algorithms, and oneDNN's.
#include "caffe/user_config.hpp"

#ifdef USE_ONEDNN
#include <gmock/gmock.h>
#include <omp.h>

#include <cmath>
#include <random>
#include <thread>

#include "caffe/backend/cpu/loops/parallel.hpp"
#include "caffe/device/memory.hpp"
#include "caffe/error.hpp"
#include "caffe/ops/product/fused_product.hpp"
#include "caffe/test/support/kernel_comparison.hpp"

namespace caffe::core {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::StartsWith;

ConvGeometry SquareConv(int64_t kernel, int64_t stride, int64_t pad, int64_t groups = 1) {
  return {{kernel, kernel}, {stride, stride}, {pad, pad}, {1, 1}, groups};
}

// Returns the kernels' notes: forward, for the data's gradient, and for that of the weights.
std::vector<std::string> CompareConvolutions(const ConvGeometry& geometry, const Shape& image,
                                             int64_t outputs, bool fused, int block = 1) {
  SCOPED_TRACE(Text(image, " to ", outputs, " channels in ", geometry.groups, " groups, kernel ",
                    Shape(geometry.kernel), ", stride ", Shape(geometry.stride), ", pad ",
                    Shape(geometry.pad), ", dilation ", Shape(geometry.dilation)));
  const TestTensor x = NormalTensor(image);
  const TestTensor weights =
      NormalTensor(Shape{outputs, image[1] / geometry.groups}.Join(Shape(geometry.kernel)));
  const TestTensor dy = NormalTensor(geometry.OutputShape(image, outputs));
  const TestTensor bias = fused ? NormalTensor({outputs}) : TestTensor();
  ExpectLikeReference(Convolution{geometry, !fused}, block, {x, weights, bias, dy},
                      {ResultOf(dy.shape)});
  return {
      ExpectLikeReference(Convolution{geometry, fused}, block, {x, weights, bias},
                          {ResultOf(dy.shape)})
          .note,
      ExpectLikeReference(ConvolutionDataGrad{geometry}, block, {dy, weights}, {ResultOf(image)})
          .note,
      ExpectLikeReference(ConvolutionWeightGrad{geometry}, block, {x, dy},
                          {ResultOf(weights.shape)})
          .note};
}

TEST(OneDnnConvolution, MatchesTheReferenceOnTheUsualLayers) {
  const cpu::TeamSize team(3);
  CompareConvolutions(SquareConv(5, 1, 0), {4, 1, 28, 28}, 20, true);
  CompareConvolutions(SquareConv(5, 1, 0), {2, 20, 12, 12}, 50, true);
  CompareConvolutions(SquareConv(7, 2, 3), {1, 3, 32, 32}, 16, false);
  CompareConvolutions(SquareConv(3, 1, 1), {3, 32, 7, 7}, 32, true);
  CompareConvolutions(SquareConv(1, 2, 0), {2, 32, 8, 7}, 48, false);
  CompareConvolutions(SquareConv(3, 2, 1, 32), {2, 32, 9, 9}, 32, true);
  CompareConvolutions(SquareConv(5, 1, 2, 2), {2, 16, 6, 6}, 32, true);
}

TEST(OneDnnConvolution, MatchesTheReferenceOnRandomGeometries) {
  std::mt19937 generator(1);
  const auto pick = [&](std::initializer_list<int64_t> values) {
    return values.begin()[generator() % values.size()];
  };
  for (int trial = 0; trial < 150; ++trial) {
    ConvGeometry geometry{.groups = pick({1, 1, 1, 2, 3, 16})};
    const int64_t rank = pick({1, 2, 2, 2, 3});
    const auto channels = [&] {
      return geometry.groups * (geometry.groups == 16 ? pick({1, 1, 2}) : pick({1, 3, 5, 8, 16}));
    };
    std::vector<int64_t> image = {pick({1, 2}), channels()};
    for (int axis = 0; axis < rank; ++axis) {
      geometry.kernel.push_back(pick({1, 1, 2, 3, 3, 4}));
      geometry.stride.push_back(pick({1, 1, 2, 3}));
      geometry.pad.push_back(pick({0, 0, 1, 1, 2, 4}));
      geometry.dilation.push_back(pick({1, 1, 1, 2, 3}));
      image.push_back(std::max<int64_t>(geometry.extent(axis) - 2 * geometry.pad[axis], 1) +
                      pick({0, 1, 2, 5}));
    }
    CompareConvolutions(geometry, Shape(image), channels(), trial % 2 == 0);
  }
}

// Each shape meets each count of threads, and so several ways to share out the work.
class OwnConvolution : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    if (cpu::VectorLanes() == 0) GTEST_SKIP() << "these kernels need AVX2";
  }

  const cpu::TeamSize team_{GetParam()};
};

TEST_P(OwnConvolution, WinogradMatchesTheReference) {
  const auto winograd = Each(StartsWith("winograd"));
  // Partial tiles, a partial vector, and an odd number of vectors.
  EXPECT_THAT(CompareConvolutions(SquareConv(3, 1, 1), {4, 52, 11, 14}, 72, true), winograd);
  // Three slabs of channels.
  EXPECT_THAT(CompareConvolutions(SquareConv(3, 1, 0), {4, 144, 10, 10}, 64, false, kAllChannels),
              winograd);
  // Several chunks of tiles.
  EXPECT_THAT(CompareConvolutions(SquareConv(5, 1, 2), {4, 48, 12, 10}, 46, true, 8), winograd);
  // Windows that lie wholly in the padding.
  EXPECT_THAT(CompareConvolutions({{3, 3}, {1, 1}, {3, 0}, {1, 1}}, {4, 64, 8, 10}, 48, false),
              winograd);
}

TEST_P(OwnConvolution, DirectMatchesTheReference) {
  const auto direct = ElementsAre(StartsWith("direct"), testing::_, StartsWith("direct"));
  // Several pieces of depth, and several bands.
  EXPECT_THAT(CompareConvolutions(SquareConv(1, 1, 0), {1, 528, 15, 13}, 40, true), direct);
  EXPECT_THAT(CompareConvolutions(SquareConv(1, 1, 1), {3, 21, 5, 7}, 130, false, 8), direct);
  EXPECT_THAT(CompareConvolutions(SquareConv(1, 1, 0), {1, 96, 1, 3}, 2000, true, kAllChannels),
              direct);
  EXPECT_THAT(CompareConvolutions(SquareConv(3, 2, 1), {2, 160, 21, 20}, 24, true, 16), direct);
  EXPECT_THAT(CompareConvolutions(SquareConv(7, 2, 3), {3, 3, 37, 41}, 20, true), direct);
  for (const int block : {1, 4, kAllChannels}) {
    EXPECT_THAT(
        CompareConvolutions({{1, 4}, {3, 1}, {2, 0}, {1, 2}}, {2, 7, 9, 19}, 33, false, block),
        direct);
  }
  // Several bands of several images, and several slabs of taps.
  EXPECT_THAT(CompareConvolutions(SquareConv(1, 2, 0), {11, 200, 14, 13}, 24, false), direct);
  // Groups of three vectors or of six, and of 48 inputs.
  for (const int block : {16, kAllChannels})
    EXPECT_THAT(CompareConvolutions(SquareConv(3, 2, 1, 3), {2, 144, 9, 8}, 144, true, block),
                direct);
}

// Windows that the stride skips, that lie wholly in the padding, and that leave pixels unread.
const std::vector<ConvGeometry> kStencils = {SquareConv(3, 1, 1),
                                             SquareConv(3, 2, 0),
                                             SquareConv(5, 2, 2),
                                             SquareConv(1, 3, 2),
                                             {{2, 7}, {3, 1}, {0, 9}, {2, 3}},
                                             {{4, 3}, {2, 4}, {1, 2}, {1, 2}}};

TEST_P(OwnConvolution, DepthwiseMatchesTheReference) {
  const auto depthwise = Each(StartsWith("depthwise"));
  for (ConvGeometry geometry : kStencils) {
    for (const auto& [image, group] : {std::pair<Shape, int64_t>{{2, 36, 24, 21}, 1},
                                       {{3, 3, 3, 3}, 1},
                                       {{1, 10, 5, 8}, 2},
                                       {{3, 20, 9, 15}, 4},
                                       {{1, 24, 16, 7}, 8}}) {
      geometry.groups = image[1] / group;
      EXPECT_THAT(CompareConvolutions(geometry, image, image[1], group != 2), depthwise);
    }
  }
  // Threads that share out channels, several bands, and images of one pixel.
  EXPECT_THAT(CompareConvolutions(SquareConv(3, 1, 1, 1024), {1, 1024, 5, 8}, 1024, true),
              depthwise);
  EXPECT_THAT(CompareConvolutions(SquareConv(3, 2, 1, 9), {1, 9, 45, 150}, 9, true), depthwise);
  EXPECT_THAT(CompareConvolutions(SquareConv(3, 1, 1, 16), {2, 32, 1, 1}, 32, true), depthwise);
}

TEST_P(OwnConvolution, NarrowMatchesTheReference) {
  const auto narrow = StartsWith("narrow");
  for (int64_t few = 1; const ConvGeometry& geometry : kStencils) {
    EXPECT_THAT(CompareConvolutions(geometry, {2, 35, 19, 14}, few, few % 2 == 0),
                ElementsAre(narrow, testing::_, narrow));
    EXPECT_THAT(CompareConvolutions(geometry, {2, ++few, 11, 17}, 20, true)[1], narrow);
  }
  // Several bands and tasks.
  EXPECT_THAT(CompareConvolutions(SquareConv(5, 1, 2), {1, 32, 23, 90}, 3, true, kAllChannels),
              ElementsAre(narrow, testing::_, narrow));
}

// Returns the kernel's note.
std::string CompareEpilogues(const ConvGeometry& geometry, const Shape& image, int64_t outputs,
                             bool transposed = false) {
  const Shape y = geometry.OutputShape(image, outputs), &result = transposed ? image : y;
  SCOPED_TRACE(Text(image, " to ", y, transposed ? ", transposed" : ""));
  const Extent domain = Extent::Of(result), channels = Extent::PerChannel(result[1]);
  const Expr product({0, domain}), other({1, domain}), bias({2, channels});
  const std::vector<TestTensor> inputs = {
      NormalTensor(transposed ? y : image),
      NormalTensor(Shape{outputs, image[1] / geometry.groups}.Join(Shape(geometry.kernel)), 0,
                   0.1F),
      {},
      NormalTensor(result),
      NormalTensor({result[1]})};
  const Expr value = product * Sigmoid(product) + other + bias;
  std::string note;
  // A piece that ran twice, or never, would show in a value that is stored in place, and in a sum.
  for (const Expr& first : {product, value}) {
    const Region region =
        Region::Of(domain, {{first, domain}, {value * value, domain}, {Abs(value), channels, true}})
            .first;
    note = ExpectLikeReference(FusedProduct{geometry, transposed, region, 0}, 1, inputs,
                               {ResultOf(result), ResultOf(result), ResultOf({result[1]})}, 3e-5F)
               .note;
  }
  return note;
}

TEST_P(OwnConvolution, EpiloguesMatchTheReference) {
  const auto in_cache = [](const std::string& name) { return name + ", " + cpu::IsaName(); };
  EXPECT_EQ(CompareEpilogues(SquareConv(1, 1, 0), {2, 300, 15, 13}, 42), in_cache("direct"));
  for (const bool transposed : {false, true}) {
    // Chunks of tiles that start within rows, and span images.
    EXPECT_EQ(CompareEpilogues(SquareConv(3, 1, 1), {4, 48, 26, 19}, 46, transposed),
              in_cache("winograd"));
    EXPECT_EQ(CompareEpilogues(SquareConv(5, 2, 2, 35), {3, 35, 23, 20}, 35, transposed),
              in_cache("depthwise"));
    EXPECT_THAT(CompareEpilogues(SquareConv(3, 1, 1, 3), {2, 9, 5, 6}, 15, transposed),
                testing::EndsWith("then a pass"));
  }
}

INSTANTIATE_TEST_SUITE_P(Threads, OwnConvolution, testing::Values(1, 2, 4));

TEST(OneDnnConvolution, ItsReluKeepsNanAndGivesExactZeros) {
  const cpu::TeamSize team(3);
  for (const ConvGeometry& geometry : {SquareConv(1, 1, 0),
                                       {{3, 3}, {1, 1}, {2, 2}, {2, 2}},
                                       SquareConv(3, 1, 1, 32),
                                       SquareConv(3, 1, 1, 16)}) {
    TestTensor x = NormalTensor({2, 32, 12, 12}, 0, 1e6F);
    x.values[12] = NAN;
    const TestTensor weights =
        NormalTensor(Shape{32, 32 / geometry.groups}.Join(Shape(geometry.kernel)));
    const KernelRun run =
        ExpectLikeReference(Convolution{geometry, true}, 1, {x, weights, {}}, {ResultOf(x.shape)});
    for (const float y : run.outputs[0].values)
      ASSERT_TRUE(std::isnan(y) || !std::signbit(y)) << y << " from " << run.note;
  }
}

TEST_P(OwnConvolution, WinogradKeepsANanWithinItsTile) {
  TestTensor x = NormalTensor({1, 64, 24, 24});
  x.values[0] = NAN;
  const KernelRun run = RunKernel(Convolution{SquareConv(3, 1, 1), true}, /*tuned=*/true, 1,
                                  {x, NormalTensor({64, 64, 3, 3}), {}}, {ResultOf(x.shape)});
  ASSERT_THAT(run.note, StartsWith("winograd"));
  for (int i = 0; const float y : run.outputs[0].values) {
    const int distance = std::max(i / 24 % 24, i % 24);
    ASSERT_TRUE(distance < 2 ? std::isnan(y) : distance < 4 || y >= 0) << "element " << i;
    ++i;
  }
}

using Context = std::function<void(const std::function<void()>&)>;

/// Makes a kernel for a team of two, and has `context` run it.
void SumOnesIn(const Context& context, int64_t groups, int64_t outputs) {
  const Op op = ConvolutionWeightGrad{SquareConv(3, 1, 0, groups)};
  const TensorDesc x = {{8, 32, 32, 32}, DType::kF32};
  Signature chosen = {{x, {{8, outputs, 30, 30}, DType::kF32}},
                      {{{outputs, 32 / groups, 3, 3}, DType::kF32}}};
  const cpu::TeamSize team(2);
  const Kernel kernel = ChooseProvider(op, {}, chosen).make(op, {}, chosen);

  const Buffer ones(Device::kCpu, x.bytes());
  std::fill_n(ones.data<float>(), x.stored_count(), 1.0F);
  const Buffer result(Device::kCpu, chosen.out[0].bytes());
  ZeroBytes(Device::kCpu, result.data(), result.size());
  const Buffer workspace(Device::kCpu, kernel.workspace_bytes);
  const std::array inputs = {ones.data(), ones.data()};
  const std::array results = {result.data()};
  std::vector<float> sums(chosen.out[0].shape.count());
  context([&] {
    kernel.run({Device::kCpu, kMainStream, inputs, results, workspace.data(), nullptr});
    ConvertTensor(Device::kCpu, chosen.out[0], result.data(), chosen.out[0].Plain(DType::kF32),
                  sums.data());
  });
  EXPECT_THAT(sums, Each(testing::FloatNear(8 * 30 * 30, 0.01F))) << kernel.note;
}

TEST(OneDnnConvolution, RunsOnWhateverTeamOpenMpGrants) {
  const std::pair<const char*, Context> contexts[] = {{"a larger team",
                                                       [](const auto& run) {
                                                         std::thread([&] {
                                                           const cpu::TeamSize team(5);
                                                           run();
                                                         }).join();
                                                       }},
                                                      {"nested",
                                                       [](const auto& run) {
#pragma omp parallel num_threads(2)
#pragma omp single
                                                         run();
                                                       }},
                                                      {"no parallel regions",
                                                       [](const auto& run) {
                                                         const int levels =
                                                             omp_get_max_active_levels();
                                                         omp_set_max_active_levels(0);
                                                         run();
                                                         omp_set_max_active_levels(levels);
                                                       }},
                                                      {"dynamic", [](const auto& run) {
                                                         omp_set_dynamic(1);
                                                         run();
                                                         EXPECT_TRUE(omp_get_dynamic());
                                                       }}};
  for (const auto& [name, context] : contexts) {
    SCOPED_TRACE(name);
    for (const int64_t groups : {1, 2, 32}) SumOnesIn(context, groups, 32);
    SumOnesIn(context, 1, 4);
  }
}

}  // namespace
}  // namespace caffe::core
#endif

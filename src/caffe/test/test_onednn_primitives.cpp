// What the tuned CPU back end leaves to oneDNN: convolutions, inner products and conversions.
#include "caffe/config.hpp"

#ifdef USE_ONEDNN
#include <gtest/gtest.h>

#include <cfloat>
#include <cmath>
#include <random>
#include <thread>

#include "caffe/backend/onednn/formats.hpp"
#include "caffe/backend/onednn/threads.hpp"
#include "caffe/device/memory.hpp"
#include "caffe/error.hpp"
#include "caffe/ops/convolution.hpp"
#include "caffe/ops/elementwise.hpp"
#include "caffe/ops/movement.hpp"
#include "caffe/test/kernel_comparison.hpp"

namespace caffe::core {
namespace {

ConvGeometry SquareConv(int64_t kernel, int64_t stride, int64_t pad, int64_t groups = 1) {
  return {{kernel, kernel}, {stride, stride}, {pad, pad}, {1, 1}, groups};
}

void CompareConvolutions(const ConvGeometry& geometry, const Shape& image, int64_t outputs,
                         bool fused) {
  SCOPED_TRACE(Text(image, " to ", outputs, " channels in ", geometry.groups, " groups, kernel ",
                    Shape(geometry.kernel), ", stride ", Shape(geometry.stride), ", pad ",
                    Shape(geometry.pad), ", dilation ", Shape(geometry.dilation)));
  const TestTensor x = NormalTensor(image);
  const TestTensor weights =
      NormalTensor(Shape{outputs, image[1] / geometry.groups}.Join(Shape(geometry.kernel)));
  const TestTensor dy = NormalTensor(geometry.OutputShape(image, outputs));
  const TestTensor bias = fused ? NormalTensor({outputs}) : TestTensor();
  ExpectLikeReference(Convolution{geometry, fused}, 1, {x, weights, bias}, {ResultOf(dy.shape)});
  ExpectLikeReference(ConvolutionDataGrad{geometry}, 1, {dy, weights}, {ResultOf(image)});
  ExpectLikeReference(ConvolutionWeightGrad{geometry}, 1, {x, dy}, {ResultOf(weights.shape)});
}

TEST(OneDnnConvolution, MatchesTheReferenceOnTheUsualLayers) {
  const onednn::TeamSize team(3);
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

TEST(OneDnnConvolution, ItsReluKeepsNanAndGivesExactZeros) {
  const onednn::TeamSize team(3);
  for (const ConvGeometry& geometry : {SquareConv(3, 1, 1), SquareConv(1, 1, 0),
                                       SquareConv(3, 1, 1, 32), SquareConv(3, 1, 1, 16)}) {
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

TEST(OneDnnConvolution, RunsOnAThreadWithAnotherTeamSize) {
  const Op op = ConvolutionWeightGrad{SquareConv(3, 1, 0)};
  const TensorDesc x = {{4, 16, 12, 12}, DType::kF32};
  Signature chosen = {{x, {{4, 16, 10, 10}, DType::kF32}}, {{{16, 16, 3, 3}, DType::kF32}}};
  const onednn::TeamSize team(2);
  const Kernel kernel = ChooseProvider(op, {}, chosen).make(op, {}, chosen);

  const Buffer ones(Device::kCpu, x.bytes());
  std::fill_n(ones.data<float>(), x.stored_count(), 1.0F);
  const Buffer result(Device::kCpu, chosen.out[0].bytes());
  const Buffer workspace(Device::kCpu, kernel.workspace_bytes);
  const std::array inputs = {ones.data(), ones.data()};
  const std::array outputs = {result.data()};
  std::thread([&] {
    const onednn::TeamSize other_team(5);
    kernel.run({Device::kCpu, kMainStream, inputs, outputs, workspace.data(), nullptr});
  }).join();
  std::vector<float> sums(chosen.out[0].shape.count());
  ConvertTensor(Device::kCpu, chosen.out[0], result.data(), chosen.out[0].Plain(DType::kF32),
                sums.data());
  EXPECT_EQ(sums, std::vector<float>(sums.size(), 400));
}

TEST(OneDnnInnerProduct, MatchesTheReference) {
  for (const auto& [rows, inputs, outputs] :
       {std::array<int64_t, 3>{1, 70, 33}, {17, 1, 5}, {9, 130, 1}, {33, 200, 170}}) {
    for (const bool transposed : {false, true}) {
      const TestTensor x = NormalTensor({rows, inputs});
      const TestTensor dy = NormalTensor({rows, outputs});
      const TestTensor weights =
          NormalTensor(transposed ? Shape{inputs, outputs} : Shape{outputs, inputs});
      ExpectLikeReference(InnerProduct{transposed}, 8, {x, weights, {}}, {dy});
      ExpectLikeReference(InnerProduct{transposed, true}, 8, {x, weights, NormalTensor({outputs})},
                          {dy});
      ExpectLikeReference(InnerProductDataGrad{transposed}, 8, {dy, weights}, {x});
      ExpectLikeReference(InnerProductWeightGrad{transposed}, 8, {x, dy}, {weights});
    }
  }
}

TensorDesc PackedWeights(const Shape& shape, const onednn::Dims& dims,
                         dnnl::memory::format_tag tag) {
  return onednn::PackedFormat(shape, {dims, dnnl::memory::data_type::f32, tag});
}

TEST(OneDnnConvert, GoesBetweenAnyTwoLayoutsAndAccumulates) {
  using Tag = dnnl::memory::format_tag;
  const TestTensor tensor = NormalTensor({6, 19, 3, 2});
  const TensorDesc plain = DescWithBlock(tensor, 1);
  std::vector<TensorDesc> formats = {PackedWeights(tensor.shape, {6, 19, 3, 2}, Tag::OIhw16i16o),
                                     PackedWeights(tensor.shape, {6, 19, 3, 2}, Tag::hwio),
                                     PackedWeights(tensor.shape, {2, 3, 19, 3, 2}, Tag::gOIhw8o8i)};
  for (const int block : {1, 4, 7, 8, 16, kAllChannels})
    formats.push_back(DescWithBlock(tensor, block));
  const auto convert = [](const TensorDesc& from, const void* data, const TensorDesc& to) {
    std::vector<float> result(to.bytes() / sizeof(float), NAN);
    ConvertTensor(Device::kCpu, from, data, to, result.data());
    return result;
  };
  std::vector<float> doubled = tensor.values;
  for (float& value : doubled) value *= 2;

  for (const TensorDesc& from : formats) {
    const std::vector<float> source = convert(plain, tensor.values.data(), from);
    if (from.layout.opaque == 0) {
      EXPECT_EQ(source[from.indexer()(1, 17, 4)], tensor.values[plain.indexer()(1, 17, 4)]) << from;
    }
    for (const TensorDesc& to : formats) {
      const std::vector<float> result = convert(from, source.data(), to);
      EXPECT_EQ(std::ranges::count(result, 0.0F), std::ssize(result) - tensor.shape.count())
          << from << " to " << to;
      EXPECT_EQ(convert(to, result.data(), plain), tensor.values) << from << " to " << to;
    }
    std::vector<float> sum = tensor.values;
    ConvertTensor(Device::kCpu, from, source.data(), plain, sum.data(), /*accumulate=*/true);
    EXPECT_EQ(sum, doubled) << from;
  }
}

TEST(OneDnnConvert, NumbersEachPackedLayoutOnce) {
  using Tag = dnnl::memory::format_tag;
  const Shape shape = {8, 8, 3, 3};
  EXPECT_EQ(PackedWeights(shape, shape.dims(), Tag::OIhw8i8o),
            PackedWeights(shape, shape.dims(), Tag::OIhw8i8o));
  EXPECT_NE(PackedWeights(shape, shape.dims(), Tag::OIhw8i8o),
            PackedWeights(shape, shape.dims(), Tag::OIhw8o8i));
  EXPECT_TRUE(PackedWeights(shape, shape.dims(), Tag::oihw).plain());
  EXPECT_THROW(onednn::PackedDesc({.opaque = 1 << 30}), Error);
}

TEST(OneDnnConvert, PackedGradientsAreUnpackedToBeSummed) {
  const Shape shape = {8, 8, 3, 3};
  const TensorDesc packed = PackedWeights(shape, shape.dims(), dnnl::memory::format_tag::OIhw8i8o);
  Signature signature = {{packed, packed}, {packed}};
  ChooseProvider(WeightedSum{}, {}, signature);
  EXPECT_TRUE(signature.in[0].plain() && signature.in[1].plain() && signature.out[0].plain());
}

#if defined(__x86_64__) || defined(__aarch64__)
TEST(OneDnnThreads, DenormalsAreFlushedInEveryThreadAndOnlyMeanwhile) {
  const onednn::TeamSize team(3);
  const auto flushing_threads = [] {
    int count = 0;
#pragma omp parallel reduction(+ : count)
    {
      const volatile float smallest = FLT_MIN;
      count += smallest / 2 == 0 ? 1 : 0;
    }
    return count;
  };
  {
    const onednn::FlushDenormals flush;
    EXPECT_EQ(flushing_threads(), 3);
    // With GCC's OpenMP this ends a thread, and the next full team starts another.
    const onednn::TeamSize smaller(2);
    EXPECT_EQ(flushing_threads(), 2);
  }
  EXPECT_EQ(flushing_threads(), 0);
}
#endif

}  // namespace
}  // namespace caffe::core
#endif

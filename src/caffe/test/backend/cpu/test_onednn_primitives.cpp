// What the tuned CPU back end leaves to oneDNN: inner products and conversions.
#include "caffe/user_config.hpp"

#ifdef USE_ONEDNN
#include <gtest/gtest.h>

#include <cfloat>
#include <cmath>

#include "caffe/backend/cpu/loops/threads.hpp"
#include "caffe/backend/cpu/onednn/formats.hpp"
#include "caffe/error.hpp"
#include "caffe/ops/elementwise.hpp"
#include "caffe/ops/movement/movement.hpp"
#include "caffe/ops/product/convolution.hpp"
#include "caffe/test/support/kernel_comparison.hpp"

namespace caffe::core {
namespace {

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

TensorDesc PackedWeights(const Shape& shape, const cpu::Dims& dims, dnnl::memory::format_tag tag) {
  return cpu::PackedFormat(shape, {dims, dnnl::memory::data_type::f32, tag});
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
  EXPECT_THROW(cpu::PackedDesc({.opaque = 1 << 30}), Error);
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
  const cpu::TeamSize team(3);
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
    const cpu::FlushDenormals flush;
    EXPECT_EQ(flushing_threads(), 3);
    // With GCC's OpenMP this ends a thread, and the next full team starts another.
    const cpu::TeamSize smaller(2);
    EXPECT_EQ(flushing_threads(), 2);
  }
  EXPECT_EQ(flushing_threads(), 0);
}
#endif

}  // namespace
}  // namespace caffe::core
#endif

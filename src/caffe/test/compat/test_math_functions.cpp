// util/math_functions and util/im2col, on both devices.
#include "caffe/device/device.hpp"
#include "caffe/test/support/formulas.hpp"
#include "caffe/util/im2col.hpp"

namespace caffe {
namespace {

template <typename Dtype, bool kOnGpu>
struct ArrayKind {
  using T = Dtype;
  static constexpr bool kGpu = kOnGpu;
};

/// An array that hands out pointers on the device under test.
template <typename T>
class TestArray {
 public:
  TestArray(const Values& values, bool gpu) : blob_({static_cast<int>(values.size())}), gpu_(gpu) {
    std::ranges::transform(values, blob_.mutable_cpu_data(),
                           [](double x) { return static_cast<T>(x); });
  }
  T* get() { return gpu_ ? blob_.mutable_gpu_data() : blob_.mutable_cpu_data(); }
  Values values() const { return {blob_.cpu_data(), blob_.cpu_data() + blob_.count()}; }

 private:
  Blob<T> blob_;
  bool gpu_;
};

template <typename Kind>
class RawArrays : public testing::Test {
 protected:
  void SetUp() override {
    if (Kind::kGpu && core::GpuCount() == 0) GTEST_SKIP();
    Caffe::set_mode(Kind::kGpu ? Caffe::GPU : Caffe::CPU);
  }
  void TearDown() override { Caffe::set_mode(Caffe::CPU); }

  template <typename T = typename Kind::T>
  static TestArray<T> Array(const Values& values) {
    return {values, Kind::kGpu};
  }
};

struct ArrayKindName {
  template <typename Kind>
  static string GetName(int) {
    return Text(Kind::kGpu ? "Gpu" : "Cpu", sizeof(typename Kind::T) == 4 ? "Float" : "Double");
  }
};

// ON_DEVICE calls the function of the device under test.
#ifdef CPU_ONLY
using ArrayKinds = testing::Types<ArrayKind<float, false>, ArrayKind<double, false>>;
#define ON_DEVICE(cpu, gpu) (cpu)
#else
using ArrayKinds = testing::Types<ArrayKind<float, false>, ArrayKind<double, false>,
                                  ArrayKind<float, true>, ArrayKind<double, true>>;
#define ON_DEVICE(cpu, gpu) (TypeParam::kGpu ? (gpu) : (cpu))
#endif

TYPED_TEST_SUITE(RawArrays, ArrayKinds, ArrayKindName);

TYPED_TEST(RawArrays, MultiplyMatrices) {
  using T = typename TypeParam::T;
  const auto gemm = ON_DEVICE(caffe_cpu_gemm<T>, caffe_gpu_gemm<T>);
  for (const bool flip_a : {false, true}) {
    for (const bool flip_b : {false, true}) {
      auto a = this->Array(flip_a ? Values{1, 4, 2, 5, 3, 6} : Values{1, 2, 3, 4, 5, 6});
      auto b = this->Array(flip_b ? Values{1, 0, 0, 0, 1, 0, 0, 0, 1, 1, 2, -1}
                                  : Values{1, 0, 0, 1, 0, 1, 0, 2, 0, 0, 1, -1});
      auto c = this->Array(Values(8, 1));
      gemm(flip_a ? CblasTrans : CblasNoTrans, flip_b ? CblasTrans : CblasNoTrans, 2, 4, 3, 2,
           a.get(), b.get(), -1, c.get());
      EXPECT_EQ(c.values(), (Values{1, 3, 5, 3, 7, 9, 11, 15})) << flip_a << flip_b;
    }
  }

  const auto gemv = ON_DEVICE(caffe_cpu_gemv<T>, caffe_gpu_gemv<T>);
  auto a = this->Array({1, 2, 3, 4, 5, 6});
  auto x = this->Array({1, 0, -2});
  auto y = this->Array({1, 1});
  gemv(CblasNoTrans, 2, 3, 1, a.get(), x.get(), 6, y.get());
  EXPECT_EQ(y.values(), (Values{1, -2}));
  gemv(CblasTrans, 2, 3, -1, a.get(), y.get(), 0, x.get());
  EXPECT_EQ(x.values(), (Values{7, 8, 9}));
}

TYPED_TEST(RawArrays, ScaleAndAdd) {
  using T = typename TypeParam::T;
  auto x = this->Array({1, -2, 3});
  auto y = this->Array({NAN, NAN, NAN});
  const auto axpby = ON_DEVICE(caffe_cpu_axpby<T>, caffe_gpu_axpby<T>);
  axpby(3, 2, x.get(), 0, y.get());
  EXPECT_EQ(y.values(), (Values{2, -4, 6}));
  axpby(3, 1, x.get(), -2, y.get());
  EXPECT_EQ(y.values(), (Values{-3, 6, -9}));
  ON_DEVICE(caffe_axpy<T>, caffe_gpu_axpy<T>)(3, 4, x.get(), y.get());
  EXPECT_EQ(y.values(), (Values{1, -2, 3}));
  ON_DEVICE(caffe_scal(2, T(3), y.get()), caffe_gpu_scal(2, T(3), y.get()));
  EXPECT_EQ(y.values(), (Values{3, -6, 3}));
  ON_DEVICE(caffe_add_scalar<T>, caffe_gpu_add_scalar<T>)(3, 1, y.get());
  EXPECT_EQ(y.values(), (Values{4, -5, 4}));
  ON_DEVICE(caffe_cpu_scale<T>, caffe_gpu_scale<T>)(3, -1, x.get(), y.get());
  EXPECT_EQ(y.values(), (Values{-1, 2, -3}));

  T result = 0;
  ON_DEVICE(void(result = caffe_cpu_dot(3, x.get(), y.get())),
            caffe_gpu_dot(3, x.get(), y.get(), &result));
  EXPECT_EQ(result, -14);
  ON_DEVICE(void(result = caffe_cpu_asum(3, x.get())), caffe_gpu_asum(3, x.get(), &result));
  EXPECT_EQ(result, 6);
}

TYPED_TEST(RawArrays, SetAndCopy) {
  using T = typename TypeParam::T;
  auto x = this->Array({1, 2, 3, 4});
  ON_DEVICE(caffe_set<T>, caffe_gpu_set<T>)(3, 7, x.get());
  ON_DEVICE(caffe_memset, caffe_gpu_memset)(sizeof(T), 0, x.get());
  auto y = this->Array(Values(4));
  caffe_copy(4, x.get(), y.get());
  vector<T> on_host(4);
  caffe_copy(4, y.get(), on_host.data());
  EXPECT_EQ(on_host, (vector<T>{0, 7, 7, 4}));
}

TYPED_TEST(RawArrays, MapElements) {
  using T = typename TypeParam::T;
  const Values given = {4, 0.25, 0, -2};
  const vector<pair<void (*)(int, const T*, T*), Values>> unary = {
      {ON_DEVICE(caffe_abs<T>, caffe_gpu_abs<T>), {4, 0.25, 0, 2}},
      {ON_DEVICE(caffe_cpu_fabs<T>, caffe_gpu_fabs<T>), {4, 0.25, 0, 2}},
      {ON_DEVICE(caffe_cpu_sign<T>, caffe_gpu_sign<T>), {1, 1, 0, -1}},
      {ON_DEVICE(caffe_cpu_sgnbit<T>, caffe_gpu_sgnbit<T>), {0, 0, 0, 1}},
      {ON_DEVICE(caffe_sqrt<T>, caffe_gpu_sqrt<T>), {2, 0.5, 0}},
      {ON_DEVICE(caffe_log<T>, caffe_gpu_log<T>), {1.3862944, -1.3862944}},
      {ON_DEVICE(caffe_exp<T>, caffe_gpu_exp<T>), {54.59815, 1.2840254, 1, 0.1353353}},
      {[](int n, const T* x, T* y) {
         ON_DEVICE(caffe_powx<T>, caffe_gpu_powx<T>)
         (n, x, 2, y);
       },
       {16, 0.0625, 0, 4}},
      {[](int n, const T* x, T* y) {
         ON_DEVICE(caffe_powx<T>, caffe_gpu_powx<T>)
         (n, x, -0.5, y);
       },
       {0.5, 2}},
  };
  for (const auto& [function, expected] : unary) {
    auto x = this->Array(given);
    auto y = this->Array(Values(expected.size()));
    function(static_cast<int>(expected.size()), x.get(), y.get());
    EXPECT_TRUE(AllClose(y.values(), expected, 1e-6));
  }

  const vector<pair<void (*)(int, const T*, const T*, T*), Values>> binary = {
      {ON_DEVICE(caffe_add<T>, caffe_gpu_add<T>), {6, -0.75, 5, 2}},
      {ON_DEVICE(caffe_sub<T>, caffe_gpu_sub<T>), {2, 1.25, -5, -6}},
      {ON_DEVICE(caffe_mul<T>, caffe_gpu_mul<T>), {8, -0.25, 0, -8}},
      {ON_DEVICE(caffe_div<T>, caffe_gpu_div<T>), {2, -0.25, 0, -0.5}},
  };
  for (const auto& [function, expected] : binary) {
    auto a = this->Array(given);
    auto b = this->Array({2, -1, 5, 4});
    function(4, a.get(), b.get(), a.get());
    EXPECT_EQ(a.values(), expected);
  }
}

void ExpectDrawnMoments(const Values& drawn, double mean, double deviation) {
  const auto n = static_cast<double>(drawn.size());
  const double margin = 5 * deviation / std::sqrt(n);
  EXPECT_NEAR(SumOver(drawn.size(), [&](int i) { return drawn[i]; }) / n, mean, margin);
  const double squares = SumOver(drawn.size(), [&](int i) { return std::pow(drawn[i] - mean, 2); });
  EXPECT_NEAR(std::sqrt(squares / n), deviation, margin);
}

TYPED_TEST(RawArrays, DrawRandomNumbers) {
  using T = typename TypeParam::T;
  constexpr int kCount = 10'001;
  auto y = this->Array(Values(kCount));
  const auto uniform = [&](T low, T high) {
    ON_DEVICE(caffe_rng_uniform(kCount, low, high, y.get()),
              caffe_gpu_rng_uniform(kCount, low, high, y.get()));
    return y.values();
  };
  Caffe::set_random_seed(5);
  const Values first = uniform(-1, 3);
  ExpectDrawnMoments(first, 1, 4 / std::sqrt(12));
  EXPECT_GE(std::ranges::min(first), -1);
  EXPECT_LE(std::ranges::max(first), 3);
  EXPECT_NE(uniform(-1, 3), first);
  Caffe::set_random_seed(5);
  EXPECT_EQ(uniform(-1, 3), first);
  EXPECT_THROW(uniform(1, 0), Error);

  const auto gaussian = ON_DEVICE(caffe_rng_gaussian<T>, caffe_gpu_rng_gaussian<T>);
  gaussian(kCount, -2, 3, y.get());
  ExpectDrawnMoments(y.values(), -2, 3);
  EXPECT_THROW(gaussian(kCount, 0, 0, y.get()), Error);

  auto bits = this->template Array<int>(Values(kCount));
  const auto bernoulli = [&](T p) {
    ON_DEVICE(caffe_rng_bernoulli(kCount, p, bits.get()),
              caffe_gpu_rng_bernoulli(kCount, p, bits.get()));
  };
  bernoulli(0.2);
  ExpectDrawnMoments(bits.values(), 0.2, 0.4);
  EXPECT_THROW(bernoulli(1.5), Error);
}

TYPED_TEST(RawArrays, Im2colAndCol2imOfImages) {
  using T = typename TypeParam::T;
  // Two channels of 2x3; a 2x2 kernel, padded above and below, with a stride of 2 down and a
  // dilation of 2 across.
  const Values pixels = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
  const Values expected_columns = {0, 4, 0, 6, 1, 0, 3, 0, 0, 10, 0, 12, 7, 0, 9, 0};
  const Values folded = {1, 0, 3, 4, 0, 6, 7, 0, 9, 10, 0, 12};
  auto image = this->Array(pixels);
  auto columns = this->Array(Values(16, NAN));
  const auto im2col = ON_DEVICE(im2col_cpu<T>, im2col_gpu<T>);
  im2col(image.get(), 2, 2, 3, 2, 2, 1, 0, 2, 1, 1, 2, columns.get());
  EXPECT_EQ(columns.values(), expected_columns);
  ON_DEVICE(col2im_cpu<T>, col2im_gpu<T>)
  (columns.get(), 2, 2, 3, 2, 2, 1, 0, 2, 1, 1, 2, image.get());
  EXPECT_EQ(image.values(), folded);
  EXPECT_THROW(im2col(image.get(), 2, 2, 3, 3, 1, 0, 0, 1, 1, 1, 1, columns.get()), Error);
}

TYPED_TEST(RawArrays, Im2colAndCol2imOfAnyNumberOfAxes) {
  // The image's shape, the columns' shape, kernel, pad, stride and dilation.
  auto numbers = this->template Array<int>({2, 4, 6, 2, 3, 1, 2, 1});
  const int* n = numbers.get();
  auto image = this->Array({1, 2, 3, 4, 5, 6, 7, 8});
  auto columns = this->Array(Values(12, NAN));
  ON_DEVICE(im2col_nd_cpu(image.get(), 1, n, n + 2, n + 4, n + 5, n + 6, n + 7, columns.get()),
            im2col_nd_gpu(image.get(), 1, 4, n, n + 2, n + 4, n + 5, n + 6, n + 7, columns.get()));
  EXPECT_EQ(columns.values(), (Values{0, 2, 1, 3, 2, 4, 0, 6, 5, 7, 6, 8}));
  ON_DEVICE(col2im_nd_cpu(columns.get(), 1, n, n + 2, n + 4, n + 5, n + 6, n + 7, image.get()),
            col2im_nd_gpu(columns.get(), 1, 8, n, n + 2, n + 4, n + 5, n + 6, n + 7, image.get()));
  EXPECT_EQ(image.values(), (Values{1, 4, 3, 4, 5, 12, 7, 8}));
}

TEST(HostArrays, HaveAFewMoreFunctions) {
  const float x[] = {1, -2, 3, 4};
  EXPECT_EQ(caffe_cpu_strided_dot(2, x, 2, x, 3), 13);
  EXPECT_EQ(caffe_sign(-3), -1);
  EXPECT_EQ(caffe_sign(0.0), 0);
  EXPECT_EQ(caffe_nextafter(1.0F), 1 + 0x1p-23F);
  EXPECT_NE(caffe_rng_rand(), caffe_rng_rand());
}

}  // namespace
}  // namespace caffe

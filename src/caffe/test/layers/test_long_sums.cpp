// Sums of millions of equal terms, in which a single fp32 accumulator would lose most digits.
#include <numeric>

#include "caffe/test/support/net_fixture.hpp"

namespace caffe {
namespace {

constexpr double kTerm = 151;
constexpr int kTerms = 1080 * 1920;

/// The layer "tested", with a loss on its top "y", over a full-HD plane "x" of kTerm.
TestNet OverFullHd(const string& settings, const TestTarget& target) {
  TestNet net(ParseNet("layer { name: 'in' type: 'Input' top: 'x' input_param { shape { dim: [1, "
                       "1, 1080, 1920] } } }"
                       "layer { name: 'tested' bottom: 'x' top: 'y' loss_weight: 1 " +
                       settings + " }"),
              target);
  SetData(net.blob("x"), Values(kTerms, kTerm));
  return net;
}

}  // namespace

class LongSumTest : public TargetTest {
 protected:
  static testing::AssertionResult IsNear(const Values& actual, double expected) {
    return AllClose(actual, Values(actual.size(), expected), GetParam().tolerance,
                    /*least_scale=*/kTerm);
  }
};

TEST_P(LongSumTest, Forward) {
  const std::pair<const char*, double> rows[] = {
      {"type: 'Pooling' pooling_param { pool: AVE global_pooling: true }", kTerm},
      {"type: 'Reduction' reduction_param { operation: MEAN }", kTerm},
      {"type: 'MVN' mvn_param { normalize_variance: false }", 0},
      {"type: 'BatchNorm' batch_norm_param { eps: 1 }", 0}};
  for (const auto& [settings, expected] : rows) {
    TestNet net = OverFullHd(settings, GetParam());
    net.Forward();
    EXPECT_TRUE(IsNear(DataOf(net.blob("y")), expected)) << settings;
  }
}

TEST_P(LongSumTest, GradientsOfAScaleAndABias) {
  TestNet net = OverFullHd("type: 'Scale' scale_param { bias_term: true }", GetParam());
  SetDiff(net.blob("y"), Values(kTerms, kTerm));
  net.Forward();
  net.Backward();
  EXPECT_TRUE(IsNear(DiffOf(*net.params("tested")[0]), kTerm * kTerm * kTerms));
  EXPECT_TRUE(IsNear(DiffOf(*net.params("tested")[1]), kTerm * kTerms));
}

TEST_P(LongSumTest, GradientOfAnEmbeddingWithOneFrequentIndex) {
  TestNet net =
      OverFullHd("type: 'Embed' embed_param { input_dim: 152 num_output: 1 }", GetParam());
  SetDiff(net.blob("y"), Values(kTerms, kTerm));
  net.Forward();
  net.Backward();
  EXPECT_TRUE(IsNear({DiffOf(*net.params("tested")[0]).back()}, kTerm * kTerms));
}

INSTANTIATE_TARGET_TESTS(LongSumTest);

TEST(LongSums, OfADepthwiseConvolutionsWeights) {
  const auto gradient = [](bool reference, int stride, bool constant) {
    Caffe::set_mode(Caffe::CPU);
    Net<float> net(ParseNet(Text(
        "layer { name: 'in' type: 'Input' top: 'x' input_param { shape { dim: [2, 3, 541, 1003] } "
        "} } layer { name: 'tested' type: 'Convolution' bottom: 'x' top: 'y' loss_weight: 1 "
        "convolution_param { num_output: 3 group: 3 kernel_size: 3 pad: 2 dilation: 2 stride: ",
        stride, " } }")));
    net.set_reference(reference);
    for (int i = 0; float& x : net.input_blobs()[0]->mutable_host_data()) {
      x = constant ? kTerm : static_cast<float>(i++ % 7 - 3);
    }
    for (int i = 0; float& dy : net.blob_by_name("y")->mutable_host_diff()) {
      dy = constant ? kTerm : static_cast<float>(i++ % 5 - 2);
    }
    net.ForwardBackward();
    return DiffOf(*net.learnable_params()[0]);
  };
  EXPECT_NEAR(gradient(false, 1, true)[4] / (kTerm * kTerm * 2 * 541 * 1003), 1, 1e-5);
  // Sums of small whole numbers are exact.
  for (const int stride : {1, 2}) {
    EXPECT_EQ(gradient(false, stride, false), gradient(true, stride, false));
  }
}

TEST(LongSums, OfArraysAndBlobs) {
  Blob<float> blob({8 * kTerms});
  std::ranges::fill(blob.mutable_host_data(), kTerm);
  const float* x = blob.cpu_data();
  const double sum = kTerm * blob.count();
  EXPECT_NEAR(caffe_cpu_asum(blob.count(), x) / sum, 1, 1e-5);
  EXPECT_NEAR(caffe_cpu_dot(blob.count(), x, x) / (kTerm * sum), 1, 1e-5);
  EXPECT_NEAR(blob.asum_data() / sum, 1, 1e-5);
  EXPECT_NEAR(blob.sumsq_data() / (kTerm * sum), 1, 1e-5);
}

TEST(LongSums, FollowANegativeStepAcrossRuns) {
  constexpr int kCount = 5000;
  vector<double> ramp(kCount);
  std::iota(ramp.begin(), ramp.end(), 0);
  EXPECT_EQ(caffe_cpu_strided_dot(kCount, ramp.data(), 1, ramp.data(), -1),
            std::inner_product(ramp.begin(), ramp.end(), ramp.rbegin(), 0.0));
}

}  // namespace caffe

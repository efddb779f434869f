#include <gmock/gmock.h>

#include "caffe/diagnosis/verifier.hpp"
#include "caffe/layers/neuron_layer.hpp"
#include "caffe/test/support/net_fixture.hpp"

namespace caffe::core {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

/// What a Planted layer does wrong, and when.
struct PlantedFault {
  std::function<bool()> active = [] { return false; };
  float forward_gain = 1, backward_gain = 1;
  /// Only the last element is wrong.
  bool one_element = false;
};
PlantedFault planted_fault;

/// The identity, but for `planted_fault`.
template <typename Dtype>
class PlantedLayer : public NeuronLayer<Dtype> {
 public:
  using NeuronLayer<Dtype>::NeuronLayer;
  const char* type() const override { return "Planted"; }

 protected:
  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    Copy(bottom[0]->host_data(), top[0]->mutable_host_data(), planted_fault.forward_gain);
  }
  void Backward_cpu(const Blobs<Dtype>& top, const vector<bool>&,
                    const Blobs<Dtype>& bottom) override {
    Copy(top[0]->host_diff(), bottom[0]->mutable_host_diff(), planted_fault.backward_gain);
  }

 private:
  static void Copy(std::span<const Dtype> from, std::span<Dtype> to, float gain) {
    std::ranges::copy(from, to.begin());
    if (!planted_fault.active()) return;
    for (Dtype& value : planted_fault.one_element ? to.last(1) : to) value *= gain;
  }
};

REGISTER_LAYER_CLASS(Planted);

constexpr const char* kVerifiedNet = R"(
  layer { name: "data" type: "DummyData" top: "x" top: "label" dummy_data_param {
    shape { dim: 8 dim: 8 dim: 12 dim: 12 } shape { dim: 8 }
    data_filler { type: "gaussian" } data_filler { value: 2 } } }
  layer { name: "conv1" type: "Convolution" bottom: "x" top: "a" convolution_param {
    num_output: 16 kernel_size: 3 pad: 1 weight_filler { type: "msra" } } }
  layer { name: "bn" type: "BatchNorm" bottom: "a" top: "a" }
  layer { name: "scale" type: "Scale" bottom: "a" top: "a" scale_param { bias_term: true } }
  layer { name: "relu1" type: "ReLU" bottom: "a" top: "a" }
  layer { name: "conv2" type: "Convolution" bottom: "a" top: "b" convolution_param {
    num_output: 16 kernel_size: 3 pad: 1 weight_filler { type: "msra" } } }
  layer { name: "sum" type: "Eltwise" bottom: "a" bottom: "b" top: "c" }
  layer { name: "suspect" type: "Planted" bottom: "c" top: "d" }
  layer { name: "relu2" type: "ReLU" bottom: "d" top: "d" }
  layer { name: "pool" type: "Pooling" bottom: "d" top: "e"
          pooling_param { kernel_size: 3 stride: 2 } }
  layer { name: "drop" type: "Dropout" bottom: "e" top: "e" }
  layer { name: "fc" type: "InnerProduct" bottom: "e" top: "f" inner_product_param {
    num_output: 5 weight_filler { type: "gaussian" std: 0.02 } } }
  layer { name: "accuracy" type: "Accuracy" bottom: "f" bottom: "label" top: "accuracy" }
  layer { name: "loss" type: "SoftmaxWithLoss" bottom: "f" bottom: "label" top: "loss" })";

/// The tested side asks for an engine, by which a planted fault knows it on any device.
class VerifyTest : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    const TestTarget target = TargetNamed(GetParam());
    if (!target.available()) GTEST_SKIP() << "needs a GPU that can run " << target;
    tested_ = {target.mode == Caffe::GPU ? Device::kGpu : Device::kCpu, target.precision,
               Engine::kCaffe};
    planted_fault.active = [] { return Caffe::engine() == Engine::kCaffe; };
  }
  void TearDown() override {
    before_.MakeCurrent();
    planted_fault = {};
  }

  Verdict Verify(const string& net = kVerifiedNet, Phase phase = TRAIN) {
    verifier_.emplace(ParseNet(net, phase), SourceLines{},
                      VerifyOptions{.tested = tested_, .against = tested_.Baseline()});
    return verifier_->Run();
  }

  Configuration tested_;
  std::optional<Verifier> verifier_;

 private:
  Configuration before_ = Configuration::Current();
};

TEST_P(VerifyTest, PassesASoundNetWithBoundsThatSaySomething) {
  for (const Phase phase : {TRAIN, TEST}) {
    const Verdict verdict = Verify(kVerifiedNet, phase);
    EXPECT_EQ(verdict.FirstFailure(), "");
    for (const LayerVerdict& layer : verdict.layers) {
      EXPECT_LE(layer.forward.value().bound, 2 * LayerBound(tested_.precision)) << layer.name;
      if (layer.backward) {
        EXPECT_LE(layer.backward->bound, 2 * LayerBound(tested_.precision)) << layer.name;
      }
    }
    const LayerVerdict& first = *std::ranges::find(verdict.layers, "conv1", &LayerVerdict::name);
    // In fp32 two kernels may add in the same order, and agree in every bit.
    EXPECT_TRUE(first.forward.value().error > 0 || tested_.precision == Precision::kFp32);
    EXPECT_GT(first.in_plan.value().error, 0);
  }
}

TEST_P(VerifyTest, BlamesOnlyTheLayerWithAForwardFault) {
  planted_fault.forward_gain = 1.002F;
  const Verdict verdict = Verify();
  EXPECT_THAT(verdict.FirstFailure(),
              StartsWith("layer \"suspect\" (Planted), forward: top \"d\""));
  for (const LayerVerdict& layer : verdict.layers)
    EXPECT_EQ(layer.forward.value().within(), layer.name != "suspect") << layer.name;
}

TEST_P(VerifyTest, FindsAFaultInOneElementOfAGradient) {
  planted_fault.backward_gain = 1.002F;
  planted_fault.one_element = true;
  EXPECT_THAT(Verify().FirstFailure(), StartsWith("layer \"suspect\" (Planted), backward"));
}

TEST_P(VerifyTest, FindsANumberThatIsNotFinite) {
  planted_fault.forward_gain = std::nanf("");
  planted_fault.one_element = true;
  EXPECT_THAT(Verify().FirstFailure(), HasSubstr("(Planted), forward: top \"d\" is off by inf"));
}

TEST_P(VerifyTest, FindsAFaultThatOnlyTheFusedPlanHas) {
  planted_fault.active = [this] { return !verifier_->tested_net().layer_by_layer(); };
  planted_fault.backward_gain = -1;
  EXPECT_THAT(Verify().FirstFailure(),
              StartsWith("the fused plan, although each layer agrees by itself: the gradient of "
                         "layer \"conv2\""));
  planted_fault.forward_gain = 10;
  EXPECT_THAT(Verify().FirstFailure(), StartsWith("the fused plan without a backward pass"));
}

TEST_P(VerifyTest, GivesADeployNetParametersAndGradients) {
  planted_fault.backward_gain = 0.9F;
  const Verdict verdict = Verify(R"(
    layer { name: "x" type: "Input" top: "x" input_param { shape { dim: 2 dim: 16 } } }
    layer { name: "fc" type: "InnerProduct" bottom: "x" top: "a"
            inner_product_param { num_output: 8 } }
    layer { name: "suspect" type: "Planted" bottom: "a" top: "b" }
    layer { name: "best" type: "ArgMax" bottom: "b" top: "best" })",
                                 TEST);
  EXPECT_THAT(verdict.FirstFailure(), StartsWith("layer \"suspect\" (Planted), backward"));
  EXPECT_THAT(verdict.notes, testing::Contains(HasSubstr("Random parameters")));
  EXPECT_EQ(verdict.inference.at(0).what, "blob \"b\"");
}

TEST_P(VerifyTest, StartsEveryRunOfARecurrentLayerFromTheSameState) {
  const Verdict verdict = Verify(R"(
    layer { name: "in" type: "Input" top: "x" top: "cont"
            input_param { shape { dim: 1 dim: 4 dim: 8 } shape { dim: 1 dim: 4 } } }
    layer { name: "rnn" type: "RNN" bottom: "x" bottom: "cont" top: "y"
            recurrent_param { num_output: 8 weight_filler { type: "gaussian" std: 0.4 } } })");
  EXPECT_EQ(verdict.FirstFailure(), "");
  EXPECT_LT(verdict.inference.at(0).error, LayerBound(tested_.precision));
}

INSTANTIATE_TEST_SUITE_P(On, VerifyTest,
                         testing::Values("CpuFp32", "GpuFp32", "GpuTf32", "GpuBf16", "GpuFp16"),
                         [](const auto& each) { return each.param; });

TEST(Configuration, KeepsWhatTheWordsDoNotName) {
  const Configuration tested{Device::kGpu, Precision::kBf16, Engine::kCaffe};
  EXPECT_EQ(tested.With({"cudnn"}).Name(), "GPU, bf16, engine cudnn");
  EXPECT_EQ(tested.With({"cpu"}).Name(), "CPU, fp32");
  EXPECT_EQ(tested.With({"bf16", "cpu"}).Name(), "CPU, bf16");
  EXPECT_EQ(tested.With({"reference"}).Name(), "GPU, fp32, reference kernels");
  EXPECT_EQ(tested.Baseline().Name(), "CPU, fp32");
  EXPECT_THAT(ErrorOf([&] { tested.With({"reference", "fp16"}); }), HasSubstr("have no fp16"));
}

}  // namespace
}  // namespace caffe::core

// GradientChecker passes right gradients, and catches each kind of wrong one.
#include <gtest/gtest-spi.h>

#include <boost/make_shared.hpp>

#include "caffe/layers/neuron_layer.hpp"
#include "caffe/test/support/device_names.hpp"
#include "caffe/test/support/net_fixture.hpp"
#include "caffe/test/test_gradient_check_util.hpp"

namespace caffe {
namespace {

enum class GainFault { kNone, kOneElement, kIgnoresTopDiff, kWeight, kNan };

/// y = gain * x, with a learned gain.
template <typename Dtype>
class FaultyGainLayer : public NeuronLayer<Dtype> {
 public:
  explicit FaultyGainLayer(const LayerParameter& param, GainFault fault = GainFault::kOneElement)
      : NeuronLayer<Dtype>(param), fault_(fault) {
    this->blobs_ = {boost::make_shared<Blob<Dtype>>(1, 1, 1, 1)};
    this->blobs_[0]->mutable_cpu_data()[0] = 3;
  }

 protected:
  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    caffe_cpu_scale(top[0]->count(), gain(), bottom[0]->cpu_data(), top[0]->mutable_cpu_data());
  }
  void Backward_cpu(const Blobs<Dtype>& top, const vector<bool>& /*propagate_down*/,
                    const Blobs<Dtype>& bottom) override {
    const int n = top[0]->count();
    const Dtype* dy = top[0]->cpu_diff();
    Dtype* dx = bottom[0]->mutable_cpu_diff();
    for (int i = 0; i < n; ++i) {
      dx[i] = gain() * (fault_ == GainFault::kIgnoresTopDiff ? Dtype(dy[i] != 0) : dy[i]);
    }
    if (fault_ == GainFault::kOneElement) dx[2] *= Dtype(1.01);
    if (fault_ == GainFault::kNan) dx[1] = std::numeric_limits<Dtype>::quiet_NaN();
    if (fault_ == GainFault::kWeight) return;
    this->blobs_[0]->mutable_cpu_diff()[0] += caffe_cpu_dot(n, dy, bottom[0]->cpu_data());
  }

 private:
  Dtype gain() const { return this->blobs_[0]->cpu_data()[0]; }
  GainFault fault_;
};
REGISTER_LAYER_CLASS(FaultyGain);

template <typename Target>
class GradientChecks : public MultiDeviceTest<Target> {
 protected:
  using T = typename Target::Dtype;

  GradientChecks() { std::ranges::copy(vector<T>{0.5, -0.75, 1, 0.001}, x_.mutable_cpu_data()); }

  Layer<T>* Gain(GainFault fault) {
    layer_ = boost::make_shared<FaultyGainLayer<T>>(LayerParameter(), fault);
    return layer_.get();
  }
  Layer<T>* Builtin(const string& type) {
    layer_ = LayerRegistry<T>::CreateLayer(ParseNet("layer { type: '" + type + "' }").layer(0));
    layer_->SetUp(in_, out_);
    return layer_.get();
  }

  Blob<T> x_{1, 4, 1, 1}, y_;
  Blobs<T> in_ = {&x_}, out_ = {&y_};
  GradientChecker<T> checker_{1e-2, 1e-3};
  shared_ptr<Layer<T>> layer_;
};
TYPED_TEST_SUITE(GradientChecks, TestDtypesAndDevices, DeviceNames);

TYPED_TEST(GradientChecks, PassRightGradientsAndLeaveTheInputs) {
  this->checker_.CheckGradient(this->Gain(GainFault::kNone), this->in_, this->out_);
  this->checker_.CheckGradientExhaustive(this->Gain(GainFault::kNone), this->in_, this->out_);
  this->checker_.CheckGradientExhaustive(this->Builtin("Softmax"), this->in_, this->out_);
  this->checker_.CheckGradientEltwise(this->Builtin("Sigmoid"), this->in_, this->in_);
  EXPECT_EQ(this->x_.cpu_data()[1], -0.75);
}

TYPED_TEST(GradientChecks, CatchWrongGradients) {
  const auto check = [this](GainFault fault, int check_bottom = -1) {
    this->checker_.CheckGradientExhaustive(this->Gain(fault), this->in_, this->out_, check_bottom);
  };
  EXPECT_NONFATAL_FAILURE(check(GainFault::kOneElement), "element 2 of bottom 0");
  EXPECT_NONFATAL_FAILURE(check(GainFault::kIgnoresTopDiff), "has 4 wrong gradients");
  EXPECT_NONFATAL_FAILURE(check(GainFault::kNan), "element 1 of bottom 0");
  EXPECT_NONFATAL_FAILURE(check(GainFault::kWeight, -2), "element 0 of blob 0");
  check(GainFault::kOneElement, -2);

  auto* layer = this->Gain(GainFault::kOneElement);
  auto& checker = this->checker_;
  EXPECT_NONFATAL_FAILURE(checker.CheckGradient(layer, this->in_, this->out_), "for all tops");
  checker.CheckGradientSingle(layer, this->in_, this->out_, 0, 0, 1);
  EXPECT_NONFATAL_FAILURE(checker.CheckGradientSingle(layer, this->in_, this->out_, 0, 0, 2),
                          "element 2 of top 0");
  EXPECT_NONFATAL_FAILURE(
      checker.CheckGradientEltwise(this->Builtin("Softmax"), this->in_, this->out_),
      "the differences give 0");
}

TYPED_TEST(GradientChecks, NameTheWrongLayerOfANet) {
  Net<typename TypeParam::Dtype> net(ParseNet(R"(
    force_backward: true
    layer { name: 'x' type: 'Input' top: 'x' input_param { shape { dim: [1, 4, 1, 1] } } }
    layer { name: 'tanh' type: 'TanH' bottom: 'x' top: 'y' }
    layer { name: 'gain' type: 'FaultyGain' bottom: 'y' top: 'z' loss_weight: 1 })"));
  EXPECT_NONFATAL_FAILURE(this->checker_.CheckGradientNet(net, this->in_), "layer \"gain\"");
}

TYPED_TEST(GradientChecks, SkipKinksAndRepeatRandomNumbers) {
  EXPECT_NONFATAL_FAILURE(
      this->checker_.CheckGradientEltwise(this->Builtin("ReLU"), this->in_, this->out_),
      "element 3 of bottom 0");
  GradientChecker<typename TypeParam::Dtype> wary(1e-2, 1e-3, 1701, 0, 0.01);
  wary.CheckGradientEltwise(this->Builtin("ReLU"), this->in_, this->out_);
  wary.CheckGradientEltwise(this->Builtin("Dropout"), this->in_, this->out_);
}

TYPED_TEST(GradientChecks, RefuseWhatCannotBeChecked) {
  auto& checker = this->checker_;
  auto* layer = this->Builtin("TanH");
  EXPECT_THROW(checker.CheckGradient(layer, this->in_, this->out_, -2), Error);
  EXPECT_THROW(checker.CheckGradient(layer, this->in_, this->out_, 1), Error);
  EXPECT_THROW(checker.CheckGradientSingle(layer, this->in_, this->out_, 0, 0, 4), Error);
  EXPECT_THROW(checker.CheckGradientEltwise(this->Gain(GainFault::kNone), this->in_, this->out_),
               Error);
}

}  // namespace
}  // namespace caffe

// What users see of a net's blobs between passes.
#include <gmock/gmock.h>

#include "caffe/layers/inner_product_layer.hpp"
#include "caffe/layers/relu_layer.hpp"
#include "caffe/net/executor.hpp"
#include "caffe/test/support/net_fixture.hpp"
#include "caffe/test/test_caffe_main.hpp"

namespace caffe {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

/// With x = 1 everywhere, each value of "wide" is 8, and each of "y" is 64.
static NetParameter TwoConvolutions(const string& between = "") {
  return ParseNet(R"(
      layer { name: 'in' type: 'Input' top: 'x' input_param { shape { dim: [2, 8, 3, 3] } } }
      layer { name: 'first' type: 'Convolution' bottom: 'x' top: 'wide'
              convolution_param { num_output: 32 kernel_size: 1 weight_filler { value: 1 } } })" +
                  between + R"(
      layer { name: 'second' type: 'Convolution' bottom: 'wide' top: 'y' loss_weight: 1
              convolution_param { num_output: 8 kernel_size: 1 weight_filler { value: 0.25 } } })");
}

static void SetAllData(BlobBase& blob, double value) { SetData(blob, Values(blob.count(), value)); }

TEST(NetPasses, KeepPointersTrueOnTheCpu) {
  Net<float> net(TwoConvolutions());
  float* x = net.blob_by_name("x")->mutable_cpu_data();
  float* weights = net.params()[0]->mutable_cpu_data();
  const float* wide = net.blob_by_name("wide")->cpu_data();
  const float* wide_diff = net.blob_by_name("wide")->cpu_diff();
  const float* bias_diff = net.params()[1]->cpu_diff();
  for (const float value : {1.0F, 2.0F, 3.0F}) {
    std::fill_n(x, net.blob_by_name("x")->count(), value);
    std::fill_n(weights, net.params()[0]->count(), value);
    net.ClearParamDiffs();
    EXPECT_EQ(bias_diff[5], 0);
    net.ForwardBackward();
    EXPECT_EQ(wide[100], 8 * value * value);
    EXPECT_EQ(wide_diff[100], 2);
    EXPECT_EQ(bias_diff[5], 2 * 18);
  }
}

TEST(NetPasses, SeeWhatIsWrittenThroughAKeptPointerBetweenRanges) {
  Net<float> net(TwoConvolutions());
  float* wide = net.blob_by_name("wide")->mutable_cpu_data();
  for (const float value : {1.0F, 2.0F}) {
    net.ForwardTo(1);
    std::fill_n(wide, net.blob_by_name("wide")->count(), value);
    net.ForwardFrom(2);
    EXPECT_THAT(DataOf(*net.blob_by_name("y")), testing::Each(8 * value));
  }
}

#ifndef CPU_ONLY

class GpuNetPasses : public GPUDeviceTest<float> {};

TEST_F(GpuNetPasses, KeepDevicePointersTrueForKernelsOnTheDefaultStream) {
  for (const char* target : {"GpuFp32", "GpuBf16"}) {
    if (!TargetNamed(target).available()) continue;
    SCOPED_TRACE(target);
    Net<float> net(TwoConvolutions());
    net.set_precision(TargetNamed(target).precision);
    float* x = net.blob_by_name("x")->mutable_gpu_data();
    float* weights = net.params()[0]->mutable_gpu_data();
    const float* wide = net.blob_by_name("wide")->gpu_data();
    const float* y = net.blob_by_name("y")->gpu_data();
    const float* wide_diff = net.blob_by_name("wide")->gpu_diff();
    // Nothing but the passes makes the host wait, and the later ones are CUDA graphs.
    Blob<float> seen(1, 1, 4, 3);
    float* next = seen.mutable_gpu_data();
    for (const float value : {1.0F, 2.0F, 3.0F, 4.0F}) {
      caffe_gpu_set(net.blob_by_name("x")->count(), value, x);
      caffe_gpu_set(net.params()[0]->count(), value, weights);
      net.ForwardBackward();
      for (const float* kept : {wide, y, wide_diff}) caffe_gpu_abs(1, kept + 100, next++);
    }
    EXPECT_THAT(DataOf(seen), ElementsAre(8, 64, 2, 32, 256, 2, 72, 576, 2, 128, 1024, 2));
  }
}

TEST_F(GpuNetPasses, RefreshAKeptHostPointerWhenItsAccessorIsCalled) {
  Net<float> net(TwoConvolutions());
  Blob<float>& input = *net.blob_by_name("x");
  float* x = input.mutable_cpu_data();
  const float* y = net.blob_by_name("y")->cpu_data();
  for (const float value : {1.0F, 2.0F, 3.0F}) {
    ASSERT_EQ(input.mutable_cpu_data(), x);
    std::fill_n(x, input.count(), value);
    ASSERT_EQ(net.Forward()[0]->cpu_data(), y);
    EXPECT_EQ(y[100], 64 * value);
  }
}

#endif  // CPU_ONLY

TEST(NetPasses, CallBackAroundEachLayer) {
  struct Recorder : Net<float>::Callback {
    void run(int layer) override { layers.push_back(layer); }
    vector<int> layers;
  } recorder;
  Net<float> net(TwoConvolutions());
  net.add_after_forward(&recorder);
  net.add_before_backward(&recorder);
  SetAllData(*net.input_blobs()[0], 1);
  EXPECT_EQ(net.ForwardBackward(), 64 * 2 * 8 * 9);
  EXPECT_THAT(recorder.layers, ElementsAre(0, 1, 2, 2, 1, 0));
  EXPECT_THAT(DiffOf(*net.params()[1]), testing::Each(2 * 18));
}

TEST(NetPasses, RefuseARangeBeyondTheNetAndAPrecisionBeyondTheDevice) {
  Net<float> net(TwoConvolutions());
  EXPECT_THAT(ErrorOf([&] { net.ForwardFromTo(1, 3); }), HasSubstr("out of range"));
  net.set_precision(Precision::kFp16);
  EXPECT_THAT(ErrorOf([&] { net.Forward(); }), AllOf(HasSubstr("fp16"), HasSubstr("GPU")));
}

template <typename Dtype>
class DoubledReLULayer : public ReLULayer<Dtype> {
 public:
  using ReLULayer<Dtype>::ReLULayer;

 protected:
  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    ReLULayer<Dtype>::Forward_cpu(bottom, top);
    top[0]->scale_data(2);
  }
};

REGISTER_LAYER_CLASS(DoubledReLU);

TEST(NetPasses, RunTheOverridesOfABuiltInLayersSubclass) {
  Net<float> net(
      TwoConvolutions("layer { name: 'mine' type: 'DoubledReLU' bottom: 'wide' top: 'wide' }"));
  SetAllData(*net.input_blobs()[0], 1);
  EXPECT_THAT(DataOf(*net.Forward()[0]), testing::Each(128));
}

TEST(LoneLayer, RunsForwardAndBackwardWithoutANet) {
  LayerParameter param;
  param.mutable_inner_product_param()->set_num_output(1);
  InnerProductLayer<float> layer(param);
  Blob<float> x({2, 2});
  Blob<float> y;
  layer.SetUp({&x}, {&y});
  SetData(x, {1, 2, 3, 4});
  SetData(*layer.blobs()[0], {10, 1});
  layer.Forward({&x}, {&y});
  EXPECT_THAT(DataOf(y), ElementsAre(12, 34));
  SetDiff(y, {1, -1});
  for (int pass = 0; pass < 2; ++pass) layer.Backward({&y}, {true}, {&x});
  EXPECT_THAT(DiffOf(x), ElementsAre(10, 1, -10, -1));
  EXPECT_THAT(DiffOf(*layer.blobs()[0]), ElementsAre(-4, -4));
}

class NetPassTest : public TargetTest {};

TEST_P(NetPassTest, LeanPassesKeepOnlyInputsOutputsAndPinnedBlobs) {
  if (GetParam().reference) GTEST_SKIP() << "layer by layer, every blob is needed later";
  TestNet net(TwoConvolutions(), GetParam());
  SetAllData(net.blob("x"), 1);
  net.With([](auto& each) { each.set_lean(true); });
  net.Forward();
  net.Backward();
  EXPECT_THAT(DataOf(net.blob("x")), testing::Each(1));
  EXPECT_THAT(DataOf(net.blob("y")), testing::Each(64));
  EXPECT_THAT(ErrorOf([&] { DataOf(net.blob("wide")); }),
              AllOf(HasSubstr("\"wide\""), HasSubstr("pin")));
  EXPECT_THAT(ErrorOf([&] { DiffOf(net.blob("wide")); }),
              AllOf(HasSubstr("diff"), HasSubstr("lean")));

  net.With([](auto& each) { each.Pin("wide"); });
  net.Forward();
  net.Backward();
  EXPECT_THAT(DataOf(net.blob("wide")), testing::Each(8));
  EXPECT_THAT(DiffOf(net.blob("wide")), testing::Each(2));
}

TEST_P(NetPassTest, RepeatedPassesSeeNewInputsAndWeights) {
  TestNet net(TwoConvolutions(), GetParam());
  for (int value = 1; value <= 4; ++value) {
    SetAllData(net.blob("x"), value);
    SetAllData(*net.params("first")[0], value);
    net.ClearParamDiffs();
    net.Forward();
    net.Backward();
    EXPECT_THAT(DataOf(net.blob("y")), testing::Each(64 * value * value));
    EXPECT_THAT(DiffOf(*net.params("first")[0]), testing::Each(2 * 18 * value));
  }
  const int64_t replays = net.With([](auto& each) { return each.executor().graph_launches(); });
  if (GetParam().tuned()) {
    EXPECT_EQ(replays > 0, GetParam().mode == Caffe::GPU);
  }
}

TEST_P(NetPassTest, AnEmptyBatchGivesEmptyTopsAndNoGradient) {
  TestNet net(TwoConvolutions(R"(
      layer { name: 'norm' type: 'BatchNorm' bottom: 'wide' top: 'wide' }
      layer { name: 'scale' type: 'Scale' bottom: 'wide' top: 'wide' }
      layer { name: 'relu' type: 'ReLU' bottom: 'wide' top: 'wide' })"),
              GetParam());
  net.blob("x").Reshape(0, 8, 3, 3);
  EXPECT_EQ(net.Forward(), 0);
  net.Backward();
  EXPECT_THAT(net.blob("y").shape(), ElementsAre(0, 8, 3, 3));
  for (const char* layer : {"first", "scale", "second"}) {
    for (const BlobBase* param : net.params(layer))
      EXPECT_THAT(DiffOf(*param), testing::Each(0)) << layer;
  }
}

INSTANTIATE_TARGET_TESTS(NetPassTest);

}  // namespace caffe

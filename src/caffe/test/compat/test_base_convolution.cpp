// A fork's subclass of BaseConvolutionLayer, against the built-in layers and its own differences.
#include <boost/make_shared.hpp>

#include "caffe/filler.hpp"
#include "caffe/layers/conv_layer.hpp"
#include "caffe/layers/deconv_layer.hpp"
#include "caffe/test/support/device_names.hpp"
#include "caffe/test/support/file_fixture.hpp"
#include "caffe/test/support/net_fixture.hpp"
#include "caffe/test/test_gradient_check_util.hpp"

namespace caffe {
namespace {

#ifdef CPU_ONLY
#define FORK_HELPER(verb, noun, ...) this->verb##_cpu_##noun(__VA_ARGS__)
#else
#define FORK_HELPER(verb, noun, ...)                                  \
  (Caffe::mode() == Caffe::GPU ? this->verb##_gpu_##noun(__VA_ARGS__) \
                               : this->verb##_cpu_##noun(__VA_ARGS__))
#endif

/// A deconvolution if its type says so. Its two passes work on the device of Caffe::mode().
template <typename Dtype, typename Base = BaseConvolutionLayer<Dtype>>
class ForkFilters : public Base {
 public:
  using Base::Base;
  int spare_pixels = 0;

 protected:
  bool reverse_dimensions() override { return this->layer_param_.type() == "Deconvolution"; }

  void compute_output_shape() override {
    if constexpr (!std::is_abstract_v<Base>) return Base::compute_output_shape();
    this->output_shape_.assign(this->num_spatial_axes_, spare_pixels);
    for (int axis = 0; int& size : this->output_shape_) {
      const int step = this->stride_.cpu_data()[axis];
      const int gaps = this->kernel_shape_.cpu_data()[axis] - 1;
      const int lost = gaps * this->dilation_.cpu_data()[axis] - 2 * this->pad_.cpu_data()[axis];
      const int last = this->input_shape(++axis) - 1;
      size += 1 + (reverse_dimensions() ? last * step + lost : (last - lost) / step);
    }
  }

  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    const Dtype* w = Data(*this->blobs_[0]);
    for (size_t i = 0; i < top.size(); ++i) {
      for (int image = 0; image < this->num_; ++image) {
        const Dtype* in = Data(*bottom[i]) + image * this->bottom_dim_;
        Dtype* out = Data(*top[i]) + image * this->top_dim_;
        reverse_dimensions() ? FORK_HELPER(backward, gemm, in, w, out)
                             : FORK_HELPER(forward, gemm, in, w, out);
        if (this->bias_term_) FORK_HELPER(forward, bias, out, Data(*this->blobs_[1]));
      }
    }
  }

  void Backward_cpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                    const Blobs<Dtype>& bottom) override {
    const Dtype* w = Data(*this->blobs_[0]);
    Dtype* dw = Diff(*this->blobs_[0]);
    for (size_t i = 0; i < top.size(); ++i) {
      for (int image = 0; image < this->num_; ++image) {
        const Dtype* in = Data(*bottom[i]) + image * this->bottom_dim_;
        const Dtype* d_out = Diff(*top[i]) + image * this->top_dim_;
        Dtype* d_in = Diff(*bottom[i]) + image * this->bottom_dim_;
        if (this->bias_term_) FORK_HELPER(backward, bias, Diff(*this->blobs_[1]), d_out);
        reverse_dimensions() ? FORK_HELPER(weight, gemm, d_out, in, dw)
                             : FORK_HELPER(weight, gemm, in, d_out, dw);
        if (!propagate_down[i]) continue;
        reverse_dimensions() ? FORK_HELPER(forward, gemm, d_out, w, d_in, /*skip_im2col=*/true)
                             : FORK_HELPER(backward, gemm, d_out, w, d_in);
      }
    }
  }

 private:
  static Dtype* Data(Blob<Dtype>& blob) {
    return Caffe::mode() == Caffe::GPU ? blob.mutable_gpu_data() : blob.mutable_cpu_data();
  }
  static Dtype* Diff(Blob<Dtype>& blob) {
    return Caffe::mode() == Caffe::GPU ? blob.mutable_gpu_diff() : blob.mutable_cpu_diff();
  }
};

template <typename Dtype>
shared_ptr<Layer<Dtype>> NewForkFilters(const LayerParameter& param) {
  return boost::make_shared<ForkFilters<Dtype>>(param);
}
REGISTER_LAYER_CREATOR(ForkFilters, NewForkFilters);

LayerParameter FiltersOf(const string& type, const string& settings) {
  return ParseNet(Text("layer { name: 'filters' type: '", type, "' convolution_param { ", settings,
                       " weight_filler { type: 'gaussian' } bias_filler { type: 'gaussian' } } }"))
      .layer(0);
}

/// Settings, and the shape of a bottom.
const vector<pair<string, vector<int>>> kForkFilterCases = {
    {"num_output: 3 kernel_size: 3 pad: 1 stride: 2", {2, 2, 5, 4}},
    {"num_output: 6 group: 2 kernel_h: 2 kernel_w: 3 pad_h: 1 dilation: [2, 1]", {1, 4, 3, 4}},
    {"num_output: 4 group: 2 kernel_size: 1 bias_term: false", {2, 6, 2, 3}},
    {"num_output: 2 kernel_size: 1 stride_h: 2 stride_w: 1 force_nd_im2col: true", {1, 3, 3, 2}},
    {"num_output: 2 kernel_size: [2, 1, 2] stride: [1, 2, 1]", {1, 2, 3, 3, 2}},
    {"num_output: 3 kernel_size: 2 axis: 2", {2, 2, 3, 4}},
    {"num_output: 2 axis: -1", {3, 4}},
};

template <typename Target>
class BaseConvolution : public MultiDeviceTest<Target> {
 protected:
  using T = typename Target::Dtype;

  BaseConvolution() { Caffe::set_random_seed(5); }

  Blob<T>* Noise(const vector<int>& shape = {}) {
    Blob<T>* blob = owned_.emplace_back(std::make_unique<Blob<T>>(shape)).get();
    GaussianFiller<T>(FillerParameter()).Fill(blob);
    return blob;
  }

  static void ExpectSame(const Blob<T>& ours, const Blob<T>& theirs) {
    ASSERT_EQ(ours.shape(), theirs.shape());
    for (int i = 0; i < ours.count(); ++i) {
      ASSERT_NEAR(ours.cpu_data()[i], theirs.cpu_data()[i], sizeof(T) == 4 ? 1e-3 : 1e-10);
      ASSERT_NEAR(ours.cpu_diff()[i], theirs.cpu_diff()[i], sizeof(T) == 4 ? 1e-3 : 1e-10);
    }
  }

  /// Two bottoms, and a second pass on a larger batch whose gradients add to those of the first.
  void CompareWithBuiltin(Layer<T>&& fork, vector<int> shape) {
    const LayerParameter& param = fork.layer_param();
    const shared_ptr<Layer<T>> builtin = LayerRegistry<T>::CreateLayer(param);
    const Blobs<T> in = {Noise(shape), Noise(shape)}, out = {Noise(), Noise()};
    const Blobs<T> their_in = {Noise(shape), Noise(shape)}, their_out = {Noise(), Noise()};
    Caffe::set_random_seed(7);
    fork.SetUp(in, out);
    Caffe::set_random_seed(7);
    builtin->SetUp(their_in, their_out);
    ASSERT_EQ(fork.blobs().size(), builtin->blobs().size());

    for (int pass = 0; pass < 2; ++pass, ++shape[0]) {
      for (const int i : {0, 1}) {
        in[i]->CopyFrom(*Noise(shape), /*copy_diff=*/false, /*reshape=*/true);
        their_in[i]->CopyFrom(*in[i], /*copy_diff=*/false, /*reshape=*/true);
      }
      fork.Forward(in, out);
      builtin->Forward(their_in, their_out);
      for (const int i : {0, 1}) {
        std::ranges::copy(Noise(out[i]->shape())->host_data(), out[i]->mutable_cpu_diff());
        their_out[i]->CopyFrom(*out[i], /*copy_diff=*/true);
      }
      fork.Backward(out, {true, true}, in);
      builtin->Backward(their_out, {true, true}, their_in);
      for (const int i : {0, 1}) {
        ExpectSame(*out[i], *their_out[i]);
        ExpectSame(*in[i], *their_in[i]);
      }
      for (size_t i = 0; i < fork.blobs().size(); ++i) {
        ExpectSame(*fork.blobs()[i], *builtin->blobs()[i]);
      }
    }
  }

 private:
  vector<std::unique_ptr<Blob<T>>> owned_;
};
TYPED_TEST_SUITE(BaseConvolution, TestDtypesAndDevices, DeviceNames);

TYPED_TEST(BaseConvolution, SubclassEqualsTheBuiltinLayers) {
  for (const char* type : {"Convolution", "Deconvolution"}) {
    for (const auto& [settings, shape] : kForkFilterCases) {
      SCOPED_TRACE(Text(type, " ", settings));
      this->CompareWithBuiltin(ForkFilters<typename TypeParam::Dtype>(FiltersOf(type, settings)),
                               shape);
    }
  }
}

TYPED_TEST(BaseConvolution, SubclassesOfTheBuiltinLayersHaveItsMembers) {
  using T = typename TypeParam::Dtype;
  for (const auto& [settings, shape] : kForkFilterCases) {
    SCOPED_TRACE(settings);
    this->CompareWithBuiltin(
        ForkFilters<T, ConvolutionLayer<T>>(FiltersOf("Convolution", settings)), shape);
    this->CompareWithBuiltin(
        ForkFilters<T, DeconvolutionLayer<T>>(FiltersOf("Deconvolution", settings)), shape);
  }
}

TYPED_TEST(BaseConvolution, SubclassPassesGradientChecker) {
  using T = typename TypeParam::Dtype;
  for (const char* type : {"Convolution", "Deconvolution"}) {
    for (const auto& [settings, shape] : kForkFilterCases) {
      SCOPED_TRACE(Text(type, " ", settings));
      ForkFilters<T> layer(FiltersOf(type, settings));
      GradientChecker<T>(0.1, 1e-3).CheckGradientExhaustive(&layer, {this->Noise(shape)},
                                                            {this->Noise()});
    }
  }
}

TYPED_TEST(BaseConvolution, SubclassPassesGradientCheckerInANet) {
  using T = typename TypeParam::Dtype;
  Net<T> net(ParseNet(R"(
    force_backward: true
    layer { name: 'x' type: 'Input' top: 'x' input_param { shape { dim: [1, 2, 3, 3] } } }
    layer { name: 'filters' type: 'ForkFilters' bottom: 'x' top: 'y' convolution_param {
      num_output: 2 kernel_size: 2 weight_filler { type: 'xavier' } } }
    layer { name: 'tanh' type: 'TanH' bottom: 'y' top: 'y' }
    layer { name: 'sum' type: 'Reduction' bottom: 'y' top: 'sum' loss_weight: 3 })"));
  const Blobs<T> inputs = {this->Noise({1, 2, 3, 3})};
  T before = 0, after = 0;
  net.Forward(inputs, &before);
  GradientChecker<T>(1e-2, 2e-3).CheckGradientNet(net, inputs);
  net.Forward(inputs, &after);
  EXPECT_NE(before, 0);
  EXPECT_NEAR(after, before, 1e-5);
}

TEST(BaseConvolutionErrors, NameTheirCause) {
  using testing::HasSubstr;
  const auto refusal = [](const string& settings, const vector<int>& later, int spare = 0) {
    ForkFilters<float> layer(FiltersOf("Convolution", settings));
    layer.spare_pixels = spare;
    Blob<float> in(1, 4, 3, 3), out;
    return file_test::MessageOf<Error>([&] {
      layer.SetUp({&in}, {&out});
      in.Reshape(later);
      layer.Forward({&in}, {&out});
    });
  };
  EXPECT_THAT(refusal("kernel_size: 1", {}), HasSubstr("num_output is 0"));
  EXPECT_THAT(refusal("num_output: 3 kernel_size: 1 group: 2", {}), HasSubstr("group is 2"));
  EXPECT_THAT(refusal("num_output: 1 kernel_size: 5", {}), HasSubstr("do not fit the 1x4x3x3"));
  EXPECT_THAT(refusal("num_output: 1 kernel_size: 1", {1, 5, 3, 3}), HasSubstr("4 channels"));
  EXPECT_THAT(refusal("num_output: 1 kernel_size: 1", {1, 4, 3, 3}, 1), HasSubstr("fits 3 times"));
}

TEST(BaseConvolutionErrors, StoredWeightsAreKeptOrRefused) {
  LayerParameter param = FiltersOf("Convolution", "num_output: 2 kernel_size: 1");
  Blob<float> in(1, 3, 2, 2), wider(1, 4, 2, 2), out;
  ForkFilters<float> first(param);
  first.SetUp({&in}, {&out});
  first.ToProto(&param);
  ForkFilters<float> second(param);
  second.SetUp({&in}, {&out});
  EXPECT_TRUE(std::ranges::equal(second.blobs()[0]->host_data(), first.blobs()[0]->host_data()));
  EXPECT_THAT(
      file_test::MessageOf<Error>([&] { ForkFilters<float>(param).SetUp({&wider}, {&out}); }),
      testing::HasSubstr("blob 0 is 2x3x1x1 but must be 2x4x1x1"));
}

}  // namespace
}  // namespace caffe

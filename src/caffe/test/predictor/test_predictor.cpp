#include <malloc.h>

#include <barrier>
#include <boost/make_shared.hpp>
#include <fstream>
#include <thread>

#include "caffe/base/shape.hpp"
#include "caffe/c_api.h"
#include "caffe/caffe.hpp"
#include "caffe/device/memory.hpp"
#include "caffe/layers/neuron_layer.hpp"
#include "caffe/predictor.hpp"
#include "caffe/test/support/file_fixture.hpp"
#include "caffe/util/upgrade_proto.hpp"

namespace caffe {
namespace {

using file_test::MessageOf;
using testing::ElementsAre, testing::HasSubstr;

/// Scales by its weight, and leaves that negated in between, as forks' layers rewrite theirs.
class RewritingLayer : public NeuronLayer<float> {
 public:
  using NeuronLayer<float>::NeuronLayer;
  const char* type() const override { return "Rewriting"; }
  void LayerSetUp(const Blobs<float>&, const Blobs<float>&) override {
    blobs_ = {boost::make_shared<Blob<float>>(vector<int>{1})};
  }

 protected:
  void Forward_cpu(const Blobs<float>& bottom, const Blobs<float>& top) override {
    float& weight = *blobs_[0]->mutable_cpu_data();
    weight = -weight;
    std::ranges::transform(bottom[0]->host_data(), top[0]->mutable_host_data().begin(),
                           [&](float x) { return x * -weight; });
    weight = -weight;
  }
  void Backward_cpu(const Blobs<float>&, const vector<bool>&, const Blobs<float>&) override {}
};

const LayerRegisterer<float> kRewriting("Rewriting", [](const LayerParameter& param) {
  return shared_ptr<Layer<float>>(new RewritingLayer(param));
});

/// Folds a BatchNorm, has one that would update its sums, and a user's layer between sections.
constexpr const char* kServedNet = R"(
  layer { name: 'in' type: 'Input' top: 'data' input_param { shape { dim: [2, 3, 12, 12] } } }
  layer { name: 'a' type: 'Convolution' bottom: 'data' top: 'a'
          convolution_param { num_output: 32 kernel_size: 3 pad: 1 } }
  layer { name: 'norm' type: 'BatchNorm' bottom: 'a' top: 'a' }
  layer { name: 'scale' type: 'Scale' bottom: 'a' top: 'a' scale_param { bias_term: true } }
  layer { name: 'relu' type: 'ReLU' bottom: 'a' top: 'a' }
  layer { name: 'b' type: 'Convolution' bottom: 'a' top: 'b'
          convolution_param { num_output: 32 kernel_size: 3 pad: 1 } }
  layer { name: 'live' type: 'BatchNorm' bottom: 'b' top: 'b'
          batch_norm_param { use_global_stats: false } }
  layer { name: 'sum' type: 'Eltwise' bottom: 'a' bottom: 'b' top: 'sum' }
  layer { name: 'own' type: 'Rewriting' bottom: 'sum' top: 'own' }
  layer { name: 'map' type: 'Convolution' bottom: 'own' top: 'map'
          convolution_param { num_output: 5 kernel_size: 3 } }
  layer { name: 'pool' type: 'Pooling' bottom: 'own' top: 'pool'
          pooling_param { pool: AVE global_pooling: true } }
  layer { name: 'fc' type: 'InnerProduct' bottom: 'pool' top: 'fc'
          inner_product_param { num_output: 7 } })";

constexpr const char* kRecurrentNet = R"(
  layer { name: 'in' type: 'Input' top: 'data' input_param { shape { dim: [2, 3, 12, 12] } } }
  layer { name: 'mean' type: 'Reduction' bottom: 'data' top: 'mean' reduction_param { axis: 2 } }
  layer { name: 'zero' type: 'Power' bottom: 'mean' top: 'cont' power_param { scale: 0 } }
  layer { name: 'lstm' type: 'LSTM' bottom: 'data' bottom: 'cont' top: 'h'
          recurrent_param { num_output: 9 } })";

Predictor::Tensor RandomImages(const Predictor::Shape& shape) {
  Predictor::Tensor images{shape, vector<float>(core::Shape(shape).count())};
  std::mt19937 random(images.values.size());
  for (float& value : images.values) value = std::uniform_real_distribution<float>(-1, 1)(random);
  return images;
}

vector<Predictor::Input> InputOf(const Predictor::Tensor& tensor) {
  return {{tensor.values.data(), tensor.shape}};
}

/// A net with random weights, on the CPU.
struct ServedModel {
  explicit ServedModel(string prototxt) : text(std::move(prototxt)) {
    NetParameter param;
    ParseNetText(text, "the net", &param);
    net = std::make_unique<Net<float>>(param);
    std::mt19937 random(1);
    for (const auto& layer : net->layers()) {
      const bool positive = layer->type() == string("BatchNorm") || layer->blobs().size() == 1;
      std::uniform_real_distribution<float> draw(positive ? 0.5F : -0.2F, positive ? 1.5F : 0.2F);
      for (const auto& blob : layer->blobs()) {
        for (float& value : blob->mutable_host_data()) value = draw(random);
      }
    }
    net->ToProto(&param);
    weights = param.SerializeAsString();
  }

  Predictor Serve(const Predictor::Options& options = {}) const {
    return Predictor::FromMemory(text, weights, options);
  }

  /// Holds `result` against what the plain kernels give, layer by layer.
  void Check(const Predictor::Tensor& input, const string& blob, const Predictor::Tensor& result,
             float tolerance = 1e-4F) const {
    net->set_reference(true);
    net->input_blobs()[0]->Reshape(input.shape);
    std::ranges::copy(input.values, net->input_blobs()[0]->mutable_host_data().begin());
    net->Forward();
    const auto expected = net->blob_by_name(blob)->host_data();
    ASSERT_EQ(result.shape, net->blob_by_name(blob)->shape());
    const float largest = std::abs(std::ranges::max(expected, {}, [](float x) { return x * x; }));
    ASSERT_GT(largest, 0);
    EXPECT_THAT(result.values, testing::Pointwise(testing::FloatNear(tolerance * largest),
                                                  vector(expected.begin(), expected.end())));
  }

  string text, weights;
  std::unique_ptr<Net<float>> net;
};

template <typename Work>
void OnEightThreads(const Work& work) {
  std::barrier start(8);
  vector<std::jthread> threads;
  threads.reserve(8);
  for (int thread = 0; thread < 8; ++thread) {
    threads.emplace_back([&, thread] {
      start.arrive_and_wait();
      work(thread);
    });
  }
}

struct Serving {
  const char* name;
  Predictor::Options options;
  float tolerance;
};

class PredictorTest : public testing::TestWithParam<Serving> {
 protected:
  void SetUp() override {
    Caffe::set_mode(Caffe::CPU);
    if (on_gpu() && core::GpuCount() == 0) GTEST_SKIP() << "needs a GPU";
  }
  static bool on_gpu() { return options().gpu >= 0; }
  static const Predictor::Options& options() { return GetParam().options; }
};

const vector<Predictor::Shape> kServedShapes = {{1, 3, 9, 14}, {4, 3, 12, 12}, {2, 3, 21, 5}};

TEST_P(PredictorTest, GivesTheNetsResultsAtAnySize) {
  const ServedModel model(kServedNet);
  const Predictor predictor = model.Serve(options());
  ASSERT_EQ(predictor.outputs().size(), 2);
  for (const Predictor::Shape& shape : kServedShapes) {
    const Predictor::Tensor images = RandomImages(shape);
    EXPECT_THAT(predictor.OutputShapes({shape}),
                ElementsAre(ElementsAre(shape[0], 7),
                            ElementsAre(shape[0], 5, shape[2] - 2, shape[3] - 2)));
    for (int repeat = 0; repeat < 3; ++repeat) {  // The third is a CUDA graph's.
      const auto results = predictor.Run(InputOf(images));
      model.Check(images, "fc", results[0], GetParam().tolerance);
      model.Check(images, "map", results[1], GetParam().tolerance);
    }
  }
  EXPECT_EQ(Caffe::mode(), Caffe::CPU);
}

TEST_P(PredictorTest, EightThreadsGiveOneThreadsResults) {
  for (const char* text : {kServedNet, kRecurrentNet}) {
    const ServedModel model(text);
    vector<Predictor::Tensor> inputs;
    vector<vector<Predictor::Tensor>> alone;
    const Predictor first = model.Serve(options());
    for (int batch = 1; batch <= 3; ++batch) {
      inputs.push_back(RandomImages({batch, 3, 12, 12}));
      alone.push_back(first.Run(InputOf(inputs.back())));
    }
    // A new one, so that the threads also meet while weights are folded and packed.
    const Predictor predictor = model.Serve(options());
    OnEightThreads([&](int thread) {
      for (int call = thread; call < thread + 12; ++call) {
        const auto results = predictor.Run(InputOf(inputs[call % 3]));
        for (size_t i = 0; i < results.size(); ++i) {
          EXPECT_EQ(results[i].values, alone[call % 3][i].values);
        }
      }
    });
  }
}

/// Lets no call end until eight are running.
class MeetingLayer : public RewritingLayer {
 public:
  using RewritingLayer::RewritingLayer;
  static inline std::barrier<>* meeting = nullptr;

 protected:
  void Forward_cpu(const Blobs<float>& bottom, const Blobs<float>& top) override {
    if (meeting != nullptr) meeting->arrive_and_wait();
    RewritingLayer::Forward_cpu(bottom, top);
  }
};

const LayerRegisterer<float> kMeeting("Meeting", [](const LayerParameter& param) {
  return shared_ptr<Layer<float>>(new MeetingLayer(param));
});

extern "C" [[gnu::weak]] size_t __sanitizer_get_current_allocated_bytes();  // NOLINT

int64_t HeapBytes() {
  if (__sanitizer_get_current_allocated_bytes != nullptr) {
    return static_cast<int64_t>(__sanitizer_get_current_allocated_bytes());
  }
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

TEST_P(PredictorTest, HoldsItsWeightsOnce) {
  constexpr int64_t kWeightBytes = int64_t{1024} * 2048 * sizeof(float);
  const ServedModel model(R"(
    layer { name: 'in' type: 'Input' top: 'data' input_param { shape { dim: [1, 1024, 1, 1] } } }
    layer { name: 'a' type: 'Convolution' bottom: 'data' top: 'a'
            convolution_param { num_output: 2048 kernel_size: 1 } }
    layer { name: 'norm' type: 'BatchNorm' bottom: 'a' top: 'a' }
    layer { name: 'meet' type: 'Meeting' bottom: 'a' top: 'b' })");
  const Predictor::Tensor input = RandomImages({1, 1024, 1, 1});
  const int64_t at_first = HeapBytes();
  const Predictor predictor = model.Serve(options());
  predictor.Run(InputOf(input));
  const int64_t with_one = HeapBytes();
  ASSERT_GE(with_one - at_first, kWeightBytes);

  std::barrier meeting(8);
  MeetingLayer::meeting = on_gpu() ? nullptr : &meeting;  // There the calls take turns.
  OnEightThreads([&](int) { predictor.Run(InputOf(input)); });
  MeetingLayer::meeting = nullptr;
  EXPECT_LT(HeapBytes() - with_one, kWeightBytes / 2);
}

TEST_P(PredictorTest, WritesChosenBlobsIntoTheCallersMemory) {
  const ServedModel model(kServedNet);
  Predictor::Options chosen = options();
  chosen.outputs = {"pool", "a"};
  const Predictor predictor = model.Serve(chosen);
  const Predictor::Tensor images = RandomImages({2, 3, 6, 6});
  vector<float> pool(64, -1);
  vector<float> a(2 * 32 * 36, -1);
  vector<Predictor::Output> outputs = {{pool.data(), pool.size()}, {a.data(), a.size() - 1}};
  EXPECT_THAT(MessageOf<Error>([&] { predictor.Run(InputOf(images), outputs); }),
              HasSubstr("\"a\" is 2x32x6x6 (2304 values), but its buffer has room for 2303"));
  EXPECT_THAT(outputs[1].shape, ElementsAre(2, 32, 6, 6));
  EXPECT_THAT(pool, testing::Each(-1));
  outputs[1].capacity = a.size();
  predictor.Run(InputOf(images), outputs);
  model.Check(images, "pool", {outputs[0].shape, pool}, GetParam().tolerance);
  model.Check(images, "a", {outputs[1].shape, a}, GetParam().tolerance);
}

TEST_P(PredictorTest, TakesGpuMemoryOnlyOnAGpu) {
  constexpr auto kGpu = Predictor::Memory::kGpu;
  const ServedModel model(kServedNet);
  Predictor::Options chosen = options();
  chosen.outputs = {"fc"};
  const Predictor predictor = model.Serve(chosen);
  Predictor::Tensor images = RandomImages({2, 3, 12, 12});
  EXPECT_THAT(MessageOf<Error>([&] {
                predictor.Run({{images.values.data(), images.shape, kGpu}});
              }),
              HasSubstr(on_gpu() ? "cannot address it" : "runs on the CPU"));
  if (!on_gpu()) return;

  const size_t bytes = images.values.size() * sizeof(float);
  const core::Buffer in(core::Device::kGpu, bytes + sizeof(float));
  const core::Buffer out(core::Device::kGpu, 14 * sizeof(float));
  const auto stream = core::MakeStream();
  for (const int offset : {0, 0, 0, 1, 0}) {  // Kernels cannot read the one that is not aligned.
    std::rotate(images.values.begin(), images.values.begin() + 100, images.values.end());
    core::Upload(in.data<float>() + offset, images.values.data(), bytes, stream.get());
    vector<Predictor::Output> outputs = {{out.data<float>(), 14, kGpu}};
    predictor.Run({{in.data<float>() + offset, images.shape, kGpu}}, outputs, stream.get());
    Predictor::Tensor result{outputs[0].shape, vector<float>(14)};
    core::CopyBytes(core::Device::kGpu, result.values.data(), out.data(), out.size(), stream.get());
    core::Synchronize(stream.get());
    model.Check(images, "fc", result, GetParam().tolerance);
  }
}

TEST_P(PredictorTest, NamesWrongInputAndCarriesOn) {
  const ServedModel model(kServedNet);
  const Predictor predictor = model.Serve(options());
  const Predictor::Tensor images = RandomImages({2, 3, 12, 12});
  const float* values = images.values.data();
  const vector<pair<vector<Predictor::Input>, string>> faults = {
      {{}, "0 inputs were given, but the net has 1: \"data\""},
      {{{nullptr, images.shape}}, "\"data\" is a null pointer"},
      {{{values, {3, 12, 12}}}, "[3x12x12]; it needs 4 positive sizes"},
      {{{values, {0, 3, 12, 12}}}, "[0x3x12x12]"},
      {{{values, {2, 4, 9, 9}}}, "layer \"a\" (Convolution)"},
      {{{values, {2, 3, 2, 2}}}, "layer \"map\" (Convolution)"}};
  for (const auto& fault : faults) {
    EXPECT_THAT(MessageOf<Error>([&] { predictor.Run(fault.first); }), HasSubstr(fault.second));
    model.Check(images, "fc", predictor.Run(InputOf(images))[0], GetParam().tolerance);
  }
}

INSTANTIATE_TEST_SUITE_P(
    On, PredictorTest,
    testing::Values(Serving{"Cpu", {.threads = 1}, 1e-4F}, Serving{"GpuFp32", {.gpu = 0}, 1e-4F},
                    Serving{"GpuFp16", {.gpu = 0, .precision = Precision::kFp16}, 1e-2F}),
    [](const auto& test) { return test.param.name; });

using PredictorFiles = file_test::InScratchFolder;

TEST_F(PredictorFiles, AreCheckedAsTheyAreLoaded) {
  Caffe::set_mode(Caffe::CPU);
  const ServedModel model(kServedNet);
  core::WriteFile("net.prototxt", model.text);
  core::WriteFile("net.caffemodel", model.weights);
  const Predictor::Tensor images = RandomImages({1, 3, 8, 8});
  model.Check(images, "fc", Predictor("net.prototxt", "net.caffemodel").Run(InputOf(images))[0]);

  EXPECT_THAT(MessageOf([] { Predictor("net.prototxt", ""); }),
              HasSubstr("no weights were given, but layer \"a\" of net.prototxt"));
  EXPECT_THAT(MessageOf([&] { Predictor::FromMemory(model.text, "<html>Not found</html>"); }),
              HasSubstr("the caffemodel in memory"));
  EXPECT_THAT(MessageOf([&] { Predictor::FromMemory(kRecurrentNet, model.weights); }),
              HasSubstr("has no weights for this net"));
  EXPECT_THAT(MessageOf<NetError>([&] { model.Serve({.outputs = {"pol"}}); }), HasSubstr("pool"));
  EXPECT_THAT(MessageOf<NetError>([] { Predictor::FromMemory("name: 'empty'", ""); }),
              HasSubstr("no Input layer"));
  EXPECT_THAT(MessageOf<DeviceError>([&] { model.Serve({.precision = Precision::kFp16}); }),
              HasSubstr("needs a GPU"));
}

TEST(PredictorCalls, CarryNoRecurrentStateToTheNext) {
  Caffe::set_mode(Caffe::CPU);
  string continuing = kRecurrentNet;
  continuing.insert(continuing.find("scale: 0"), "shift: 1 ");
  const Predictor predictor = ServedModel(continuing).Serve();
  const Predictor::Tensor input = RandomImages({2, 3, 12, 12});
  const vector<float> first = predictor.Run(InputOf(input))[0].values;
  EXPECT_EQ(predictor.Run(InputOf(input))[0].values, first);
}

TEST(CApi, RunsAndReportsFailures) {
  Caffe::set_mode(Caffe::CPU);
  const ServedModel model(kServedNet);
  const std::array<const char*, 2> names = {"fc", nullptr};
  caffe_options options{.size = sizeof(options), .threads = 1, .outputs = names.data()};
  caffe_predictor* predictor = nullptr;
  const auto open = [&] {
    return caffe_predictor_from_memory(model.text.data(), model.text.size(), model.weights.data(),
                                       model.weights.size(), &options, &predictor);
  };
  EXPECT_EQ(caffe_predictor_open("missing.prototxt", nullptr, nullptr, &predictor),
            CAFFE_FILE_ERROR);
  EXPECT_THAT(caffe_last_error(), HasSubstr("missing.prototxt"));
  options.precision = "fp8";
  EXPECT_EQ(open(), CAFFE_ERROR);
  options.precision = nullptr;
  ASSERT_EQ(open(), CAFFE_OK) << caffe_last_error();

  const char* name = nullptr;
  caffe_tensor input{};
  caffe_tensor output{};
  ASSERT_EQ(caffe_predictor_input(predictor, 0, &name, &input), CAFFE_OK);
  EXPECT_STREQ(name, "data");
  EXPECT_EQ(
      caffe_predictor_output(predictor, caffe_predictor_output_count(predictor), &name, &output),
      CAFFE_ERROR);
  input.shape[0] = 3;
  ASSERT_EQ(caffe_predictor_shapes(predictor, &input, 1, &output, 1), CAFFE_OK);
  EXPECT_THAT(vector(output.shape, output.shape + output.axes), ElementsAre(3, 7));

  Predictor::Tensor images = RandomImages({3, 3, 12, 12});
  input.values = images.values.data();
  for (int call = 0; call < 2; ++call) {  // The first allocates what the second is given.
    ASSERT_EQ(caffe_predictor_run(predictor, &input, 1, &output, 1, nullptr), CAFFE_OK);
    model.Check(images, "fc", {{3, 7}, {output.values, output.values + output.capacity}});
    std::fill_n(output.values, output.capacity, 0.0F);
  }
  input.shape[1] = 2;
  EXPECT_EQ(caffe_predictor_run(predictor, &input, 1, &output, 1, nullptr), CAFFE_NET_ERROR);
  EXPECT_EQ(caffe_predictor_run(nullptr, &input, 1, &output, 1, nullptr), CAFFE_ERROR);
  caffe_tensor_free(&output);
  caffe_predictor_close(predictor);
}

using CApiFolder = file_test::InScratchFolder;

TEST_F(CApiFolder, PreparesPictures) {
  std::ofstream("labels.txt") << "cat\r\ndog\r\n";
  std::ofstream("deploy.prototxt") << R"(
    layer { name: 'in' type: 'Input' top: 'data' input_param { shape { dim: [1, 3, 2, 1] } }
            transform_param { mean_value: [1, 2, 3] scale: 2 } })";
  caffe_predictor* predictor = nullptr;
  ASSERT_EQ(caffe_predictor_open(".", nullptr, nullptr, &predictor), CAFFE_OK);
  EXPECT_STREQ(caffe_predictor_label(predictor, 1), "dog");
  EXPECT_EQ(caffe_predictor_label(predictor, 2), nullptr);

  const std::array<uint8_t, 8> rows = {10, 20, 30, 99, 99, 40, 50, 60};
  std::array<caffe_picture, 2> pictures = {
      {{rows.data(), 5, 2, 1, 3, 0}, {rows.data(), 5, 2, 1, 3, 1}}};
  caffe_tensor input{};
  ASSERT_EQ(caffe_predictor_prepare(predictor, pictures.data(), 2, &input), CAFFE_OK);
  EXPECT_THAT(vector(input.values, input.values + input.capacity),
              ElementsAre(18, 78, 36, 96, 54, 114, 58, 118, 36, 96, 14, 74));
  caffe_tensor_free(&input);
  pictures[1].size = 2;
  EXPECT_NE(caffe_predictor_prepare(predictor, pictures.data(), 2, &input), CAFFE_OK);
  EXPECT_THAT(caffe_last_error(), HasSubstr("picture 1: a row has 2 bytes"));
  caffe_predictor_close(predictor);
}

}  // namespace
}  // namespace caffe

// What KernelPolicy chooses, and what happens at the limits of a GPU.
#include <regex>
#include <thread>

#include "caffe/backend/cuda/tuning/engines.hpp"
#include "caffe/net/executor.hpp"
#include "caffe/test/support/file_fixture.hpp"
#include "caffe/test/support/net_fixture.hpp"

namespace caffe {
namespace {

using testing::HasSubstr;

TEST(KernelPolicy, TravelsThroughTheEnvironment) {
  const KernelPolicy policy{Engine::kCaffe, true, 7};
  map<string, string> before;
  for (const string& setting : policy.ToEnvironment()) {
    const string name = setting.substr(0, setting.find('='));
    before[name] = std::getenv(name.c_str()) != nullptr ? std::getenv(name.c_str()) : "";
    setenv(name.c_str(), setting.substr(name.size() + 1).c_str(), /*replace=*/1);
  }
  EXPECT_EQ(KernelPolicy::FromEnvironment(), policy);
  for (const auto& [name, value] : before) {
    setenv(name.c_str(), "-3", /*replace=*/1);
    EXPECT_THAT(ErrorOf(KernelPolicy::FromEnvironment), HasSubstr(name + ": "));
    setenv(name.c_str(), value.c_str(), /*replace=*/1);
  }
}

TEST(KernelPolicy, SeedsADeterministicThreadUnlessTheUserHas) {
  const auto first_key = [](bool deterministic, std::optional<unsigned> seed) {
    uint64_t key = 0;
    std::thread([&] {
      Caffe::set_deterministic(false);
      Caffe::random_key();
      if (seed) Caffe::set_random_seed(*seed);
      Caffe::set_deterministic(deterministic);
      key = Caffe::random_key();
    }).join();
    return key;
  };
  EXPECT_EQ(first_key(true, {}), first_key(true, {}));
  EXPECT_NE(first_key(false, {}), first_key(false, {}));
  EXPECT_EQ(first_key(true, 5), first_key(false, 5));
}

TEST(MemoryAdvice, LeavesRoomForTheParametersAndAMargin) {
  constexpr double kMebibyte = 1 << 20;
  EXPECT_THAT(core::MemoryAdvice({256, 2560 * kMebibyte, 100 * kMebibyte, 1005 * kMebibyte}),
              testing::AllOf(HasSubstr("needs about 2660 MiB"), HasSubstr("size of 80 would fit")));
  EXPECT_THAT(core::MemoryAdvice({256, 10 * kMebibyte, 2000 * kMebibyte, 1000 * kMebibyte}),
              HasSubstr("Not even a batch size of 1"));
}

#ifndef CPU_ONLY

string FiltersOn(const string& bottom, const string& top, const string& settings) {
  return Text("layer { name: '", top, "' type: 'Convolution' bottom: '", bottom, "' top: '", top,
              "' convolution_param { weight_filler { type: 'xavier' } ", settings, " } }\n");
}

/// `batch` copies of one random image.
string CopiesOfAnImage(int64_t batch, int channels, int side) {
  return Text(
      "layer { name: 'one' type: 'Parameter' top: 'one' parameter_param { shape { dim: [1, ",
      channels, ", ", side, ", ", side, "] } } param { lr_mult: 0 } }\n",
      "layer { name: 'x' type: 'Tile' bottom: 'one' top: 'x' tile_param { axis: 0 tiles: ", batch,
      " } }\n");
}

class GpuEngines : public testing::Test {
 protected:
  void SetUp() override {
    if (!TargetNamed("GpuBf16").available()) GTEST_SKIP() << "needs a GPU with bf16";
  }
  void TearDown() override { Caffe::set_kernel_policy(before_); }

  static TestNet Make(const string& text, const string& target = "GpuBf16") {
    Caffe::set_random_seed(3);
    TestNet net(ParseNet(text), TargetNamed(target));
    std::mt19937 random(1);
    if (text.find("'Parameter'") != string::npos) {
      BlobBase& image = *net.params("one")[0];
      SetData(image, ExactValues(image.count(), -1, 1, random));
    }
    return net;
  }

  /// Those of a forward and a backward pass.
  static vector<core::StepProfile> ConvolutionSteps(TestNet& net) {
    core::Profile profile;
    net.With([&](auto& each) { each.executor().set_profile(&profile); });
    net.Forward();
    net.Backward();
    net.With([&](auto& each) { each.executor().set_profile(nullptr); });
    vector<core::StepProfile> steps = profile.steps();
    std::erase_if(steps, [](const auto& step) { return !step.name.starts_with("Convolution"); });
    return steps;
  }

  static vector<string> EnginesFor(const string& field) {
    TestNet net = Make("force_backward: true " + CopiesOfAnImage(4, 32, 16) +
                       FiltersOn("x", "y", "num_output: 32 kernel_size: 3 " + field));
    vector<string> engines;
    std::ranges::transform(ConvolutionSteps(net), std::back_inserter(engines),
                           &core::StepProfile::engine);
    EXPECT_EQ(engines.size(), 3);
    return engines;
  }

  const KernelPolicy before_ = Caffe::kernel_policy();
};

TEST_F(GpuEngines, FollowTheLayerUnlessTheUserChooses) {
  Caffe::set_engine(Engine::kAuto);
  EXPECT_THAT(EnginesFor("engine: CAFFE"), testing::Each("caffe"));
  EXPECT_THAT(EnginesFor("engine: CUDNN"),
              testing::Each(core::CudnnVersions() ? "cuDNN" : "caffe"));
  Caffe::set_engine(Engine::kCaffe);
  EXPECT_THAT(EnginesFor("engine: CUDNN"), testing::Each("caffe"));
  Caffe::set_engine(Engine::kCudnn);
  if (core::CudnnVersions()) {
    EXPECT_THAT(EnginesFor("engine: CAFFE"), testing::Each("cuDNN"));
  } else {
    EXPECT_THAT(ErrorOf([] { EnginesFor(""); }), HasSubstr("USE_CUDNN off"));
  }
}

TEST_F(GpuEngines, KeepWithinTheWorkspaceLimit) {
  const string text = CopiesOfAnImage(48, 3, 96) +
                      FiltersOn("x", "a", "num_output: 64 kernel_size: 7 stride: 2") +
                      FiltersOn("a", "b", "num_output: 256 kernel_size: 5 stride: 2") +
                      "layer { type: 'EuclideanLoss' bottom: 'b' bottom: 'zero' top: 'loss' }";
  const string zero =
      "layer { type: 'Input' top: 'zero' input_param { shape { dim: [48, 256, 21, 21] } } }";
  for (const string precision : {"GpuBf16", "GpuFp32"}) {
    map<int, Values> gradients;
    for (const int limit : {1024, 1}) {
      Caffe::set_kernel_policy({.workspace_mb = limit});
      TestNet net = Make(zero + text, precision);
      size_t most = 0;
      for (const auto& step : ConvolutionSteps(net)) most = std::max(most, step.workspace_bytes);
      EXPECT_LE(most, size_t{1} * limit << 20);
      EXPECT_TRUE(limit < 1024 || most > 1 << 20) << "the limit would not bite";
      gradients[limit] = DiffOf(*net.params("a")[0]);
      EXPECT_TRUE(AllClose(gradients[limit], gradients[1024], 10 * net.target().tolerance));
    }
  }
}

/// These take much or all of the GPU's memory.
using WholeGpu = GpuEngines;

TEST_F(WholeGpu, NamesABatchThatFitsWhenMemoryRunsOut) {
  const auto train = [](int64_t batch) {
    string text = Text("layer { type: 'DummyData' top: 'b0' dummy_data_param { shape { dim: [",
                       batch, ", 16, 256, 256] } } }\n");
    constexpr int kLayers = 100;
    for (int i = 0; i < kLayers; ++i)
      text += FiltersOn(Text('b', i), Text('b', i + 1), "num_output: 16 kernel_size: 1");
    text += Text("layer { type: 'Reduction' bottom: 'b", kLayers, "' top: 'sum' loss_weight: 1 }");
    Make(text).With([](auto& net) {
      net.set_lean(true);
      net.ForwardBackward();
    });
  };
  const string message = ErrorOf([&] { train(2000); });
  std::smatch found;
  ASSERT_TRUE(std::regex_search(message, found,
                                std::regex("out of GPU memory.*needs about.*size of (\\d+) would")))
      << message;
  const int64_t fits = std::stoll(found[1]);
  EXPECT_EQ(ErrorOf([&] { train(fits); }), "nothing was thrown");
  EXPECT_THAT(ErrorOf([&] { train(fits * 3 / 2); }), HasSubstr("out of GPU memory"));
}

// Every image is the same, so the loss for each and the gradients are those of a small batch.
TEST_F(WholeGpu, ComputesTensorsUpToTheLimitAndRefusesLargerOnes) {
  if (core::GpuBytesFree() < size_t{60} << 30) GTEST_SKIP() << "needs 60 GiB";
  const auto gradient = [](int64_t batch, Engine engine) {
    Caffe::set_kernel_policy({engine, /*deterministic=*/true});
    TestNet net = Make(
        CopiesOfAnImage(batch, 8, 128) +
        FiltersOn("x", "a", "num_output: 64 kernel_size: 3 pad: 1") +
        "layer { type: 'BatchNorm' bottom: 'a' top: 'a' } layer { type: 'ReLU' bottom: 'a' top: "
        "'a' }" +
        FiltersOn("a", "b", "num_output: 64 kernel_size: 3 pad: 1 stride: 2") +
        "layer { type: 'Pooling' bottom: 'b' top: 'c' pooling_param { pool: AVE kernel_size: 8 "
        "stride: 8 } }" +
        Text("layer { type: 'Reduction' bottom: 'c' top: 'loss' reduction_param { operation: SUMSQ "
             "coeff: ",
             1.0 / static_cast<double>(batch), " } loss_weight: 1 }"));
    net.With([](auto& each) {
      each.set_lean(true);
      each.ForwardBackward();
    });
    return DiffOf(*net.params("a")[0]);
  };
  constexpr int64_t kLargest = core::kMostGpuElements / (int64_t{64} * 128 * 128);
  const Values expected = gradient(8, Engine::kCaffe);
  EXPECT_TRUE(AllClose(gradient(kLargest, Engine::kCaffe), expected, 0.02));
  if (core::CudnnVersions()) {
    EXPECT_TRUE(AllClose(gradient(kLargest, Engine::kCudnn), expected, 0.02));
  }
  for (const int64_t batch : {kLargest + 1, 2 * kLargest})
    EXPECT_THAT(ErrorOf([&] { gradient(batch, Engine::kCaffe); }), HasSubstr("limit"));
}

#endif  // CPU_ONLY

}  // namespace
}  // namespace caffe

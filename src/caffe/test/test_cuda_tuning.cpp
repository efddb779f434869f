// The tuner may pick any candidate, so all must be right, and not only those that win here.
#include "caffe/config.hpp"

#ifndef CPU_ONLY

#include <gtest/gtest.h>

#include <deque>

#include "caffe/backend/cuda/convolution.hpp"
#include "caffe/backend/cuda/planar.hpp"
#include "caffe/backend/cuda/tuning_cache.hpp"
#include "caffe/runtime/storage.hpp"
#include "caffe/util/io.hpp"
#include "net_fixture.hpp"

namespace caffe::core::cuda {
namespace {

struct TunedConvolution {
  const char* name;
  Shape x;
  int64_t outputs, kernel, stride, pad, groups;
};

const TunedConvolution kTunedConvolutions[] = {
    {"Stem7", {3, 3, 37, 30}, 64, 7, 2, 3, 1},
    {"Stem11", {2, 3, 47, 47}, 96, 11, 4, 0, 1},
    {"Stem3", {2, 3, 17, 20}, 64, 3, 1, 1, 1},
    {"Stem3Strided", {2, 3, 18, 21}, 32, 3, 2, 1, 1},
    {"Gray5", {4, 1, 28, 28}, 20, 5, 1, 0, 1},
    {"OddChannels", {4, 20, 12, 12}, 50, 5, 1, 0, 1},
    {"Pointwise", {4, 64, 9, 9}, 128, 1, 1, 0, 1},
    {"PointwiseStrided", {4, 64, 9, 9}, 64, 1, 2, 0, 1},
    {"Square3", {4, 64, 10, 9}, 64, 3, 1, 1, 1},
    {"Grouped", {2, 32, 9, 9}, 64, 3, 1, 1, 2},
    {"Depthwise", {3, 40, 15, 11}, 40, 3, 1, 1, 40},
    {"DepthwiseStrided", {3, 264, 14, 9}, 264, 3, 2, 1, 264},
};

/// Random inputs that every precision holds exactly, and a result.
class KernelOperands {
 public:
  explicit KernelOperands(const Signature& signature) {
    std::mt19937 random(1);
    for (const TensorDesc& desc : signature.in) {
      Blob<float>& blob = inputs_.emplace_back(desc.shape.ToInts());
      SetData(blob, ExactValues(blob.count(), -1, 1, random));
    }
    output_.Reshape(signature.out[0].shape.ToInts());
  }

  Values Run(const Kernel& kernel, Device device, const Signature& signature) {
    std::vector<void*> inputs;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const TensorDesc& desc = signature.in[i];
      inputs.push_back(desc.present()
                           ? const_cast<void*>(inputs_[i].data_storage().Read(device, desc))
                           : nullptr);
    }
    SetData(output_, Values(output_.count(), NAN));
    output_.data_storage().Read(device, signature.out[0]);
    void* const output = output_.data_storage().Write(device, signature.out[0]);
    const Buffer workspace(device, kernel.workspace_bytes);
    kernel.run({device, kMainStream, inputs, {&output, 1}, workspace.data(), nullptr});
    return DataOf(output_);
  }

 private:
  std::deque<Blob<float>> inputs_;
  Blob<float> output_;
};

class GpuConvolutionCandidates
    : public testing::TestWithParam<std::tuple<TunedConvolution, string>> {
 protected:
  void ExpectAllAgree(const Op& op, const ConvolutionProblem& problem, const Signature& signature) {
    SCOPED_TRACE(op.name());
    KernelOperands operands(signature);
    const Target plain{.tuned = false};
    Signature plain_signature = signature;
    const Provider& reference = ChooseProvider(op, plain, plain_signature);
    const Values expected =
        operands.Run(reference.make(op, plain, plain_signature), Device::kCpu, plain_signature);

    int tested = 0;
    for (const Family& family : FamiliesFor(problem, target())) {
      int built = 0;
      for (const Candidate& candidate : family.list()) {
        const std::optional<Kernel> kernel = candidate();
        if (!kernel) continue;
        EXPECT_TRUE(
            AllClose(operands.Run(*kernel, Device::kGpu, signature), expected, setting().tolerance))
            << family.name << ' ' << kernel->note;
        ++tested;
        if (++built == 2) break;
      }
    }
    EXPECT_GT(tested, 0);
  }

  static const TestTarget& setting() { return TargetNamed(std::get<1>(GetParam())); }
  static Target target() { return {Device::kGpu, DType::kF32, setting().precision}; }
};

TEST_P(GpuConvolutionCandidates, MatchTheReference) {
  if (GpuCount() == 0) GTEST_SKIP() << "no GPU";
  const TunedConvolution& c = std::get<0>(GetParam());
  const ConvGeometry geometry{
      {c.kernel, c.kernel}, {c.stride, c.stride}, {c.pad, c.pad}, {1, 1}, c.groups};
  const auto native = [](const Shape& shape) {
    return TensorDesc{shape, DType::kF32}.ChannelsLast(target().compute());
  };
  const TensorDesc x = native(c.x);
  const TensorDesc w = native({c.outputs, c.x[1] / c.groups, c.kernel, c.kernel});
  const TensorDesc y = native(geometry.OutputShape(c.x, c.outputs));
  ExpectAllAgree(Convolution{geometry}, {Direction::kForward, geometry, x, w, y},
                 {{x, w, {}}, {y}});
  ExpectAllAgree(Convolution{geometry, true}, {Direction::kForward, geometry, x, w, y, true, true},
                 {{x, w, native({c.outputs})}, {y}});
  ExpectAllAgree(ConvolutionDataGrad{geometry}, {Direction::kDataGrad, geometry, x, w, y},
                 {{y, w}, {x}});
  ExpectAllAgree(ConvolutionWeightGrad{geometry}, {Direction::kWeightGrad, geometry, x, w, y},
                 {{x, y}, {w}});
}

INSTANTIATE_TEST_SUITE_P(
    Tuning, GpuConvolutionCandidates,
    testing::Combine(testing::ValuesIn(kTunedConvolutions),
                     testing::Values("GpuFp32", "GpuTf32", "GpuBf16", "GpuFp16")),
    [](const auto& info) { return std::get<0>(info.param).name + std::get<1>(info.param); });

// Too large for the reference, so the yardstick is cuBLASLt, which takes the batch whole.
TEST(PlanarConvolutionGpu, TakesALargeBatchInParts) {
  if (GpuCount() == 0) GTEST_SKIP() << "no GPU";
  const ConvGeometry geometry{{1, 1}, {1, 1}, {0, 0}, {1, 1}};
  const TensorDesc image = TensorDesc{{6, 16, 640, 560}, DType::kF32}.ChannelsLast(DType::kF32);
  const TensorDesc w{{16, 16, 1, 1}, DType::kF32};
  for (const Direction direction : {Direction::kForward, Direction::kWeightGrad}) {
    const ConvolutionProblem problem{direction, geometry, image, w, image};
    ASSERT_EQ(PlanarPart(problem).x.shape[0], 3);
    const Signature signature = direction == Direction::kForward ? Signature{{image, w}, {image}}
                                                                 : Signature{{image, image}, {w}};
    KernelOperands operands(signature);
    map<string, Values> results;
    for (const Family& family : FamiliesFor(problem, {Device::kGpu})) {
      for (const Candidate& candidate :
           family.name == "cuDNN" ? vector<Candidate>() : family.list()) {
        const std::optional<Kernel> kernel = candidate();
        if (!kernel) continue;
        results[family.name] = operands.Run(*kernel, Device::kGpu, signature);
        break;
      }
    }
    EXPECT_TRUE(AllClose(results.at("cuDNN on planes"), results.at("cuBLASLt"), 1e-4));
  }
}

TEST(TuningCache, KeepsTheLastChoiceAndSkipsDamagedLines) {
  string folder;
  MakeTempDir(&folder);
  const string file = folder + "/new/tuning.tsv";
  TuningCache(file).Add("a", {"first", 1});
  std::ofstream(file, std::ios::app) << "b\tno index\nc\tnegative\t-4\n\x01\x02\n";
  TuningCache(file).Add("a", {"second", 2});

  TuningCache cache(file);
  ASSERT_TRUE(cache.Find("a"));
  EXPECT_EQ(cache.Find("a")->family, "second");
  EXPECT_EQ(cache.Find("a")->index, 2);
  EXPECT_FALSE(cache.Find("b"));
  EXPECT_FALSE(cache.Find("c"));
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace caffe::core::cuda

#endif  // CPU_ONLY

// The update kernels on their own: formats, alignment, the norm and the loss scale.
#include "caffe/backend/kernel.hpp"
#include "caffe/test/support/solver_fixture.hpp"
#include "caffe/train/update/loss_scaler.hpp"

namespace caffe {
namespace {

using core::DType;

/// A parameter with random weights and gradient, and the SGD step with rate 0.5 that it expects.
struct RandomParameter {
  explicit RandomParameter(const vector<int>& shape) : blob(shape), history(shape) {
    std::mt19937 random(blob.count());
    SetData(blob, weights = ExactValues(blob.count(), -1, 1, random));
    SetDiff(blob, gradient = ExactValues(blob.count(), -1, 1, random));
  }

  core::Updater::Parameter Describe() { return {&blob, 1, 1, {&history}}; }
  double SumOfSquares() const { return std::pow(RootMeanSquare(gradient), 2) * blob.count(); }
  Values Stepped(double factor = 1) const {
    Values result = weights;
    for (size_t i = 0; i < result.size(); ++i) result[i] -= 0.5 * factor * gradient[i];
    return result;
  }

  Blob<float> blob, history;
  Values weights, gradient;
};

core::Updater::Task PlainSgd(std::initializer_list<RandomParameter*> parameters) {
  core::Updater::Task task{.rule = core::UpdateRule::kSgd, .settings = {.rate = 0.5}};
  for (RandomParameter* each : parameters) task.parameters.push_back(each->Describe());
  return task;
}

class UpdaterTest : public SolverFixture, public testing::WithParamInterface<Caffe::Brew> {
 protected:
  void SetUp() override {
    SolverFixture::SetUp();
    if (GetParam() == Caffe::GPU && core::GpuCount() == 0) GTEST_SKIP();
    Caffe::set_mode(GetParam());
  }

  core::Updater updater_;
};

TEST_P(UpdaterTest, CoversEveryElementAndClipsByTheJointNorm) {
  RandomParameter one({1}), whole({4096}), ragged({3, 4097}), large({70, 1001});
  updater_.task() = PlainSgd({&one, &whole, &ragged, &large});
  updater_.task().clip = 3;
  updater_.Run();
  const double norm = std::sqrt(one.SumOfSquares() + whole.SumOfSquares() + ragged.SumOfSquares() +
                                large.SumOfSquares());
  EXPECT_NEAR(updater_.ReadScaling()->norm, norm, norm * 1e-6);
  for (const RandomParameter* each : {&one, &whole, &ragged, &large}) {
    EXPECT_TRUE(AllClose(DataOf(each->blob), each->Stepped(3 / norm), 1e-6));
  }
}

TEST_P(UpdaterTest, TakesAClearedDiffForZeros) {
  RandomParameter p({5000});
  p.blob.diff_storage().Zero();
  updater_.task() = PlainSgd({&p});
  updater_.task().settings.l2 = 0.25;
  updater_.task().keep_update = true;
  updater_.Run();
  p.gradient = p.weights;
  EXPECT_EQ(DataOf(p.blob), p.Stepped(0.25));
  EXPECT_EQ(DiffOf(p.blob), DataOf(p.history));
}

TEST_P(UpdaterTest, AcceptsAUsersUnalignedMemory) {
  RandomParameter p({4099});
  const core::Device device = core::ModeDevice();
  const core::Buffer memory(device, (p.blob.count() + 1) * sizeof(float));
  float* unaligned = memory.data<float>() + 1;
  CopyBytes(device, unaligned, p.blob.data_storage().Read(device), p.blob.count() * sizeof(float));
  p.blob.data_storage().Adopt(device, unaligned);
  updater_.task() = PlainSgd({&p});
  updater_.Run();
  EXPECT_EQ(DataOf(p.blob), p.Stepped());
}

TEST_P(UpdaterTest, FollowsAChangeOfParameters) {
  RandomParameter first({9000}), second({7});
  for (RandomParameter* each : {&first, &second}) {
    updater_.task() = PlainSgd({each});
    updater_.Run();
  }
  EXPECT_EQ(DataOf(first.blob), first.Stepped());
  EXPECT_EQ(DataOf(second.blob), second.Stepped());
}

TEST_P(UpdaterTest, RemovesTheLossScaleAndDoublesItAfterAStretchOfGoodSteps) {
  RandomParameter p({100});
  core::LossScaler scaler;
  scaler.set({.next = 8, .age = core::LossScale::kStepsToGrow - 1});
  BlobBase* const blobs[] = {&p.blob};
  scaler.Apply(blobs);
  updater_.task() = PlainSgd({&p});
  updater_.task().loss_scale = scaler.storage();
  updater_.Run();
  EXPECT_EQ(DataOf(p.blob), p.Stepped());
  EXPECT_EQ(scaler.get().next, 16);
  scaler.Remove(blobs);
  EXPECT_EQ(DiffOf(p.blob), p.gradient);
}

TEST_P(UpdaterTest, SkipsAnOverflowingStepAndHalvesTheScale) {
  for (const double bad : {INFINITY, NAN}) {
    RandomParameter sound({100}), spoilt({5000});
    spoilt.gradient.back() = bad;
    SetDiff(spoilt.blob, spoilt.gradient);
    core::LossScaler scaler;
    scaler.set({.next = 8, .age = 5});
    updater_.task() = PlainSgd({&sound, &spoilt});
    updater_.task().loss_scale = scaler.storage();
    updater_.task().keep_update = true;
    updater_.Run();
    EXPECT_EQ(updater_.ReadScaling()->overflowed_at, 8);
    EXPECT_EQ(scaler.get().next, 4);
    EXPECT_EQ(scaler.get().age, 0);
    for (const RandomParameter* each : {&sound, &spoilt}) {
      EXPECT_EQ(DataOf(each->blob), each->weights);
      EXPECT_THAT(DataOf(each->history), testing::Each(0));
      EXPECT_THAT(DiffOf(each->blob), testing::Each(0));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, UpdaterTest, testing::Values(Caffe::CPU, Caffe::GPU),
                         [](const auto& info) { return info.param == Caffe::GPU ? "Gpu" : "Cpu"; });

struct PackedCase {
  vector<int> shape;
  /// Of the channels; 1 is plain.
  int block;
};

std::ostream& operator<<(std::ostream& out, const PackedCase& row) {
  return out << core::Shape(row.shape) << " in blocks of " << row.block;
}

const PackedCase kPackedCases[] = {
    {{37, 129}, 1},        {{40, 64, 3, 3}, 64}, {{33, 3, 7, 7}, 8}, {{9, 21, 3, 3}, 24},
    {{700, 13, 1, 1}, 16}, {{5, 40, 7, 7}, 40},  {{3, 20, 5, 5}, 8}, {{2, 3, 70, 70}, 3},
};

class UpdaterGpuFormatTest : public SolverFixture,
                             public testing::WithParamInterface<std::tuple<PackedCase, DType>> {};

TEST_P(UpdaterGpuFormatTest, ReadsPackedGradientsAndRefreshesPackedWeights) {
  if (core::GpuCount() == 0) GTEST_SKIP();
  constexpr core::Device kGpu = core::Device::kGpu;
  Caffe::set_mode(Caffe::GPU);
  const auto& [row, dtype] = GetParam();
  RandomParameter p(row.shape);
  const core::TensorDesc format =
      core::TensorDesc{core::Shape(row.shape), dtype}.Blocked(row.block, dtype);
  const auto packed_bytes = [&](const Blob<float>& blob) {
    string bytes(format.bytes(), '\0');
    core::Download(bytes.data(), blob.data_storage().Read(kGpu, format), bytes.size());
    return bytes;
  };
  // As a pass leaves them: the weights have been read in the format, and the gradient is in it
  // alone.
  packed_bytes(p.blob);
  p.blob.diff_storage().Read(kGpu, format);
  p.blob.diff_storage().Write(kGpu, format);

  core::Updater updater;
  updater.task() = PlainSgd({&p});
  updater.task().clip = 1e6;
  updater.task().keep_update = true;
  updater.Run();

  const double norm = std::sqrt(p.SumOfSquares());
  EXPECT_NEAR(updater.ReadScaling()->norm, norm, norm * 1e-6);
  const bool native = !format.plain() || dtype != DType::kF32;
  EXPECT_EQ(p.blob.data_storage().NativeFormat(kGpu, format.shape).has_value(), native);
  Blob<float> expected(row.shape);
  SetData(expected, p.Stepped());
  EXPECT_TRUE(packed_bytes(p.blob) == packed_bytes(expected));
  EXPECT_EQ(DataOf(p.blob), p.Stepped());
  EXPECT_EQ(DiffOf(p.blob), DataOf(p.history));
}

INSTANTIATE_TEST_SUITE_P(Formats, UpdaterGpuFormatTest,
                         testing::Combine(testing::ValuesIn(kPackedCases),
                                          testing::Values(DType::kF32, DType::kBF16, DType::kF16)));

}  // namespace
}  // namespace caffe

// One rank's side of training with others, which a Communicator that needs no partner stands in
// for. python/tests/ranks/test_ranks.py has real ranks.
#include "caffe/backend/kernel.hpp"
#include "caffe/compiler/runtime/trace.hpp"
#include "caffe/net/executor.hpp"
#include "caffe/test/support/solver_fixture.hpp"
#include "caffe/train/ranks/replica.hpp"

namespace caffe {
namespace {

using core::DType;
using testing::ElementsAre;

/// One of two ranks. The other holds the same numbers, or for half-precision buckets zeros.
class TwinRanks : public core::Communicator {
 public:
  TwinRanks() : Communicator(0, 2, core::ModeDevice()) {
    if (device() == core::Device::kCpu) return;
    stream_ = core::MakeStream();
    event_.emplace();
  }

  core::Stream Follow(core::Stream stream) override {
    Order(stream, stream_.get());
    return stream_.get();
  }
  void Finish(core::Stream stream) override { Order(stream_.get(), stream); }
  void StartBroadcast(void*, size_t) override {}
  void StartSum(void* values, size_t count, DType dtype) override {
    sums.push_back(count);
    if (dtype != DType::kF32 && dtype != DType::kF64) return;
    const core::TensorDesc desc{{static_cast<int64_t>(count)}, dtype};
    core::CopyBytes(device(), twin_.data(), values, desc.bytes(), stream_.get());
    core::ConvertTensor(device(), desc, twin_.data(), desc, values, /*accumulate=*/true,
                        stream_.get());
  }

  vector<size_t> sums;

 private:
  void Order(core::Stream first, core::Stream second) {
    if (!event_) return;
    event_->Record(first);
    event_->Block(second);
  }

  core::Buffer twin_{device(), 1 << 22};
  std::shared_ptr<CUstream_st> stream_;
  std::optional<core::Event> event_;
};

template <typename Dtype>
class TwinCallback : public Solver<Dtype>::Callback {
 public:
  explicit TwinCallback(Solver<Dtype>& solver)
      : replica_(std::make_unique<TwinRanks>(), *solver.net(), solver.param(), "") {
    solver.add_callback(this);
    ranks().sums.clear();
  }
  TwinRanks& ranks() { return static_cast<TwinRanks&>(replica_.ranks()); }
  core::Replica* replica() override { return &replica_; }

 protected:
  void on_start() override {}
  void on_gradients_ready() override { replica_.AverageGradients(); }

 private:
  core::Replica replica_;
};

class TwinRanksTest : public SolverFixture, public testing::WithParamInterface<TestTarget> {
 protected:
  void SetUp() override {
    SolverFixture::SetUp();
    if (!GetParam().available()) GTEST_SKIP();
    Caffe::set_mode(GetParam().mode);
  }

  /// How far the weights move in some steps. The last is not lean, and the others are captured.
  template <typename Dtype>
  static Values MoveIn(const string& settings, bool with_twin) {
    const auto solver =
        MakeSolver<Dtype>(Text("random_seed: 3 base_lr: 0.002 momentum: 0.5 precision: '",
                               PrecisionName(GetParam().precision), "' ", settings));
    solver->net()->set_reference(GetParam().reference);
    std::optional<TwinCallback<Dtype>> twin;
    if (with_twin) twin.emplace(*solver);
    const auto learned = [&] {
      Values all;
      for (size_t id = 0; id < solver->net()->params_lr().size(); ++id) {
        if (solver->net()->params_lr()[id] == 0) continue;
        std::ranges::copy(DataOf(*solver->net()->learnable_params()[id]), std::back_inserter(all));
      }
      return all;
    };
    Values moved = learned();
    solver->Step(GetParam().precision == Precision::kFp16 ? 12 : 5);
    std::ranges::transform(learned(), moved, moved.begin(), std::minus());
    EXPECT_GT(RootMeanSquare(moved), 0);
    return moved;
  }

  static Values Move(const string& settings, bool with_twin) {
    return GetParam().fp64 ? MoveIn<double>(settings, with_twin)
                           : MoveIn<float>(settings, with_twin);
  }
  static double tolerance() {
    return GetParam().fp64 ? 1e-9 : std::max(4 * GetParam().tolerance, 2e-3);
  }
};

TEST_P(TwinRanksTest, TheMeanOfEqualGradientsIsThatGradient) {
  for (const char* settings :
       {"", "reduce_bucket_mb: 0", "reduce_bucket_mb: 0 iter_size: 3 clip_gradients: 0.5",
        "layer_wise_reduce: false", "debug_info: true display: 2"}) {
    EXPECT_TRUE(AllClose(Move(settings, true), Move(settings, false), tolerance())) << settings;
  }
}

TEST_P(TwinRanksTest, StatisticsOfEqualBatchesAreThoseOfOne) {
  EXPECT_TRUE(AllClose(Move("batch_norm_across_ranks: true reduce_bucket_mb: 0", true),
                       Move("", false), tolerance()));
}

TEST_P(TwinRanksTest, HalfPrecisionBucketsHoldThisRanksShare) {
  if (GetParam().fp64) GTEST_SKIP() << "doubles are sent as doubles";
  if (GetParam().precision == Precision::kFp16)
    GTEST_SKIP() << "halved gradients overflow at other steps";
  EXPECT_TRUE(AllClose(Move("reduce_precision: 'bf16'", true),
                       Move("warmup_iter: 1000000000 warmup_start_factor: 0.5", false),
                       std::max(tolerance(), 0.01)));
}

INSTANTIATE_TARGET_TESTS(TwinRanksTest);

using BucketTest = SolverFixture;

string ChainOfProducts(int layers, int width) {
  string net = Text("layer { name: 'in' type: 'DummyData' top: 'b0' dummy_data_param { shape { ",
                    "dim: 2 dim: ", width, " } } }");
  for (int i = 1; i <= layers; ++i) {
    net += Text("layer { name: 'p", i, "' type: 'InnerProduct' bottom: 'b", i - 1, "' top: 'b", i,
                "' inner_product_param { bias_term: false num_output: ", width, " } }");
  }
  return net + Text("layer { name: 'loss' type: 'Reduction' bottom: 'b", layers,
                    "' top: 'loss' loss_weight: 1 }");
}

TEST_F(BucketTest, BucketsShrinkTowardsTheFirstLayersAndGoOncePerIteration) {
  constexpr size_t kLayer = size_t{128} * 128;  // A sixteenth of a bucket.
  const auto solver = MakeSolver("reduce_bucket_mb: 1 iter_size: 3", ChainOfProducts(24, 128));
  TwinCallback<float> twin(*solver);
  solver->Step(1);
  EXPECT_THAT(twin.ranks().sums, ElementsAre(3 * kLayer, 16 * kLayer, 4 * kLayer, kLayer, 3));
}

TEST_F(BucketTest, ABucketIsSentBeforeEarlierLayersRunBackward) {
  for (const bool overlap : {true, false}) {
    const auto solver =
        MakeSolver(Text("reduce_bucket_mb: 0 layer_wise_reduce: ", std::boolalpha, overlap),
                   ChainOfProducts(3, 8));
    const TwinCallback<float> twin(*solver);
    const auto trace = std::make_shared<core::Trace>(core::Device::kCpu);
    solver->net()->executor().set_trace(trace);
    solver->Step(1);
    const string json = trace->ToJson();
    ASSERT_THAT(json, testing::HasSubstr("all-reduce bucket 2"));
    EXPECT_LT(json.rfind("\"p3: "), json.find("all-reduce bucket 0"));
    EXPECT_EQ(json.find("all-reduce bucket 0") < json.rfind("\"p2: "), overlap);
  }
}

TEST_F(BucketTest, GpuStepWithRanksIsOneGraphLaunch) {
  if (core::GpuCount() == 0) GTEST_SKIP();
  Caffe::set_mode(Caffe::GPU);
  const auto solver =
      MakeSolver("base_lr: 0.001 reduce_bucket_mb: 0 batch_norm_across_ranks: true");
  solver->net()->set_lean(true);
  const TwinCallback<float> twin(*solver);
  solver->Step(3);
  const int64_t before = solver->net()->executor().graph_launches();
  solver->Step(10);
  EXPECT_EQ(solver->net()->executor().graph_launches() - before, 10);
}

TEST_F(BucketTest, Fp16BucketsNeedALossScale) {
  const auto solver = MakeSolver("reduce_precision: 'fp16'");
  EXPECT_THAT(ErrorOf([&] { TwinCallback<float>{*solver}; }), testing::HasSubstr("use \"bf16\""));
}

}  // namespace
}  // namespace caffe

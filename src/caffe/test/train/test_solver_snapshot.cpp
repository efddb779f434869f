#include "caffe/test/support/solver_fixture.hpp"
#include "caffe/util/io.hpp"

namespace caffe {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

/// Its inputs and its dropout are random, so a resumed run needs the random state too.
const char* const kNoisyNet = R"(
  layer { name: "noise" type: "DummyData" top: "in" top: "goal" dummy_data_param {
            shape { dim: [4, 9] } shape { dim: [4, 3] } data_filler { type: "gaussian" } } }
  layer { name: "hidden" type: "InnerProduct" bottom: "in" top: "hidden"
          inner_product_param { num_output: 7 weight_filler { type: "xavier" } } }
  layer { name: "norm" type: "BatchNorm" bottom: "hidden" top: "hidden" }
  layer { name: "drop" type: "Dropout" bottom: "hidden" top: "hidden" }
  layer { name: "out" type: "InnerProduct" bottom: "hidden" top: "out"
          inner_product_param { num_output: 3 weight_filler { type: "xavier" } } }
  layer { name: "loss" type: "EuclideanLoss" bottom: "out" bottom: "goal" top: "loss" })";

class SolverResumeTest
    : public SolverFixture,
      public testing::WithParamInterface<std::tuple<const char*, const char*, Caffe::Brew>> {};

TEST_P(SolverResumeTest, EqualsAnUnbrokenRun) {
  const auto [type, format, mode] = GetParam();
  if (mode == Caffe::GPU && core::GpuCount() == 0) GTEST_SKIP();
  Caffe::set_mode(mode);
  const bool has_momentum = string(type) != "AdaGrad" && string(type) != "RMSProp";
  const string settings =
      Text("type: '", type, "' snapshot_format: ", format, " momentum: ", has_momentum ? 0.9 : 0,
           " base_lr: 0.02 weight_decay: 0.01 lr_policy: 'multistep' gamma: 0.5 ",
           "stepvalue: [1, 2, 6] iter_size: 2 max_iter: 8 snapshot: 4 snapshot_prefix: 'run' ");
  const auto unbroken = MakeSolver(settings, kNoisyNet);
  unbroken->Solve();

  const string ending = string(format) == "HDF5" ? ".h5" : "";
  EXPECT_THAT(FilesWith("run"),
              ElementsAre("run_iter_4.caffemodel" + ending, "run_iter_4.solverstate" + ending,
                          "run_iter_8.caffemodel" + ending, "run_iter_8.solverstate" + ending));
  const auto resumed = MakeSolver(settings + "random_seed: 99", kNoisyNet);
  resumed->Solve("run_iter_4.solverstate" + ending);
  EXPECT_EQ(resumed->iter(), 8);
  EXPECT_EQ(WeightsOf(*resumed), WeightsOf(*unbroken));
}

INSTANTIATE_TEST_SUITE_P(Solvers, SolverResumeTest,
                         testing::Combine(testing::Values("SGD", "Nesterov", "AdaGrad", "RMSProp",
                                                          "AdaDelta", "Adam"),
                                          testing::Values("BINARYPROTO", "HDF5"),
                                          testing::Values(Caffe::CPU, Caffe::GPU)),
                         [](const auto& info) {
                           return Text(std::get<0>(info.param), std::get<1>(info.param),
                                       std::get<2>(info.param) == Caffe::GPU ? "Gpu" : "Cpu");
                         });

using SolverSnapshotTest = SolverFixture;

TEST_F(SolverSnapshotTest, AMovedPairResumesFromItsOwnWeights) {
  std::filesystem::create_directory("out");
  MakeSolver("base_lr: 1 max_iter: 2 snapshot_prefix: 'out/run'", kOneWeightNet)->Solve();
  std::filesystem::rename("out", "backup");
  std::filesystem::create_directory("out");
  const auto later = MakeSolver("base_lr: 5 max_iter: 2 snapshot_prefix: 'out/run'", kOneWeightNet);
  later->Solve();
  later->Restore("backup/run_iter_2.solverstate");
  EXPECT_EQ(WeightsOf(*later), Values{-1});
}

TEST_F(SolverSnapshotTest, SnapshotDiffSavesTheUpdateOfALeanRun) {
  MakeSolver("base_lr: 0.25 max_iter: 2 snapshot_prefix: 'run' snapshot_diff: true", kOneWeightNet)
      ->Solve();
  NetParameter saved;
  ReadProtoFromBinaryFileOrDie("run_iter_2.caffemodel", &saved);
  EXPECT_THAT(saved.layer(1).blobs(0).diff(), ElementsAre(0.25));
}

TEST_F(SolverSnapshotTest, ASolverOfDoublesResumesWithAllItsDigits) {
  for (const char* format : {"BINARYPROTO", "HDF5"}) {
    const string settings =
        Text("base_lr: 0.02 momentum: 0.9 snapshot: 3 snapshot_format: ", format,
             " snapshot_prefix: '", format, "'");
    const auto unbroken = MakeSolver<double>(settings, kNoisyNet);
    unbroken->Step(5);
    const auto resumed = MakeSolver<double>(settings, kNoisyNet);
    ASSERT_TRUE(resumed->Resume());
    resumed->Step(2);
    EXPECT_EQ(WeightsOf(*resumed), WeightsOf(*unbroken));
  }
}

/// Notes, as each state has been written, how many files of snapshots there are.
class WatchfulSolver : public SGDSolver<float> {
 public:
  using SGDSolver::SGDSolver;
  vector<std::ptrdiff_t> files_seen;

 protected:
  void SnapshotSolverState(const string& weights) override {
    SGDSolver::SnapshotSolverState(weights);
    files_seen.push_back(
        std::ranges::count_if(std::filesystem::directory_iterator("."), [](const auto& entry) {
          return entry.path().filename().string().starts_with("run_iter");
        }));
  }
};

TEST_F(SolverSnapshotTest, ASubclassWritesItsOwnStatesAndResumesFromAWholeOne) {
  const SolverParameter settings = ParseSolver(
      "base_lr: 0.02 momentum: 0.9 snapshot: 2 snapshot_keep: 2 snapshot_prefix: 'run'", kNoisyNet);
  WatchfulSolver unbroken(settings);
  unbroken.Step(8);
  EXPECT_THAT(unbroken.files_seen, ElementsAre(2, 4, 6, 6));
  Write("run_iter_8.solverstate", "damaged");
  WatchfulSolver resumed(settings);
  EXPECT_EQ(resumed.Resume(), "run_iter_6.solverstate");
  resumed.Step(2);
  EXPECT_EQ(WeightsOf(resumed), WeightsOf(unbroken));
}

/// Writes states that only it can read.
class TextStateSolver : public SGDSolver<float> {
 public:
  using SGDSolver::SGDSolver;

 protected:
  void SnapshotSolverState(const string&) override {
    std::ofstream(SnapshotFilename(".solverstate")) << "at " << iter_;
  }
  void RestoreSolverStateFromBinaryProto(const string& file) override {
    string word;
    std::ifstream(file) >> word >> iter_;
  }
};

TEST_F(SolverSnapshotTest, ASubclassWithStatesOfItsOwnFormPrunesOnlyWhatItWrote) {
  const SolverParameter settings =
      ParseSolver("snapshot: 2 snapshot_keep: 1 snapshot_prefix: 'run'", kOneWeightNet);
  TextStateSolver(settings).Step(4);
  TextStateSolver resumed(settings);
  EXPECT_EQ(resumed.Resume(), "run_iter_4.solverstate");
  resumed.Step(4);
  EXPECT_THAT(FilesWith("state"), ElementsAre("run_iter_4.solverstate", "run_iter_8.solverstate"));
}

TEST_F(SolverSnapshotTest, WeightsAreLoadedInOrder) {
  MakeSolver("base_lr: 1 max_iter: 2 snapshot: 1 snapshot_prefix: 'run'", kOneWeightNet)->Solve();
  const auto tuned =
      MakeSolver("weights: 'run_iter_1.caffemodel, run_iter_2.caffemodel'", kOneWeightNet);
  EXPECT_EQ(WeightsOf(*tuned), Values{-1});
  EXPECT_EQ(tuned->iter(), 0);
}

TEST_F(SolverSnapshotTest, AWrongStateIsRefusedAndChangesNothing) {
  MakeSolver("base_lr: 1 max_iter: 2 snapshot_prefix: 'sgd'", kOneWeightNet)->Solve();
  MakeSolver("type: 'Adam' base_lr: 1 max_iter: 2 snapshot_prefix: 'adam'", kOneWeightNet)->Solve();
  string wider = kOneWeightNet;
  wider.replace(wider.find("num_output: 1"), 13, "num_output: 2");
  MakeSolver("max_iter: 2 snapshot_prefix: 'wide'", wider)->Solve();
  std::filesystem::rename("sgd_iter_2.caffemodel", "weights");

  const auto solver = MakeSolver("base_lr: 1", kOneWeightNet);
  const auto refusal = [&](const char* file) { return ErrorOf([&] { solver->Restore(file); }); };
  EXPECT_THAT(refusal("adam_iter_2.solverstate"), AllOf(HasSubstr("adam_"), HasSubstr("Adam")));
  EXPECT_THAT(refusal("wide_iter_2.solverstate"), AllOf(HasSubstr("wide_"), HasSubstr("2 1 (2)")));
  EXPECT_THAT(refusal("sgd_iter_2.solverstate"), HasSubstr("sgd_iter_2.caffemodel"));
  EXPECT_THAT(refusal("weights"), HasSubstr("weights is not a solver state"));
  EXPECT_THAT(refusal("absent"), HasSubstr("absent"));
  EXPECT_EQ(solver->iter(), 0);
  EXPECT_EQ(WeightsOf(*solver), Values{1});
}

}  // namespace
}  // namespace caffe

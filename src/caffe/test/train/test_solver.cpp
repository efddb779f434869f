// The training loop: schedules, the log, tests, requests, and what is refused.
#include <csignal>

#include "caffe/test/support/solver_fixture.hpp"
#include "caffe/util/signal_handler.h"

namespace caffe {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;
using testing::StartsWith;

class SolverLoopTest : public SolverFixture, public testing::WithParamInterface<Caffe::Brew> {
 protected:
  void SetUp() override {
    SolverFixture::SetUp();
    if (GetParam() == Caffe::GPU && core::GpuCount() == 0) GTEST_SKIP();
    Caffe::set_mode(GetParam());
  }
};

class CallbackPair : public Solver<float>::Callback {
 public:
  std::function<void()> start = [] {}, gradients_ready = [] {};

 private:
  void on_start() override { start(); }
  void on_gradients_ready() override { gradients_ready(); }
};

TEST_P(SolverLoopTest, PoliciesGiveTheirRates) {
  const pair<const char*, Values> policies[] = {
      {"'fixed'", {1, 1, 1, 1}},
      {"'step' gamma: 0.5 stepsize: 2", {1, 1, 0.5, 0.5, 0.25}},
      {"'exp' gamma: 0.5", {1, 0.5, 0.25, 0.125}},
      {"'inv' gamma: 3 power: 0.5", {1, 0.5, 0.377964, 0.316228}},
      {"'multistep' gamma: 0.5 stepvalue: [1, 1, 4]", {1, 0.5, 0.25, 0.25, 0.125, 0.125}},
      {"'poly' power: 2 max_iter: 4", {1, 0.5625, 0.25, 0.0625, 0, 0}},
      {"'cosine' max_iter: 4 min_lr: 0.2", {1, 0.882843, 0.6, 0.317157, 0.2, 0.2}},
      {"'cosine' max_iter: 4 warmup_iter: 2", {0, 0.5, 1, 0.5, 0}},
      {"'exp' gamma: 0.5 warmup_iter: 2 warmup_start_factor: 0.2", {0.2, 0.3, 0.25, 0.125}},
      {"'sigmoid' gamma: -1 stepsize: 1", {0.731059, 0.5, 0.268941}},
  };
  for (const auto& [policy, rates] : policies) {
    const auto solver = MakeSolver(Text("base_lr: 1 lr_policy: ", policy), kOneWeightNet);
    for (const double rate : rates) {
      const double before = WeightsOf(*solver)[0];
      EXPECT_NEAR(solver->learning_rate(), rate, 1e-6) << policy;
      solver->Step(1);
      EXPECT_NEAR(before - WeightsOf(*solver)[0], rate, 1e-6) << policy;
    }
  }
}

TEST_P(SolverLoopTest, TheRateCanBeSet) {
  const auto solver = MakeSolver("base_lr: 1 lr_policy: 'exp' gamma: 0.5", kOneWeightNet);
  solver->set_learning_rate(0.125F);
  solver->Step(2);
  solver->set_learning_rate(std::nullopt);
  solver->set_base_lr(2);
  solver->Step(1);
  EXPECT_EQ(WeightsOf(*solver), Values{1 - 0.125 - 0.125 - 0.5});
  EXPECT_THROW(solver->set_learning_rate(NAN), SolverError);
}

TEST_P(SolverLoopTest, DisplaysTheMeanOfTheLastLosses) {
  // The losses are 1, 0.75, 0.5 and so on.
  const auto solver =
      MakeSolver("base_lr: 0.25 display: 10 average_loss: 3 iter_size: 2", kOneWeightNet);
  solver->Step(21);
  EXPECT_THAT(Logged("iter/s"),
              ElementsAre(AllOf(StartsWith("Iteration 0 (0 iter/s, "), EndsWith("), loss = 1")),
                          EndsWith("s/10 iters), loss = -1.25"), EndsWith("loss = -3.75")));
  EXPECT_EQ(Logged("Train net output").back(), "    Train net output #0: w = -4 (* 1 = -4 loss)");
  EXPECT_EQ(Logged("lr = ").back(), "Iteration 20, lr = 0.25");
}

TEST_P(SolverLoopTest, LogsEachClipping) {
  MakeSolver("base_lr: 1 iter_size: 2 clip_gradients: 0.5", kOneWeightNet)->Step(20);
  EXPECT_EQ(Logged("Gradient clipping"),
            vector<string>(20,
                           "Gradient clipping: scaling down gradients (L2 norm 2 > 0.5) "
                           "by scale factor 0.25"));
}

TEST_P(SolverLoopTest, TestsWithTheTrainedWeights) {
  const auto solver = MakeSolver(
      "base_lr: 0.25 max_iter: 4 test_iter: 3 test_interval: 2 test_compute_loss: true "
      "snapshot_after_train: false",
      kOneWeightNet);
  solver->Solve();
  EXPECT_THAT(Logged("Testing net"),
              ElementsAre("Iteration 0, Testing net (#0)", "Iteration 2, Testing net (#0)",
                          "Iteration 4, Testing net (#0)"));
  EXPECT_THAT(Logged("Test loss"), ElementsAre("Test loss: 1", "Test loss: 0.5", "Test loss: 0"));
  EXPECT_EQ(Logged("Test net output")[1], "    Test net output #0: w = 0.5 (* 1 = 0.5 loss)");
}

TEST_P(SolverLoopTest, TestScoresAreMeansOverBatches) {
  const auto solver = MakeSolver(
      "test_iter: 3 test_interval: 9 test_net_param { layer { name: 'in' type: 'Input' top: 'v' "
      "input_param { shape { dim: 2 } } } }",
      kOneWeightNet);
  double batch = 0;
  solver->set_poll_hook([&] {
    ++batch;
    SetData(*solver->test_nets()[0]->blob_by_name("v"), {batch, batch * batch * 3});
  });
  solver->Step(1);
  EXPECT_THAT(Logged("Test net output"),
              ElementsAre(EndsWith("#0: v = 2"), EndsWith("#1: v = 14")));
}

TEST_P(SolverLoopTest, StepLeavesEveryBlobReadableUnlessTheNetIsLean) {
  const auto solver = MakeSolver("base_lr: 0.01 test_iter: 1 test_interval: 2");
  solver->Step(6);
  EXPECT_GT(solver->net()->blob_by_name("b")->asum_diff(), 0);
  EXPECT_GT(solver->test_nets()[0]->blob_by_name("b")->asum_data(), 0);
  solver->net()->set_lean(true);
  solver->Step(1);
  EXPECT_THAT(ErrorOf([&] { solver->net()->blob_by_name("b")->asum_data(); }), HasSubstr("lean"));
}

TEST_P(SolverLoopTest, SolveLeavesEveryBlobReadable) {
  const auto solver = MakeSolver(
      "base_lr: 0.01 max_iter: 6 display: 3 test_iter: 1 test_interval: 2 snapshot_after_train: "
      "false");
  solver->Solve();
  EXPECT_GT(solver->net()->blob_by_name("b")->asum_data(), 0);
  EXPECT_GT(solver->test_nets()[0]->blob_by_name("b")->asum_data(), 0);
}

TEST_P(SolverLoopTest, CallbacksSeeAndChangeGradientsAndCanStop) {
  const auto solver = MakeSolver("base_lr: 1 iter_size: 2", kOneWeightNet);
  BlobBase& weight = *solver->net()->learnable_params()[0];
  Values seen;
  CallbackPair callback;
  callback.start = [&] { seen.push_back(DiffOf(weight)[0]); };
  callback.gradients_ready = [&] {
    seen.push_back(DiffOf(weight)[0]);
    SetDiff(weight, {6});
    if (solver->iter() == 1) solver->RequestStop();
  };
  solver->add_callback(&callback);
  solver->Step(10);
  EXPECT_EQ(solver->iter(), 2);
  EXPECT_EQ(seen, (Values{0, 2, 0, 2}));
  EXPECT_EQ(WeightsOf(*solver), Values{1 - 3 - 3});
}

TEST_P(SolverLoopTest, ApplyUpdateUsesTheDiffs) {
  const auto solver = MakeSolver("base_lr: 0.5 clip_gradients: 2", kOneWeightNet);
  SetDiff(*solver->net()->learnable_params()[0], {8});
  solver->ApplyUpdate();
  EXPECT_EQ(WeightsOf(*solver), Values{0});
  EXPECT_EQ(solver->iter(), 0);
}

TEST_P(SolverLoopTest, GoesOnAfterItsHookHasThrown) {
  const auto solver = MakeSolver("base_lr: 1", kOneWeightNet);
  solver->set_poll_hook([&] {
    if (solver->iter() == 3) throw Error("interrupted");
  });
  EXPECT_EQ(ErrorOf([&] { solver->Step(10); }), "interrupted");
  solver->Step(2);
  EXPECT_EQ(WeightsOf(*solver), Values{1 - 5});
}

TEST_P(SolverLoopTest, StopsAtALossThatIsNotFinite) {
  // The loss is the square root of a weight that the third update takes below 0.
  string net = kOneWeightNet;
  net.erase(net.find("loss_weight: 1"), 14);
  net +=
      "layer { name: 'root' type: 'Power' bottom: 'w' top: 'root' loss_weight: 1 "
      "power_param { power: 0.5 } }";
  const auto solver =
      MakeSolver("base_lr: 0.6 max_iter: 50 snapshot: 4 snapshot_prefix: 'run'", net);
  EXPECT_THAT(ErrorOf([&] { solver->Solve(); }),
              HasSubstr("iteration 3 is NaN. The first layer at fault is \"root\""));
  EXPECT_LT(WeightsOf(*solver)[0], 0);
  EXPECT_THAT(FilesWith("run"), IsEmpty());
}

TEST_P(SolverLoopTest, StopsAtALabelOutOfRange) {
  const auto solver = MakeSolver("base_lr: 0.01");
  SetData(*solver->net()->blob_by_name("label"), {0, 1, 9, 1, 0, 1});
  EXPECT_THAT(ErrorOf([&] { solver->Step(3); }), HasSubstr("label 9"));
}

INSTANTIATE_TEST_SUITE_P(Devices, SolverLoopTest, testing::Values(Caffe::CPU, Caffe::GPU),
                         [](const auto& info) { return info.param == Caffe::GPU ? "Gpu" : "Cpu"; });

using SolverSettingsTest = SolverFixture;

TEST_F(SolverSettingsTest, RefusalsNameTheFileAndTheValue) {
  Write("net.prototxt", kOneWeightNet);
  const pair<const char*, const char*> cases[] = {
      {"lr_policy: 'setp' max_iter: 1", "did you mean \"step\"?"},
      {"max_iter: 1", "lr_policy is missing"},
      {"lr_policy: 'step' max_iter: 1", "stepsize is 0"},
      {"lr_policy: 'exp' gamma: -2 max_iter: 1", "gamma is -2"},
      {"base_lr: nan", "base_lr is nan"},
      {"iter_size: 0", "iter_size is 0"},
      {"average_loss: -1", "average_loss is -1"},
      {"regularization_type: 'L3'", "\"L3\""},
      {"precision: 'fp8'", "fp8"},
      {"lr_policy: 'cosine' max_iter: 5 warmup_iter: 5", "more than warmup_iter"},
      {"warmup_start_factor: 2", "warmup_start_factor is 2"},
      {"type: 'LARS' lars_eta: 0", "lars_eta is 0"},
      {"reduce_precision: 'half'", "reduce_precision is \"half\""},
      {"reduce_bucket_mb: -1", "reduce_bucket_mb is -1"},
      {"type: 'Adma'", "did you mean \"Adam\"?"},
      {"type: 'AdaGrad' momentum: 0.9", "momentum is 0.9"},
      {"type: 'RMSProp' rms_decay: 1", "rms_decay is 1"},
      {"type: 'Adam' momentum2: 1", "momentum2 is 1"},
      {"train_net: 'net.prototxt'", "several nets"},
      {"test_net: 'net.prototxt'", "test_iter is given 0 times"},
      {"test_iter: 1", "test_interval is 0"},
      {"test_iter: [1, 1] test_interval: 1 test_state {}", "test_state is given 1 times"},
      {"lr_policy: 'fixed' max_iter: 1 snapshot_prefix: 'nowhere/run'", "nowhere/run"},
  };
  for (const auto& [settings, message] : cases) {
    Write("solver.prototxt", Text("net: 'net.prototxt' display: 1 ", settings));
    const string error = ErrorOf([] {
      const std::unique_ptr<Solver<float>> solver(SolverRegistry<float>::CreateSolver(
          ReadSolverFile("solver.prototxt"), "solver.prototxt"));
      solver->Solve();
    });
    EXPECT_THAT(error, AllOf(StartsWith("solver.prototxt:"), HasSubstr(message)));
  }
  EXPECT_THAT(Logged("iter/s"), IsEmpty());

  Write("solver.prototxt", "net: 'net.prototxt' momentum: 0.5");
  EXPECT_THAT(ErrorOf([] { RMSPropSolver<float>("solver.prototxt"); }),
              StartsWith("solver.prototxt:1: momentum is 0.5"));
}

TEST_F(SolverSettingsTest, TestNetsComeInOrderWithTheirStates) {
  const auto named = [](const char* name) { return Text("name: '", name, "' ", kOneWeightNet); };
  Write("test.prototxt", named("file"));
  const auto solver = MakeSolver(
      Text("test_net: 'test.prototxt' test_net_param {", named("inline"), "} test_iter: [1, 1, 1] ",
           "test_interval: 1 test_state {} test_state {} test_state { stage: 'extra' }"),
      named("shared") +
          "layer { name: 'extra' type: 'ReLU' bottom: 'one' top: 'extra' "
          "include { stage: 'extra' } }");
  vector<string> names;
  for (const auto& net : solver->test_nets()) {
    names.push_back(net->name());
    EXPECT_EQ(net->phase(), TEST);
  }
  EXPECT_THAT(names, ElementsAre("inline", "file", "shared"));
  EXPECT_TRUE(solver->test_nets()[2]->has_layer("extra"));
  EXPECT_FALSE(solver->net()->has_layer("extra"));
}

TEST_F(SolverSettingsTest, FindsTheNetBesideTheSolverAndNamesSnapshotsAfterIt) {
  std::filesystem::create_directory("models");
  Write("models/net.prototxt", kOneWeightNet);
  Write("models/tiny.prototxt", "net: 'net.prototxt' lr_policy: 'fixed' max_iter: 1");
  SGDSolver<float>("models/tiny.prototxt").Solve();
  EXPECT_TRUE(std::filesystem::exists("models/tiny_iter_1.caffemodel"));
}

TEST_F(SolverSettingsTest, WarnsOnceIfTheClassOverridesTheType) {
  NesterovSolver<float>(ParseSolver("type: 'Adam'", kOneWeightNet)).Step(3);
  EXPECT_THAT(Logged("runs as one"), ElementsAre(AllOf(HasSubstr("Adam"), HasSubstr("Nesterov"))));
}

using SolverSignalTest = SolverFixture;

TEST_F(SolverSignalTest, SignalsSaveAndStop) {
  for (const int stop : {SIGINT, SIGTERM}) {
    const string prefix = Text("signal", stop);
    const auto solver =
        MakeSolver(Text("max_iter: 99 snapshot_prefix: '", prefix, "'"), kOneWeightNet);
    const SignalHandler handler(SolverAction::STOP, SolverAction::SNAPSHOT);
    solver->SetActionFunction(handler.GetActionFunction());
    solver->set_poll_hook([&] {
      if (solver->iter() == 2) std::raise(SIGHUP);
      if (solver->iter() == 5) std::raise(stop);
    });
    solver->Solve();
    EXPECT_THAT(FilesWith(prefix),
                ElementsAre(EndsWith("_2.caffemodel"), EndsWith("_2.solverstate"),
                            EndsWith("_5.caffemodel"), EndsWith("_5.solverstate")));
  }
  EXPECT_THAT(Logged("Optimization stopped early."), SizeIs(2));
}

TEST_F(SolverSignalTest, AStopInterruptsATest) {
  const auto solver = MakeSolver("test_iter: 5 test_interval: 1", kOneWeightNet);
  solver->SetActionFunction([] { return SolverAction::STOP; });
  solver->Step(3);
  EXPECT_EQ(solver->iter(), 0);
  EXPECT_THAT(Logged("Test interrupted."), SizeIs(1));
  EXPECT_THAT(Logged("Test net output"), IsEmpty());
}

}  // namespace
}  // namespace caffe

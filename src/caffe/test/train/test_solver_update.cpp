// Each solver's steps against its published formula, on every device and in every precision. The
// gradients come from a second net with the same weights.
#include "caffe/net/executor.hpp"
#include "caffe/test/support/solver_fixture.hpp"

namespace caffe {
namespace {

struct SolverCase {
  const char* name;
  const char* settings;
};

const SolverCase kSolverCases[] = {
    {"Sgd", "type: 'SGD' momentum: 0.9"},
    {"Nesterov", "type: 'Nesterov' momentum: 0.8"},
    {"AdaGrad", "type: 'AdaGrad' delta: 0.05"},
    {"RmsProp", "type: 'RMSProp' rms_decay: 0.7 delta: 0.05"},
    {"AdaDelta", "type: 'AdaDelta' momentum: 0.9 delta: 0.01"},
    {"Adam", "type: 'Adam' momentum: 0.8 momentum2: 0.95 delta: 0.05"},
    {"AdamW", "type: 'AdamW' momentum: 0.8 momentum2: 0.95 delta: 0.05"},
    {"Lars", "type: 'LARS' momentum: 0.9 lars_eta: 0.5 iter_size: 2 clip_gradients: 0.5"},
    {"L1", "momentum: 0.5 regularization_type: 'L1'"},
    {"IterSize", "momentum: 0.5 iter_size: 3"},
    {"Clipped", "momentum: 0.5 clip_gradients: 0.5"},
    {"ClippedBeforeIterSize", "type: 'Adam' delta: 0.05 iter_size: 2 clip_gradients: 0.5"},
    {"ClipNotReached", "momentum: 0.5 clip_gradients: 1000"},
};

std::ostream& operator<<(std::ostream& out, const SolverCase& row) { return out << row.name; }

/// One weight's history, in the words of the papers.
struct Moments {
  double velocity = 0, mean = 0, squares = 0, step_squares = 0;

  double Amount(const SolverParameter& p, double g, double rate, int t) {
    const double mu = p.momentum();
    const double eps = p.delta();
    if (p.type() == "SGD" || p.type() == "LARS") return velocity = mu * velocity + rate * g;
    if (p.type() == "Nesterov") {
      const double before = std::exchange(velocity, mu * velocity + rate * g);
      return (1 + mu) * velocity - mu * before;
    }
    if (p.type() == "AdaGrad") return rate * g / (std::sqrt(squares += g * g) + eps);
    if (p.type() == "RMSProp") {
      squares += (1 - p.rms_decay()) * (g * g - squares);
      return rate * g / (std::sqrt(squares) + eps);
    }
    if (p.type() == "AdaDelta") {
      squares += (1 - mu) * (g * g - squares);
      const double step = std::sqrt(step_squares + eps) / std::sqrt(squares + eps) * g;
      step_squares += (1 - mu) * (step * step - step_squares);
      return rate * step;
    }
    mean += (1 - mu) * (g - mean);
    squares += (1 - p.momentum2()) * (g * g - squares);
    const double unbiased_mean = mean / (1 - std::pow(mu, t));
    const double root_bias = std::sqrt(1 - std::pow(p.momentum2(), t));
    return rate * unbiased_mean / ((std::sqrt(squares) + eps) / root_bias);
  }
};

/// Predicts a solver's updates of the parameters that learn.
template <typename Dtype>
class UpdateOracle {
 public:
  explicit UpdateOracle(const Solver<Dtype>& solver)
      : solver_(solver), twin_(ParseNet(kSolverTestNet)) {
    twin_.set_precision(solver.net()->precision());
    FillInputs(twin_);
  }

  /// `read` of each parameter that learns, end to end.
  Values Gather(Values (*read)(const BlobBase&)) const {
    Values all;
    for (size_t id = 0; id < twin_.params_lr().size(); ++id) {
      if (twin_.params_lr()[id] == 0) continue;
      std::ranges::copy(read(*solver_.net()->learnable_params()[id]), std::back_inserter(all));
    }
    return all;
  }

  /// `steps` updates from the solver's present weights, and the amounts of each.
  vector<Values> Predict(int steps) {
    const Blobs<Dtype>& params = twin_.learnable_params();
    for (size_t id = 0; id < params.size(); ++id) {
      SetData(*params[id], DataOf(*solver_.net()->learnable_params()[id]));
    }
    vector<Values> amounts;
    for (int t = solver_.iter() + 1; t <= solver_.iter() + steps; ++t) amounts.push_back(Step(t));
    return amounts;
  }

 private:
  Values Step(int t) {
    const SolverParameter& p = solver_.param();
    const Blobs<Dtype>& params = twin_.learnable_params();
    twin_.ClearParamDiffs();
    for (int pass = 0; pass < p.iter_size(); ++pass) twin_.ForwardBackward();
    double norm = 0;
    for (const auto* param : params) norm = std::hypot(norm, std::sqrt(param->sumsq_diff()));
    const double clip = p.clip_gradients() < 0 ? 1 : std::min(1.0, p.clip_gradients() / norm);
    const double rate = p.base_lr() * std::pow(p.gamma(), t - 1);

    Values amounts;
    for (size_t id = 0; id < params.size(); ++id) {
      if (twin_.params_lr()[id] == 0) continue;
      Values weights = DataOf(*params[id]);
      const Values gradient = DiffOf(*params[id]);
      const double decay = p.weight_decay() * twin_.params_weight_decay()[id];
      double own_rate = rate * twin_.params_lr()[id];
      if (p.type() == "LARS" && params[id]->num_axes() > 1) {
        const double size = RootMeanSquare(weights);
        own_rate *=
            p.lars_eta() * size / (RootMeanSquare(gradient) * clip / p.iter_size() + decay * size);
      }
      for (size_t i = 0; i < weights.size(); ++i) {
        const double w = weights[i];
        const double pull = p.regularization_type() == "L2" || w == 0 ? w : std::copysign(1, w);
        const double apart = p.type() == "AdamW" ? decay * pull : 0;
        const double g = gradient[i] * clip / p.iter_size() + decay * pull - apart;
        amounts.push_back(moments_[amounts.size()].Amount(p, g, own_rate, t) + own_rate * apart);
        weights[i] -= amounts.back();
      }
      SetData(*params[id], weights);
    }
    return amounts;
  }

  const Solver<Dtype>& solver_;
  Net<Dtype> twin_;
  map<size_t, Moments> moments_;
};

/// Takes the route through the virtual functions, and counts its calls.
template <typename Base>
class CountingSolver : public Base {
 public:
  using Base::Base;
  int calls = 0;

 protected:
  void Regularize(int id) override {
    ++calls;
    Base::Regularize(id);
  }
};

template <typename Dtype>
class IdleCallback : public Solver<Dtype>::Callback {
  void on_start() override {}
  void on_gradients_ready() override {}
};

enum class Route { kFused, kCallback, kSubclass };

class SolverUpdateTest : public SolverFixture,
                         public testing::WithParamInterface<std::tuple<SolverCase, TestTarget>> {
 protected:
  static const TestTarget& target() { return std::get<1>(GetParam()); }

  void Check(Route route) {
    if (!target().available()) GTEST_SKIP();
    Caffe::set_mode(target().mode);
    if (target().fp64) return CheckIn<double>(route);
    CheckIn<float>(route);
  }

 private:
  template <typename Dtype>
  static std::unique_ptr<Solver<Dtype>> MakeSubclass(const SolverParameter& p) {
    const auto make = [&]<typename Base>(const Base*) {
      return std::make_unique<CountingSolver<Base>>(p);
    };
    if (p.type() == "Nesterov") return make(static_cast<NesterovSolver<Dtype>*>(nullptr));
    if (p.type() == "AdaGrad") return make(static_cast<AdaGradSolver<Dtype>*>(nullptr));
    if (p.type() == "RMSProp") return make(static_cast<RMSPropSolver<Dtype>*>(nullptr));
    if (p.type() == "AdaDelta") return make(static_cast<AdaDeltaSolver<Dtype>*>(nullptr));
    if (p.type() == "Adam") return make(static_cast<AdamSolver<Dtype>*>(nullptr));
    if (p.type() == "AdamW") return make(static_cast<AdamWSolver<Dtype>*>(nullptr));
    if (p.type() == "LARS") return make(static_cast<LARSSolver<Dtype>*>(nullptr));
    return make(static_cast<SGDSolver<Dtype>*>(nullptr));
  }

  template <typename Dtype>
  static void CheckIn(Route route) {
    const string settings =
        Text(std::get<0>(GetParam()).settings, " base_lr: 0.01 lr_policy: 'exp' gamma: 0.9 ",
             "weight_decay: 0.125 precision: '", PrecisionName(target().precision), "'");
    const auto solver = route == Route::kSubclass ? MakeSubclass<Dtype>(ParseSolver(settings))
                                                  : MakeSolver<Dtype>(settings);
    FillInputs(*solver->net());
    IdleCallback<Dtype> callback;
    if (route == Route::kCallback) solver->add_callback(&callback);
    if (target().precision == Precision::kFp16) UseModestLossScale(*solver);
    const BlobBase& frozen = *solver->net()->layer_by_name("frozen")->blobs()[0];
    const Values frozen_before = DataOf(frozen);

    UpdateOracle<Dtype> oracle(*solver);
    const double tolerance = target().fp64 ? 1e-6 : std::max(2 * target().tolerance, 2e-4);
    // Steps in a row are lean, and on a GPU use the packed weights that the update refreshed.
    for (const int steps : {1, 4}) {
      const vector<Values> amounts = oracle.Predict(steps);
      Values moved = oracle.Gather(DataOf);
      solver->Step(steps);
      const Values after = oracle.Gather(DataOf);
      Values expected(moved.size());
      for (size_t i = 0; i < moved.size(); ++i) {
        moved[i] -= after[i];
        for (const Values& step : amounts) expected[i] += step[i];
      }
      EXPECT_TRUE(AllClose(moved, expected, std::max(tolerance, target().fp64 ? 0 : 2e-3)));
      EXPECT_TRUE(AllClose(oracle.Gather(DiffOf), amounts.back(), tolerance));
    }
    EXPECT_EQ(DataOf(frozen), frozen_before);
    EXPECT_THAT(DiffOf(frozen), testing::Each(0));
  }

  /// So that no step overflows and is skipped.
  template <typename Dtype>
  static void UseModestLossScale(Solver<Dtype>& solver) {
    SolverState state;
    state.set_iter(0);
    state.set_loss_scale(64);
    for (const auto& blob : static_cast<SGDSolver<Dtype>&>(solver).history()) {
      blob->ToProto(state.add_history());
    }
    Write("state", state.SerializeAsString());
    solver.Restore("state");
  }
};

TEST_P(SolverUpdateTest, Fused) { Check(Route::kFused); }
TEST_P(SolverUpdateTest, AfterCallbacks) { Check(Route::kCallback); }
TEST_P(SolverUpdateTest, InASubclass) { Check(Route::kSubclass); }

vector<TestTarget> SolverTargets() {
  vector<TestTarget> targets;
  for (const char* name :
       {"CpuFp64", "CpuFp32", "GpuFp64", "GpuFp32", "GpuTf32", "GpuBf16", "GpuFp16"}) {
    targets.push_back(TargetNamed(name));
  }
  return targets;
}

INSTANTIATE_TEST_SUITE_P(Solvers, SolverUpdateTest,
                         testing::Combine(testing::ValuesIn(kSolverCases),
                                          testing::ValuesIn(SolverTargets())),
                         [](const auto& info) {
                           return std::get<0>(info.param).name + std::get<1>(info.param).name;
                         });

using SolverSubclassTest = SolverFixture;

TEST_F(SolverSubclassTest, OverridesAreCalledForEachParameter) {
  CountingSolver<SGDSolver<float>> solver(ParseSolver("base_lr: 0.01"));
  FillInputs(*solver.net());
  solver.Step(3);
  EXPECT_EQ(solver.calls, 3 * solver.net()->learnable_params().size());
}

class SolverGpuTest : public SolverFixture, public testing::WithParamInterface<const char*> {
 protected:
  void SetUp() override {
    SolverFixture::SetUp();
    if (core::GpuCount() == 0) GTEST_SKIP();
    Caffe::set_mode(Caffe::GPU);
  }
};

TEST_P(SolverGpuTest, AStepIsOneGraphLaunch) {
  const auto solver = MakeSolver(Text("type: 'Adam' base_lr: 0.001 lr_policy: 'exp' gamma: 0.99 ",
                                      "clip_gradients: 1 precision: '", GetParam(), "'"));
  solver->net()->set_lean(true);
  solver->Step(3);
  const int64_t before = solver->net()->executor().graph_launches();
  solver->Step(20);
  EXPECT_EQ(solver->net()->executor().graph_launches() - before, 20);
}

INSTANTIATE_TEST_SUITE_P(Precisions, SolverGpuTest,
                         testing::Values("fp32", "tf32", "bf16", "fp16"));

using LossScalingGpuTest = SolverGpuTest;

TEST_F(LossScalingGpuTest, SkipsStepsUntilTheGradientsFitAndIsSaved) {
  string net = kSolverTestNet;
  net.replace(net.find("loss_weight: 2"), 14, "loss_weight: 4096");
  const string settings = "base_lr: 1e-6 precision: 'fp16' snapshot_prefix: 'run'";
  const auto solver = MakeSolver(settings, net);
  const BlobBase& weights = *solver->net()->layer_by_name("a")->blobs()[0];
  const Values before = DataOf(weights);
  const float initial = solver->loss_scale();

  solver->Step(1);
  EXPECT_EQ(DataOf(weights), before);
  EXPECT_EQ(solver->loss_scale(), initial / 2);
  EXPECT_EQ(DiffOf(*solver->net()->blob_by_name("loss")), Values{4096});

  solver->Step(19);
  EXPECT_NE(DataOf(weights), before);
  solver->Snapshot();
  const auto resumed = MakeSolver(settings, net);
  resumed->Restore("run_iter_20.solverstate");
  EXPECT_LT(resumed->loss_scale(), initial / 2);
  EXPECT_EQ(resumed->loss_scale(), solver->loss_scale());
}

}  // namespace
}  // namespace caffe

// However a net is compiled and driven, it must leave what its layers leave when run one by one.
// --gtest_random_seed=N tries other nets.
#include <numeric>

#include "caffe/net/executor.hpp"
#include "caffe/test/support/random_net.hpp"

namespace caffe {
namespace {

enum class Drive { kWhole, kForwardOnly, kInPieces, kOneLaunch, kLean, kLeanInOneLaunch, kCount };

bool IsLean(Drive drive) { return drive == Drive::kLean || drive == Drive::kLeanInOneLaunch; }

/// One random net, on a target and as the yardstick, with the same values in both.
class Twins {
 public:
  Twins(unsigned seed, const TestTarget& target)
      : random_(seed),
        written_(seed, /*smooth=*/target.precision != Precision::kFp32),
        tested_(ParseNet(written_.prototxt, seed % 4 == 3 ? TEST : TRAIN), target),
        yardstick_(ParseNet(written_.prototxt, seed % 4 == 3 ? TEST : TRAIN), Yardstick()) {
    const vector<string> names = tested_.blob_names();
    pinned_ = names[random_() % names.size()];
    tested_.With([&](auto& net) { net.Pin(pinned_); });
    DrawParams();
  }

  const RandomNet& written() const { return written_; }

  void Reshape() {
    const auto between = [&](int low, int high) {
      return low + static_cast<int>(random_() % (high - low + 1));
    };
    const vector<int> shape = {between(3, 6), written_.channels, between(3, 9), between(3, 9)};
    for (TestNet* net : {&tested_, &yardstick_}) {
      net->blob("data").Reshape(shape);
      net->blob("label").Reshape(vector<int>{shape[0]});
      net->With([](auto& each) { each.Reshape(); });
    }
  }

  void DrawParams() {
    const vector<BlobBase*> ours = Params(tested_);
    const vector<BlobBase*> theirs = Params(yardstick_);
    for (size_t i = 0; i < ours.size(); ++i) {
      const double bound = ours[i]->num_axes() > 1 ? 2 / std::sqrt(ours[i]->count(1)) : 1;
      // Vectors are positive, since some are variances.
      const Values values =
          ExactValues(ours[i]->count(), ours[i]->num_axes() > 1 ? -bound : 0.5, bound, random_);
      SetData(*ours[i], values);
      SetData(*theirs[i], values);
    }
  }

  void RunAndCompare(Drive drive) {
    SCOPED_TRACE(Text("driven in way ", static_cast<int>(drive), ", with ", pinned_, " pinned"));
    if (random_() % 3 != 0) {
      for (TestNet* net : {&tested_, &yardstick_}) net->ClearParamDiffs();
    }
    if (random_() % 3 == 0) DrawParams();
    DrawInputs();
    const unsigned seed = random_();
    yardstick_.Forward(seed);
    if (drive != Drive::kForwardOnly) yardstick_.Backward();
    tested_.With([&](auto& net) { Run(net, drive, seed); });
    Compare(drive);
    if (random_() % 3 != 0) return;

    // A further backward pass, which may have to compute again what the forward one did not keep.
    const int last = static_cast<int>(
        random_() % yardstick_.With([](auto& net) { return net.layers().size(); }));
    const bool partial = drive != Drive::kForwardOnly && !IsLean(drive);
    SCOPED_TRACE(partial ? Text("then backward from layer ", last) : "then backward");
    for (TestNet* net : {&tested_, &yardstick_}) {
      net->With([&](auto& each) { partial ? each.BackwardFrom(last) : each.Backward(); });
    }
    Compare(IsLean(drive) ? drive : Drive::kWhole);
  }

  /// Holds the yardstick's own gradients against the slope of its loss in a random direction.
  void CheckSlope() {
    constexpr double kStep = 1e-7;
    auto& net = *yardstick_.With([]<typename T>(Net<T>& each) -> Net<double>* {
      if constexpr (std::is_same_v<T, double>) return &each;
      return nullptr;
    });
    const Values data = DrawInputs();
    net.ClearParamDiffs();
    yardstick_.Forward();
    yardstick_.Backward();

    vector<Values> start;
    vector<Values> direction;
    double slope = 0;
    for (size_t i = 0; i < net.learnable_params().size(); ++i) {
      const Blob<double>& param = *net.learnable_params()[i];
      start.push_back(DataOf(param));
      direction.push_back(net.params_lr()[i] == 0 ? Values(param.count())
                                                  : ExactValues(param.count(), -1, 1, random_));
      for (int k = 0; k < param.count(); ++k) slope += direction[i][k] * param.host_diff()[k];
    }
    const auto loss_at = [&](double step) {
      for (size_t i = 0; i < start.size(); ++i) {
        Values moved = start[i];
        for (size_t k = 0; k < moved.size(); ++k) moved[k] += step * direction[i][k];
        SetData(*net.learnable_params()[i], moved);
      }
      SetData(yardstick_.blob("data"), data);
      return yardstick_.Forward();
    };
    const double middle = loss_at(0);
    const double right = (loss_at(kStep) - middle) / kStep;
    const double left = (middle - loss_at(-kStep)) / kStep;
    // At a kink, which exact inputs can hit, the gradient may be anywhere near the two slopes.
    EXPECT_NEAR(slope, (left + right) / 2,
                1e-4 * (1 + std::abs(slope)) + 10 * std::abs(right - left));
  }

 private:
  static vector<BlobBase*> Params(const TestNet& net) {
    return net.With([](auto& each) {
      return vector<BlobBase*>(each.learnable_params().begin(), each.learnable_params().end());
    });
  }

  /// Also weights each element of a loss. Returns the data.
  Values DrawInputs() {
    // Off the grid of ExactValues, so that no sum of products is exactly 0.
    Values data = ExactValues(tested_.blob("data").count(), -2, 2, random_);
    for (double& value : data)
      value = static_cast<float>(value + 0x1p-39 * static_cast<double>(random_()));
    Values labels(tested_.blob("label").count());
    for (double& label : labels) label = static_cast<double>(random_() % RandomNet::kClasses);
    const vector<string> outputs = tested_.output_names();
    for (const string& name : outputs) {
      const bool is_loss = tested_.With([&](auto& net) {
        const auto index = std::ranges::find(net.blob_names(), name) - net.blob_names().begin();
        return net.blob_loss_weights()[index] != 0;
      });
      const size_t count = tested_.blob(name).count();
      const Values diff = is_loss ? ExactValues(count, -1, 1, random_) : Values(count);
      for (TestNet* net : {&tested_, &yardstick_}) SetDiff(net->blob(name), diff);
    }
    for (TestNet* net : {&tested_, &yardstick_}) {
      SetData(net->blob("data"), data);
      SetData(net->blob("label"), labels);
    }
    return data;
  }

  template <typename T>
  void Run(Net<T>& net, Drive drive, unsigned seed) {
    const bool lean = IsLean(drive);
    net.set_lean(lean);
    Caffe::set_random_seed(seed);
    if (drive == Drive::kOneLaunch || drive == Drive::kLeanInOneLaunch) {
      return net.Run({.lean = lean, .backward = true, .key = Caffe::random_key()});
    }
    if (drive != Drive::kInPieces) {
      net.Forward();
      if (drive != Drive::kForwardOnly) net.Backward();
      return;
    }
    const int forward_cut = static_cast<int>(random_() % net.layers().size());
    const int backward_cut = static_cast<int>(random_() % net.layers().size());
    net.ForwardTo(forward_cut);
    Caffe::set_random_seed(seed);
    net.ForwardFrom(forward_cut + 1);
    net.BackwardTo(backward_cut);
    net.BackwardFrom(backward_cut - 1);
  }

  struct Pair {
    string name;
    Values actual, expected;
  };

  /// A sum that cancels, such as the gradient of a bias below a BatchNorm, is all rounding error.
  /// It is allowed one tolerance of the largest tensor of its kind.
  void ExpectClose(const vector<Pair>& pairs, const char* kind) const {
    const TestTarget& target = tested_.target();
    double largest = 0;
    for (const Pair& pair : pairs) largest = std::max(largest, RootMeanSquare(pair.expected));
    for (const Pair& pair : pairs) {
      if (testing::Test::HasFailure()) return;  // What follows from the first one says nothing new.
      EXPECT_TRUE(AllClose(pair.actual, pair.expected, 8 * target.tolerance, largest / 8 + 1e-2))
          << kind << " of " << pair.name;
    }
  }

  void Compare(Drive drive) const {
    vector<string> names = tested_.blob_names();
    if (IsLean(drive)) {
      names = tested_.output_names();
      names.insert(names.end(), {"data", pinned_});
    }
    vector<Pair> data, diffs, params, param_diffs;
    for (const string& name : names) {
      // A lean pass need not write what a layer computes in place on the input.
      if (!IsLean(drive) || name != "data") {
        data.push_back({name, DataOf(tested_.blob(name)), DataOf(yardstick_.blob(name))});
      }
      if (drive == Drive::kForwardOnly) continue;
      diffs.push_back({name, DiffOf(tested_.blob(name)), DiffOf(yardstick_.blob(name))});
    }
    const vector<BlobBase*> ours = Params(tested_);
    const vector<BlobBase*> theirs = Params(yardstick_);
    for (size_t i = 0; i < ours.size(); ++i) {
      params.push_back({Text("parameter ", i), DataOf(*ours[i]), DataOf(*theirs[i])});
      param_diffs.push_back({Text("parameter ", i), DiffOf(*ours[i]), DiffOf(*theirs[i])});
    }
    for (const auto* pairs : {&data, &params}) ExpectClose(*pairs, "data");
    for (const auto* pairs : {&diffs, &param_diffs}) ExpectClose(*pairs, "diff");
  }

  std::mt19937 random_;
  RandomNet written_;
  TestNet tested_, yardstick_;
  string pinned_;
};

vector<unsigned> NetSeeds(unsigned count) {
  vector<unsigned> seeds(count);
  std::iota(seeds.begin(), seeds.end(), GTEST_FLAG_GET(random_seed) * count);
  return seeds;
}

}  // namespace

class RandomNetTest : public TargetTest {};

TEST_P(RandomNetTest, LeavesWhatItsLayersLeaveOneByOne) {
  const TestTarget& target = GetParam();
  // Each new shape makes the GPU's libraries choose and load kernels.
  const unsigned nets = target.reference            ? 4
                        : target.mode == Caffe::CPU ? 60
                        : target.fp64               ? 20
                                                    : 8;
  for (const unsigned seed : NetSeeds(nets)) {
    SCOPED_TRACE(
        Text("net ", seed, ":\n", RandomNet(seed, target.precision != Precision::kFp32).prototxt));
    Twins twins(seed, target);
    std::mt19937 random(~seed);
    for (int round = 0; round < 4 && !HasFailure(); ++round) {
      if (round == 2) twins.Reshape();
      const auto drive = static_cast<Drive>(random() % static_cast<int>(Drive::kCount));
      // On a GPU, the second pass is captured and the third replays it.
      for (int pass = round % 2 == 0 ? 1 : 3; pass > 0 && !HasFailure(); --pass)
        twins.RunAndCompare(drive);
    }
    if (HasFailure()) return;
  }
}

INSTANTIATE_TARGET_TESTS(RandomNetTest);

TEST(RandomNets, HaveTheGradientsOfTheirLosses) {
  for (const unsigned seed : NetSeeds(100)) {
    Twins twins(seed, Yardstick());
    SCOPED_TRACE(Text("net ", seed, ":\n", twins.written().prototxt));
    if (twins.written().exact_gradients) twins.CheckSlope();
  }
}

}  // namespace caffe

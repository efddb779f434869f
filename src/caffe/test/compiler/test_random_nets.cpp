// However a net is compiled and driven, it must leave what its layers leave when run one by one.
// --gtest_random_seed=N tries other nets.
#include <omp.h>

#include <numeric>
#include <ranges>

#include "caffe/net/executor.hpp"
#include "caffe/test/support/random_net.hpp"

namespace caffe {
namespace {

enum class Drive { kWhole, kForwardOnly, kInPieces, kOneLaunch, kLean, kLeanInOneLaunch, kCount };

bool IsLean(Drive drive) { return drive == Drive::kLean || drive == Drive::kLeanInOneLaunch; }

/// While it lives, kernels ask for a random number of threads, and OpenMP may grant fewer.
class RandomThreads {
 public:
  explicit RandomThreads(std::mt19937& random) {
    omp_set_num_threads(1 + static_cast<int>(random() % 4));
    const unsigned grant = random() % 3;
    omp_set_dynamic(static_cast<int>(grant == 0));
    omp_set_max_active_levels(grant == 1 ? 0 : 1);  // With no active level, each team is of one.
  }
  RandomThreads(const RandomThreads&) = delete;
  RandomThreads& operator=(const RandomThreads&) = delete;
  ~RandomThreads() {
    omp_set_num_threads(threads_);
    omp_set_dynamic(dynamic_);
    omp_set_max_active_levels(levels_);
  }

 private:
  int threads_ = omp_get_max_threads();
  int dynamic_ = omp_get_dynamic();
  int levels_ = omp_get_max_active_levels();
};

/// One random net, on a target and as the yardstick, with the same values in both.
class Twins {
 public:
  /// `mean` is that of the inputs. A large one makes some results ill-conditioned, so a third net
  /// then shows how much the plain fp32 formulas lose, and the tested one may lose about as much.
  Twins(unsigned seed, const TestTarget& target, double mean = 0, bool smooth = false,
        std::span<const LayerRecipe> recipes = {})
      : random_(seed),
        mean_(mean),
        written_(seed, smooth || target.precision != Precision::kFp32, recipes),
        param_(ParseNet(written_.prototxt, seed % 4 == 3 ? TEST : TRAIN)),
        tested_(param_, target),
        yardstick_(param_, Yardstick()) {
    if (mean != 0) nets_.push_back(&plain_.emplace(param_, TargetNamed("CpuReference")));
    const vector<string> names = tested_.blob_names();
    pinned_ = names[random_() % names.size()];
    tested_.With([&](auto& net) { net.Pin(pinned_); });
    DrawParams();
  }

  const RandomNet& written() const { return written_; }

  /// The sides of the images become between `least` and `most`.
  void Reshape(int least, int most, int batch = 0) {
    const vector<int> shape = {batch > 0 ? batch : Between(3, 6), written_.channels,
                               Between(least, most), Between(least, most)};
    for (TestNet* net : nets_) {
      net->blob("data").Reshape(shape);
      net->blob("label").Reshape(vector<int>{shape[0]});
      net->With([](auto& each) { each.Reshape(); });
    }
  }

  /// Undoes the cuts that partial passes and edits have made.
  void FuseAgain() {
    tested_.With([](auto& net) { net.executor().ForgetPrograms(); });
  }

  void CheckpointActivations() {
    tested_.With([](auto& net) { net.executor().CheckpointActivations(); });
  }

  void DrawParams() {
    const vector<BlobBase*> ours = Params(tested_);
    for (size_t i = 0; i < ours.size(); ++i) {
      const bool matrix = ours[i]->num_axes() > 1 && ours[i]->count() != ours[i]->shape(1);
      const double bound = matrix ? 2 / std::sqrt(ours[i]->count(1)) : 1;
      // Vectors are positive, since some are variances.
      const Values values = ExactValues(ours[i]->count(), matrix ? -bound : 0.5, bound, random_);
      for (TestNet* net : nets_) SetData(*Params(*net)[i], values);
    }
  }

  void RunAndCompare(Drive drive) {
    SCOPED_TRACE(Text("driven in way ", static_cast<int>(drive), ", with ", pinned_, " pinned"));
    if (random_() % 3 != 0) {
      for (TestNet* net : nets_) net->ClearParamDiffs();
    }
    if (random_() % 3 == 0) DrawParams();
    if (drive == Drive::kForwardOnly) ClearBlobDiffs();  // A lean pass may have dropped some.
    DrawInputs();
    const unsigned seed = random_();
    for (TestNet* net : std::span(nets_).subspan(1)) {
      net->Forward(seed);
      if (drive != Drive::kForwardOnly) net->Backward();
    }
    tested_.With([&](auto& net) { Run(net, drive, seed); });
    Compare(drive);
  }

  /// After RunAndCompare: edits and passes at random, and at last a backward pass. That may have to
  /// replay what the forward passes have not kept.
  void GoOnAndCompare(Drive drive) {
    if (drive == Drive::kLeanInOneLaunch) return;
    const bool lean = IsLean(drive);
    const int end =
        tested_.With([](auto& net) { return static_cast<int>(net.layers().size()); }) - 1;
    string story = Text("driven in way ", static_cast<int>(drive), ", with ", pinned_, " pinned");
    for (int steps = Between(1, 4); steps > 0 && !testing::Test::HasFailure(); --steps) {
      // The blobs that a range starts from may be gone after a lean pass.
      const int last = lean || random_() % 3 == 0 ? end : Between(0, end);
      const int first = random_() % 3 == 0 ? 0 : Between(0, last);
      const unsigned action = steps == 1 ? 0 : random_() % (lean ? 3 : 5);
      if (action == 0) {
        story += Text(", backward from ", last, " to ", first);
        for (TestNet* net : nets_) net->With([&](auto& each) { each.BackwardFromTo(last, first); });
      } else if (action == 1) {
        story += ", new parameters";
        DrawParams();
      } else if (action == 2) {
        const vector<string> names = lean ? vector<string>{"data"} : tested_.blob_names();
        const string& name = names[random_() % names.size()];
        if (name.starts_with("label")) continue;
        story += ", an edit of " + name;
        Edit(name);
      } else {
        story += Text(", forward from ", first, " to ", last);
        const unsigned seed = random_();
        for (TestNet* net : nets_) {
          Caffe::set_random_seed(seed);
          net->With([&](auto& each) { each.ForwardFromTo(first, last); });
        }
      }
      SCOPED_TRACE(story);
      Compare(drive);
    }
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
  int Between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }

  void Edit(const string& name) {
    for (TestNet* net : nets_) {
      Values values = DataOf(net->blob(name));
      for (size_t i = 0; i < values.size(); i += 2) values[i] *= -0.5;
      SetData(net->blob(name), values);
    }
  }

  void ClearBlobDiffs() {
    for (TestNet* net : nets_) {
      for (const string& name : net->blob_names()) net->blob(name).diff_storage().Zero();
    }
  }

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
      value = static_cast<float>(mean_ + value + 0x1p-39 * static_cast<double>(random_()));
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
      for (TestNet* net : nets_) SetDiff(net->blob(name), diff);
    }
    for (TestNet* net : nets_) {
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

  /// In fp32, it allows 64 times the error of the plain formulas, which add in double.
  static constexpr double kPlainErrorWeight = 64 / 2e-5;

  struct Pair {
    string name;
    Values actual, expected;
    /// The error of the plain fp32 formulas, if they are run.
    double plain_error = 0;
  };

  /// A sum that cancels, such as the gradient of a bias below a BatchNorm, is all rounding error.
  /// It is allowed one tolerance of the largest tensor of its kind.
  void ExpectClose(const vector<Pair>& pairs, const char* kind) const {
    const TestTarget& target = tested_.target();
    double largest = 0;
    for (const Pair& pair : pairs) largest = std::max(largest, RootMeanSquare(pair.expected));
    for (const Pair& pair : pairs) {
      if (testing::Test::HasFailure()) return;  // What follows from the first one says nothing new.
      const double scale = std::max(RootMeanSquare(pair.expected), largest / 8 + 1e-2);
      const double tolerance =
          target.tolerance * (8 + kPlainErrorWeight * pair.plain_error / scale);
      EXPECT_TRUE(AllClose(pair.actual, pair.expected, tolerance, scale))
          << kind << " of " << pair.name;
    }
  }

  void Compare(Drive drive) const {
    vector<string> names = tested_.blob_names();
    if (IsLean(drive)) {
      names = tested_.output_names();
      names.insert(names.end(), {"data", pinned_});
    }
    const auto pair = [&](const string& name, const auto& values_of) {
      Pair made{name, values_of(tested_), values_of(yardstick_)};
      if (!plain_) return made;
      Values errors = values_of(*plain_);
      std::ranges::transform(errors, made.expected, errors.begin(), std::minus());
      made.plain_error = RootMeanSquare(errors);
      return made;
    };
    vector<Pair> data, diffs, params, param_diffs;
    for (const string& name : names) {
      data.push_back(pair(name, [&](const TestNet& net) { return DataOf(net.blob(name)); }));
      diffs.push_back(pair(name, [&](const TestNet& net) { return DiffOf(net.blob(name)); }));
    }
    for (size_t i = 0; i < Params(tested_).size(); ++i) {
      const string name = Text("parameter ", i);
      params.push_back(pair(name, [&](const TestNet& net) { return DataOf(*Params(net)[i]); }));
      param_diffs.push_back(
          pair(name, [&](const TestNet& net) { return DiffOf(*Params(net)[i]); }));
    }
    for (const auto* pairs : {&data, &params}) ExpectClose(*pairs, "data");
    for (const auto* pairs : {&diffs, &param_diffs}) ExpectClose(*pairs, "diff");
  }

  std::mt19937 random_;
  double mean_;
  RandomNet written_;
  NetParameter param_;
  TestNet tested_, yardstick_;
  std::optional<TestNet> plain_;
  vector<TestNet*> nets_ = {&tested_, &yardstick_};
  string pinned_;
};

Drive AnyDrive(std::mt19937& random) {
  return static_cast<Drive>(random() % static_cast<int>(Drive::kCount));
}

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
    Twins twins(seed, target);
    SCOPED_TRACE(Text("net ", seed, ":\n", twins.written().prototxt));
    std::mt19937 random(~seed);
    for (int round = 0; round < 4 && !HasFailure(); ++round) {
      if (round == 2) twins.Reshape(3, 9);
      twins.FuseAgain();
      const Drive drive = AnyDrive(random);
      // On a GPU, the second pass is captured and the third replays it.
      for (int pass = round % 2 == 0 ? 1 : 3; pass > 0 && !HasFailure(); --pass)
        twins.RunAndCompare(drive);
      twins.GoOnAndCompare(drive);
    }
    if (HasFailure()) return;
  }
}

TEST_P(RandomNetTest, LosesAboutAsMuchToALargeMeanAsThePlainFormulas) {
  const TestTarget& target = GetParam();
  if (!target.tuned()) GTEST_SKIP() << "it runs the plain formulas";
  // The square of the mean leaves a variance of 1 hardly a digit.
  const double mean = target.precision == Precision::kFp32 ? 1000 : 16;
  for (const unsigned seed : NetSeeds(target.mode == Caffe::CPU ? 60 : 8)) {
    Twins twins(seed, target, mean, /*smooth=*/true);
    SCOPED_TRACE(Text("net ", seed, ":\n", twins.written().prototxt));
    for (const Drive drive : {Drive::kWhole, Drive::kLeanInOneLaunch}) twins.RunAndCompare(drive);
    if (HasFailure()) return;
  }
}

TEST_P(RandomNetTest, AgreesWithEveryTypeOfLayerInIt) {
  constexpr size_t kInEachNet = 3;
  const TestTarget& target = GetParam();
  vector<LayerRecipe> recipes(LayerRecipes().begin(), LayerRecipes().end());
  for (const unsigned round : NetSeeds(target.mode == Caffe::CPU && target.tuned() ? 4 : 1)) {
    std::mt19937 random(round);
    std::ranges::shuffle(recipes, random);
    for (size_t first = 0; first < recipes.size() && !HasFailure(); first += kInEachNet) {
      Twins twins(random(), target, /*mean=*/0, /*smooth=*/false,
                  std::span(recipes).subspan(first, std::min(kInEachNet, recipes.size() - first)));
      SCOPED_TRACE(twins.written().prototxt);
      for (const Drive drive : {Drive::kWhole, Drive::kLeanInOneLaunch}) twins.RunAndCompare(drive);
    }
  }
}

TEST_P(RandomNetTest, GivesTheSameWhenActivationsAreComputedAgain) {
  const std::span<const LayerRecipe> recipes = LayerRecipes();
  for (const unsigned seed : NetSeeds(GetParam().tuned() ? 40 : 4)) {
    const size_t first = size_t{3} * seed % (recipes.size() - 2);
    Twins twins(seed, GetParam(), /*mean=*/0, /*smooth=*/false,
                recipes.subspan(first, seed % 2 * 3));
    SCOPED_TRACE(Text("net ", seed, ":\n", twins.written().prototxt));
    twins.CheckpointActivations();
    for (int pass = 0; pass < 2; ++pass) twins.RunAndCompare(Drive::kLeanInOneLaunch);
    if (HasFailure()) return;
  }
}

INSTANTIATE_TARGET_TESTS(RandomNetTest);

TEST(RandomNets, GiveTheSameOnAnyThreadsAndTeams) {
  for (const unsigned seed : NetSeeds(16)) {
    // With so many values, rounding would move one across a kink.
    Twins twins(seed, TargetNamed("CpuFp32"), /*mean=*/0, /*smooth=*/true);
    SCOPED_TRACE(Text("net ", seed, ":\n", twins.written().prototxt));
    twins.Reshape(24, 32);  // Smaller tensors get one thread.
    std::mt19937 random(~seed);
    const Drive drive = AnyDrive(random);
    // The first pass compiles, so the second runs kernels that were planned for other threads.
    for (int pass = 0; pass < 2; ++pass) {
      const RandomThreads threads(random);
      SCOPED_TRACE(Text(omp_get_max_threads(), " threads, dynamic ", omp_get_dynamic(),
                        ", active levels ", omp_get_max_active_levels()));
      twins.RunAndCompare(drive);
    }
    if (HasFailure()) return;
  }
}

// The parts of a single image's Concats and Slices are views.
TEST(RandomNets, GiveTheSameForOneImage) {
  for (const unsigned seed : NetSeeds(60)) {
    Twins twins(seed, TargetNamed("CpuFp32"));
    SCOPED_TRACE(Text("net ", seed, ":\n", twins.written().prototxt));
    twins.Reshape(3, 9, /*batch=*/1);
    for (const Drive drive : {Drive::kLean, Drive::kLeanInOneLaunch}) twins.RunAndCompare(drive);
    if (HasFailure()) return;
  }
}

TEST(RandomNets, HaveTheGradientsOfTheirLosses) {
  for (const unsigned seed : NetSeeds(100)) {
    Twins twins(seed, Yardstick());
    SCOPED_TRACE(Text("net ", seed, ":\n", twins.written().prototxt));
    if (twins.written().exact_gradients) twins.CheckSlope();
  }
}

}  // namespace caffe

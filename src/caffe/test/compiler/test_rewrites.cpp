// The passes that a GPU takes only for large nets, forced on small ones. In fp64 they must change
// nothing. In a narrow type, rounding moves values across ReLUs' kinks, so there they must be about
// as close to fp64 as the plan without them is.
#include <gmock/gmock.h>

#include <cstdlib>

#include "caffe/backend/cpu/features.hpp"
#include "caffe/backend/cpu/loops/parallel.hpp"
#include "caffe/compiler/passes/rewrites.hpp"
#include "caffe/net/executor.hpp"
#include "caffe/test/support/layer_test.hpp"
#include "caffe/user_config.hpp"

namespace caffe {
namespace {

/// Writes layers. Each call returns the name of the blob that it leaves.
class Blocks {
 public:
  explicit Blocks(int channels) {
    text_ = Text("layer { type: 'Input' top: 'x' input_param { shape { dim: [6, ", channels,
                 ", 14, 11] } } }\n");
  }

  string Conv(const string& x, int outputs, int kernel, const string& more = "bias_term: false") {
    return Add({x}, Text("type: 'Convolution' convolution_param { num_output: ", outputs,
                         " kernel_size: ", kernel, " pad: ", kernel / 2, ' ', more, " }"));
  }
  string Norm(const string& x, const string& scale = "scale_param { bias_term: true }") {
    const string normalized = Add({x}, "type: 'BatchNorm'");
    return scale.empty() ? normalized : Add({normalized}, "type: 'Scale' " + scale);
  }
  string Relu(const string& x) { return Add({x}, "type: 'ReLU'"); }
  string Swish(const string& x) { return Add({x}, "type: 'Swish'"); }
  string Dense(const string& x, int outputs) {
    return Add({x}, Text("type: 'InnerProduct' inner_product_param { num_output: ", outputs, " }"));
  }
  string Excited(const string& x, int channels) {
    const string squeezed = Swish(Dense(Pool(x, "pool: AVE global_pooling: true"), 4));
    return Add({x, Add({Dense(squeezed, channels)}, "type: 'Sigmoid'")},
               "type: 'Scale' scale_param { axis: 0 }");
  }
  string Sum(const string& a, const string& b) { return Add({a, b}, "type: 'Eltwise'"); }
  string Pool(const string& x, const string& window) {
    return Add({x}, "type: 'Pooling' pooling_param { " + window + " }");
  }
  string Unit(const string& x, int outputs, int kernel, const string& more = "bias_term: false") {
    return Relu(Norm(Conv(x, outputs, kernel, more)));
  }
  string Bottleneck(const string& x, int narrow, int stride, bool projects) {
    const string strided = Text("bias_term: false stride: ", stride);
    const string shortcut = projects ? Norm(Conv(x, 4 * narrow, 1, strided)) : x;
    return Relu(
        Sum(shortcut, Norm(Conv(Unit(Unit(x, narrow, 1), narrow, 3, strided), 4 * narrow, 1))));
  }
  string DenseBlock(string x) {
    for (int i = 0; i < 3; ++i)
      x = Add({x, Conv(Unit(Relu(Norm(x)), 16, 1), 8, 3)}, "type: 'Concat'");
    return Conv(Relu(Norm(x)), 16, 1);
  }
  string Add(const vector<string>& bottoms, const string& layer) {
    string top = Text("b", ++count_);
    text_ += Text("layer { name: '", top, "' top: '", top, "' ", layer);
    for (const string& bottom : bottoms) text_ += " bottom: '" + bottom + "'";
    text_ += " }\n";
    return top;
  }

  const string& text() const { return text_; }

 private:
  string text_;
  int count_ = 0;
};

struct RewriteCase {
  string name;
  int channels;
  std::function<void(Blocks&)> write;
  StepCounts steps;
  Phase phase = TRAIN;
  /// Of the ops that only the CUDA back end has.
  StepCounts cuda_steps;
};

const vector<RewriteCase> kRewriteCases = {
    {"Bottlenecks",
     16,
     [](Blocks& b) {
       const string first = b.Bottleneck(b.Bottleneck(b.Unit("x", 16, 3), 8, 1, true), 8, 1, false);
       b.Bottleneck(first, 24, 2, true);
     },
     {{"FoldBatch", 5},
      {"FoldBatchGrad", 5},
      {"Normalize", 4},
      {"NormalizeAndGram", 3},
      {"StridedAddend", 1},
      {"Sum", 0},
      {"BiasGrad", 1},
      {"JoinedProducts", 5}}},
    {"StridedShortcut",
     24,
     [](Blocks& b) {
       const string x = b.Unit("x", 24, 3);
       const string main = b.Conv(b.Unit(x, 16, 3, "stride: 2"), 16, 3);
       b.Sum(main, b.Conv(x, 16, 1, "stride: 2"));
     },
     {{"StridedAddend", 1}}},
    {"FoldedWithOddParts",
     8,
     [](Blocks& b) {
       const string bare = b.Relu(b.Norm(b.Conv("x", 72, 1, ""), ""));
       b.Norm(b.Conv(bare, 136, 1, "stride: 3"), "param { lr_mult: 0 }");
     },
     {{"FoldBatch", 2}, {"Normalize", 0}}},
    {"Transformer",
     24,
     [](Blocks& b) {
       const auto linear = [&](const string& x, int outputs) {
         return b.Add({x}, Text("type: 'InnerProduct' inner_product_param { axis: -1 num_output: ",
                                outputs, " }"));
       };
       const auto norm = [&](const string& x) { return b.Add({x}, "type: 'LayerNorm'"); };
       string x = b.Add({b.Conv("x", 64, 1)}, "type: 'Flatten' flatten_param { axis: 2 }");
       x = b.Add({x}, "type: 'Permute' permute_param { order: [0, 2, 1] }");
       x = b.Sum(x, linear(b.Add({linear(norm(x), 192)}, "type: 'Attention'"), 64));
       norm(b.Sum(x, linear(b.Add({linear(norm(x), 72)}, "type: 'GELU'"), 64)));
     },
     {{"Sum", 2}, {"LayerNormGrad", 3}}},
    {"BasicBlocks",
     16,
     [](Blocks& b) {
       string x = b.Unit("x", 24, 3);
       for (int i = 0; i < 2; ++i) x = b.Relu(b.Sum(x, b.Norm(b.Conv(b.Unit(x, 24, 3), 24, 3))));
     },
     {{"Normalize", 5}, {"Sum", 0}}},
    {"Separable",
     8,
     [](Blocks& b) {
       const string first = b.Unit(b.Unit(b.Unit("x", 16, 3), 16, 3, "group: 16"), 32, 1);
       b.Unit(b.Unit(b.Unit(first, 32, 3, "group: 32 stride: 2"), 32, 1), 32, 3, "group: 32");
     },
     {{"FoldBatch", 1}, {"Normalize", 4}, {"NormalizeAndGram", 1}}},
    {"Branches",
     8,
     [](Blocks& b) {
       const string x = b.Relu(b.Conv(b.Relu(b.Conv("x", 16, 3, "")), 24, 3, ""));
       b.Add({b.Conv(x, 8, 1), b.Conv(b.Relu(b.Conv(x, 16, 1)), 8, 3), b.Conv(x, 8, 3),
              b.Pool(x, "pool: AVE kernel_size: 3 pad: 1")},
             "type: 'Concat'");
     },
     {{"SumOf", 0}, {"Sum", 1}, {"BiasGrad", 0}, {"ReLUGrad", 0}}},
    {"JoinedBranches",
     8,
     [](Blocks& b) {
       const auto fire = [&](const string& x) {
         return b.Add({b.Relu(b.Conv(x, 8, 1, "")), b.Relu(b.Conv(x, 16, 3, ""))},
                      "type: 'Concat'");
       };
       b.Conv(b.Pool(fire(b.Relu(b.Conv(fire("x"), 8, 1, ""))), "kernel_size: 3 stride: 2"), 8, 1);
     },
     {{"BiasGrad", 0}}},
    {"DenseLayers",
     8,
     [](Blocks& b) {
       string x = b.Conv("x", 16, 3);
       for (int i = 0; i < 3; ++i)
         x = b.Add({x, b.Conv(b.Relu(b.Norm(x)), 8, 3)}, "type: 'Concat'");
     },
     {{"Normalize", 3}, {"Sum", 0}}},
    {"DenseLayersAfterAPool",
     8,
     [](Blocks& b) { b.DenseBlock(b.Pool(b.Conv("x", 16, 3), "kernel_size: 2")); },
     {{"Normalize", 7}, {"Region", 1}, {"Sum", 0}}},
    {"DenseInference",
     8,
     [](Blocks& b) { b.DenseBlock(b.Pool(b.Conv("x", 16, 3), "kernel_size: 2")); },
     {{"Normalize", 0}, {"Region", 0}, {"FusedPrologue", 4}},
     TEST},
    {"SkipConnections",
     8,
     [](Blocks& b) {
       const string skip = b.Unit("x", 16, 3);
       const string deep = b.Unit(b.Pool(skip, "kernel_size: 2"), 24, 3);
       const string raised = b.Add(
           {deep}, "type: 'Deconvolution' convolution_param { num_output: 8 kernel_size: 2 }");
       b.Conv(b.Add({skip, raised, "x"}, "type: 'Concat'"), 8, 3);
     },
     {{"Normalize", 2}, {"FusedProduct", 1}}},
    {"ExcitedInference",
     16,
     [](Blocks& b) {
       const string x = b.Unit("x", 32, 3);
       const string y = b.Relu(b.Sum(x, b.Excited(b.Norm(b.Conv(b.Unit(x, 8, 3), 32, 1)), 32)));
       b.Conv(b.Excited(b.Swish(b.Conv(y, 32, 3, "group: 32")), 32), 8, 1);
     },
     {{"FusedProduct", 1}, {"FusedPrologue", 1}, {"Sum", 0}},
     TEST},
    {"PooledStems",
     3,
     [](Blocks& b) {
       const string first = b.Pool(b.Unit("x", 16, 3), "kernel_size: 3 stride: 2");
       b.Pool(b.Norm(b.Conv(b.Pool(b.Unit(first, 24, 3), "kernel_size: 3 stride: 2 pad: 1"), 8, 3)),
              "kernel_size: 2 stride: 2");
     },
     {},
     TRAIN,
     {{"PooledNormalizeGrad", 3}}},
    {"RectifiedLrn",
     3,
     [](Blocks& b) {
       const string first =
           b.Add({b.Relu(b.Conv("x", 24, 3, ""))}, "type: 'LRN' lrn_param { alpha: 1 }");
       b.Add({b.Relu(b.Conv(first, 8, 3, ""))}, "type: 'LRN' lrn_param { local_size: 3 alpha: 2 }");
     },
     {},
     TRAIN,
     {{"GatedLRNGrad", 2}}},
    {"InvertedResiduals",
     16,
     [](Blocks& b) {
       string x = b.Norm(b.Conv(b.Swish(b.Norm(b.Conv("x", 16, 3))), 16, 1));
       for (const int kernel : {3, 5}) {
         const string wide = b.Swish(b.Norm(b.Conv(x, 48, 1)));
         const string filtered =
             b.Swish(b.Norm(b.Conv(wide, 48, kernel, "bias_term: false group: 48")));
         x = b.Sum(x, b.Norm(b.Conv(b.Excited(filtered, 48), 16, 1)));
       }
     },
     {{"Normalize", 1}, {"AveragePool", 0}, {"FusedProduct", 5}}},
    {"ExcitedResiduals",
     16,
     [](Blocks& b) {
       string x = b.Unit("x", 16, 3);
       for (int i = 0; i < 2; ++i) x = b.Relu(b.Sum(x, b.Excited(b.Norm(b.Conv(x, 16, 3)), 16)));
     },
     {{"Normalize", 1}, {"Sum", 0}, {"SumOf", 0}}},
    {"PreluResiduals",
     3,
     [](Blocks& b) {
       const auto unit = [&](const string& x) {
         return b.Add({b.Conv(x, 24, 3, "")}, "type: 'PReLU'");
       };
       const string first = unit("x");
       b.Conv(b.Sum(first, unit(unit(first))), 8, 1);
     },
     {{"Region", 0}, {"FusedProduct", 6}, {"BiasGrad", 0}, {"Sum", 0}}},
    {"InstanceNorms",
     3,
     [](Blocks& b) {
       const auto unit = [&](const string& x, const string& settings) {
         const string standard = b.Add({b.Conv(x, 16, 3)}, "type: 'MVN' " + settings);
         return b.Relu(b.Add({standard}, "type: 'Scale' scale_param { bias_term: true }"));
       };
       b.Conv(unit(unit("x", ""), "mvn_param { across_channels: true }"), 8, 1);
     },
     {{"Normalize", 0}, {"Region", 10}}},
    {"Shuffles",
     12,
     [](Blocks& b) {
       const string joined = b.Add({"x", b.Unit("x", 10, 3)}, "type: 'Concat'");
       const string dealt =
           b.Add({joined}, "type: 'ShuffleChannel' shuffle_channel_param { group: 2 }");
       const string first = b.Add({dealt}, "type: 'Slice' top: 'rest'");
       b.Sum(first, b.Conv("rest", 11, 1));
     },
     {{"ShuffleChannels", 2}, {"Concat", 0}, {"Slice", 0}}},
    {"FrozenAndLeaky",
     8,
     [](Blocks& b) {
       const auto leaky = [&](const string& x) {
         return b.Add({x}, "type: 'ReLU' relu_param { negative_slope: 0.1 }");
       };
       const string first = leaky(b.Norm(b.Conv(leaky(b.Norm("x")), 16, 3)));
       b.Sum(first, leaky(b.Norm(b.Conv(first, 16, 3))));
     },
     {{"Normalize", 0}, {"FusedProduct", 2}, {"Region", 1}},
     TEST},
    {"Inference",
     16,
     [](Blocks& b) { b.Bottleneck(b.Bottleneck("x", 8, 2, true), 8, 1, false); },
     {{"Convolution", 7}, {"Sum", 0}, {"Normalize", 0}},
     TEST},
};

/// After a pass over random values: the output, each parameter and its gradient, and every blob,
/// both as it is computed on demand and as the next pass then writes it.
vector<Values> ResultsOf(const RewriteCase& row, const TestTarget& target,
                         const core::Rewrites* rewrites = nullptr,
                         vector<string>* steps = nullptr) {
  Blocks blocks(row.channels);
  row.write(blocks);
  TestNet net(ParseNet("force_backward: true " + blocks.text(), row.phase), target);
  const vector<BlobBase*> params = net.With([&](auto& each) {
    each.executor().set_rewrites(rewrites);
    return vector<BlobBase*>(each.learnable_params().begin(), each.learnable_params().end());
  });
  std::mt19937 random(1);
  for (BlobBase* param : params) {
    const double bound = param->num_axes() > 1 ? 2 / std::sqrt(param->count(1)) : 1;
    // In training, some scales are negative. Stored variances must not be.
    const double low = param->num_axes() > 1 ? -bound : row.phase == TRAIN ? -0.5 : 0.5;
    SetData(*param, ExactValues(param->count(), low, bound, random));
  }
  BlobBase& output = net.blob(net.output_names().back());
  SetData(net.blob("x"), ExactValues(net.blob("x").count(), -1, 2, random));
  SetDiff(output, ExactValues(output.count(), -1, 2, random));
  const auto run = [&](auto& each) { each.Run({.backward = row.phase == TRAIN}); };
  net.With(run);
  if (steps != nullptr) *steps = net.StepNames();

  vector<Values> results = {DataOf(output)};
  if (row.phase == TRAIN) {
    results.push_back(DiffOf(net.blob("x")));
    for (const BlobBase* param : params)
      results.insert(results.end(), {DataOf(*param), DiffOf(*param)});
  }
  for (const bool again : {false, true}) {
    if (again) net.With(run);
    for (const string& name : net.blob_names()) results.push_back(DataOf(net.blob(name)));
  }
  return results;
}

double DistanceOf(const Values& actual, Values expected) {
  for (size_t i = 0; i < expected.size(); ++i) expected[i] -= actual[i];
  return RootMeanSquare(expected);
}

class ForcedRewriteTest : public testing::TestWithParam<std::tuple<RewriteCase, string>> {};

double MedianSize(Values values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle, {}, [](double x) { return std::abs(x); });
  return values.empty() ? 0 : std::abs(*middle);
}

TEST_P(ForcedRewriteTest, KeepsTheResults) {
  const RewriteCase& row = std::get<0>(GetParam());
  const TestTarget& target = TargetNamed(std::get<1>(GetParam()));
  if (!target.available()) GTEST_SKIP() << "needs a GPU that can run " << target;
  const vector<Values> expected = ResultsOf(row, Yardstick());
  const auto with = [&](const core::Rewrites& rewrites, vector<string>* steps) {
    return ResultsOf(row, target, &rewrites, steps);
  };
  const auto widens = [](const core::ConvGeometry&, int64_t inputs, const core::Shape& result) {
    return result.channels() > inputs;
  };
  const bool sums =
      target.fp64 || target.precision == Precision::kBf16 || target.precision == Precision::kFp16;
  vector<string> steps;
  const vector<Values> plain = with({.fuse = true}, nullptr);
  core::Rewrites forced{true,
                        target.tuned(),
                        target.tuned(),
                        true,
                        true,
                        sums || target.tuned(),
                        widens,
                        sums || target.tuned(),
                        /*separable=*/false,
                        /*recompute=*/true,
                        /*epilogue_regions=*/sums,
                        /*prologues=*/sums};
  forced.tokens = true;
  forced.raw_moments = sums;
  const vector<Values> actual = with(forced, &steps);

  for (const auto& [step, count] : sums ? row.steps : StepCounts())
    EXPECT_EQ(std::ranges::count(steps, step), count) << step;
  for (const auto& [step, count] : row.cuda_steps)
    EXPECT_EQ(std::ranges::count(steps, step), target.tuned() ? count : 0) << step;
  if (row.name == "JoinedBranches" && sums) {  // Two Slices of the biases' gradients remain.
    EXPECT_EQ(std::ranges::count(steps, "Concat"), target.tuned() ? 0 : 2);
    EXPECT_EQ(std::ranges::count(steps, "Slice"), target.tuned() ? 2 : 4);
  }
  // Few values cross a kink, so one tensor's error says little: the largest of the plain plan's
  // counts.
  double worst = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (RootMeanSquare(expected[i]) > 1e-6)
      worst = std::max(worst, DistanceOf(plain[i], expected[i]) / RootMeanSquare(expected[i]));
  }
  for (size_t i = 0; i < expected.size(); ++i) {
    const double scale = RootMeanSquare(expected[i]);
    // What should be 0 is rounding alone. One nearly constant channel can make up all of that, and
    // then each plan draws one number, so only the typical channel can be compared closely.
    if (scale <= 1e-6) {
      EXPECT_LE(MedianSize(actual[i]), 4 * MedianSize(plain[i]) + target.tolerance) << i;
    }
    const double allowed = scale > 1e-6 ? (2 * worst + 4 * target.tolerance) * scale
                                        : 20 * DistanceOf(plain[i], expected[i]) + target.tolerance;
    EXPECT_LE(DistanceOf(actual[i], expected[i]), allowed)
        << "result " << i << " of size " << scale << ": " << testing::PrintToString(actual[i])
        << ", and without the passes " << testing::PrintToString(plain[i]);
  }
}

INSTANTIATE_TEST_SUITE_P(
    Passes, ForcedRewriteTest,
    testing::Combine(testing::ValuesIn(kRewriteCases),
                     testing::Values("CpuFp64", "GpuFp32", "GpuTf32", "GpuBf16", "GpuFp16")),
    [](const auto& info) { return std::get<0>(info.param).name + std::get<1>(info.param); });

TEST(CpuBf16, TrainsCloseToFp64OrIsRefused) {
  const auto write = [](Blocks& b) {
    const string x = b.Conv(b.Conv("x", 32, 3, ""), 40, 3, "stride: 2");
    b.Sum(b.Conv(x, 48, 1, ""), b.Conv(b.Conv(x, 40, 3, "group: 40"), 48, 5, "group: 2"));
  };
  const RewriteCase row = {.channels = 3, .write = write};
  TestTarget target = TargetNamed("CpuFp32");
  target.precision = Precision::kBf16;
  if (!core::CpuHasBf16()) {
    EXPECT_THAT(ErrorOf([&] { ResultsOf(row, target); }), testing::HasSubstr("AVX-512 BF16"));
    return;
  }
  const vector<Values> expected = ResultsOf(row, Yardstick());
  const vector<Values> actual = ResultsOf(row, target);
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_LE(DistanceOf(actual[i], expected[i]), 0.02 * RootMeanSquare(expected[i]))
        << "result " << i;
  }
  EXPECT_GT(DistanceOf(actual[0], expected[0]), 1e-4 * RootMeanSquare(expected[0]));
}

#ifdef USE_ONEDNN
TEST(CpuRewrites, FuseSeparableConvolutionsAndTheirShortcuts) {
  const auto write = [](Blocks& b) {
    const string x = b.Unit(b.Unit("x", 40, 3, "group: 40"), 20, 1);
    const string wide = b.Unit(b.Unit(x, 528, 1), 528, 3, "group: 528");
    const string sum = b.Sum(x, b.Norm(b.Conv(wide, 20, 1)));
    const string small = b.Conv(b.Conv(sum, 20, 3, "group: 20 stride: 2"), 36, 1);
    b.Conv(b.Conv(small, 36, 5, "group: 36"), 24, 1);
  };
  const RewriteCase row = {.channels = 40, .write = write, .phase = TEST};
  vector<string> steps;
  const Values expected = ResultsOf(row, Yardstick())[0];
  const Values actual = ResultsOf(row, TargetNamed("CpuFp32"), nullptr, &steps)[0];
  EXPECT_LT(DistanceOf(actual, expected), 1e-5 * RootMeanSquare(expected));
  EXPECT_EQ(std::ranges::count(steps, "SeparableConvolution"),
            core::cpu::VectorLanes() > 0 ? 4 : 0);
  EXPECT_EQ(std::ranges::count(steps, "Sum"), 0);
}

TEST(CpuRewrites, ComputeAPointwiseConvolutionsInputAsItIsRead) {
  const auto write = [](Blocks& b) {
    const string x = b.Conv("x", 20, 1);
    const string wide = b.Excited(b.Swish(b.Conv(x, 530, 1)), 530);
    const string sum = b.Pool(b.Relu(b.Sum(x, b.Conv(wide, 20, 1, ""))), "kernel_size: 2");
    const string narrow = b.Swish(b.Conv(b.Relu(b.Norm(sum)), 42, 1, ""));
    b.Conv(b.Excited(narrow, 42), 5, 1);
  };
  const RewriteCase row = {.channels = 8, .write = write, .phase = TEST};
  vector<string> steps;
  const Values expected = ResultsOf(row, Yardstick())[0];
  const Values actual = ResultsOf(row, TargetNamed("CpuFp32"), nullptr, &steps)[0];
  EXPECT_LT(DistanceOf(actual, expected), 1e-5 * RootMeanSquare(expected));
  EXPECT_EQ(std::ranges::count(steps, "FusedPrologue"), 3);
}

TEST(CpuRewrites, LeaveThePartsOfAConcatOrASliceInPlace) {
  const auto write = [](Blocks& b) {
    const string one =
        b.Add({"x"}, "type: 'Reshape' reshape_param { shape { dim: [1, -1, 14, 11] } }");
    string x = b.Conv(one, 32, 1);
    for (int i = 0; i < 3; ++i) x = b.Add({x, b.Swish(b.Conv(x, 32, 3))}, "type: 'Concat'");
    const string first = b.Add({x}, "top: 'rest' type: 'Slice' slice_param { slice_point: 48 }");
    b.Sum(b.Conv(first, 24, 1), b.Conv("rest", 24, 1));
  };
  const RewriteCase row = {.channels = 8, .write = write};
  vector<string> steps;
  const vector<Values> expected = ResultsOf(row, Yardstick());
  const vector<Values> actual = ResultsOf(row, TargetNamed("CpuFp32"), nullptr, &steps);
  for (size_t i = 0; i < expected.size(); ++i)
    EXPECT_LT(DistanceOf(actual[i], expected[i]), 1e-5 * RootMeanSquare(expected[i])) << i;
  if (core::cpu::VectorLanes() == 0) return;  // oneDNN alone may choose channels-last.
  EXPECT_EQ(std::ranges::count(steps, "Concat") + std::ranges::count(steps, "Slice"), 0);
  EXPECT_GE(std::ranges::count(steps, "FusedProduct"), 3);
}
#endif

TEST(SkippedPasses, AreNamedInTheEnvironment) {
  const core::Target target{core::Device::kGpu, core::DType::kF32, Precision::kBf16};
  setenv("CAFFE_SKIP_PASSES", "fold_batch,shortcuts", 1);
  const core::Rewrites rewrites = core::Rewrites::For(target);
  setenv("CAFFE_SKIP_PASSES", "fusion", 1);
  const string error = ErrorOf([&] { core::Rewrites::For(target); });
  unsetenv("CAFFE_SKIP_PASSES");
  EXPECT_TRUE(rewrites.epilogue_sums && !rewrites.shortcuts && !rewrites.fold_batch);
  EXPECT_NE(error.find("\"fusion\"; the passes are"), string::npos) << error;
}

}  // namespace
}  // namespace caffe

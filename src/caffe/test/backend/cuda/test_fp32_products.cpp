// The kernels that compute fp32 on tensor cores must be as exact as FMA, whatever the operands are.
#include "caffe/config.hpp"

#ifndef CPU_ONLY

#include <gtest/gtest.h>

#include <numbers>

#include "caffe/backend/cuda/convolution/convolution.hpp"
#include "caffe/test/support/gpu_operands.hpp"

namespace caffe::core::cuda {
namespace {

constexpr int kSamples = 8, kInputs = 72, kOutputs = 136, kSide = 9;

/// x, the weights and dy, of which each direction takes two and gives one like the third.
using Operands = std::array<vector<float>, 3>;
enum Role { kX, kWeights, kDy };

Shape ShapeOf(int operand, int kernel) {
  if (operand == kWeights) return {kOutputs, kInputs, kernel, kernel};
  return {kSamples, operand == kX ? kInputs : kOutputs, kSide, kSide};
}

/// Normal values, each times `factor(operand, its index along axis 0, and along axis 1)`.
template <typename Factor>
Operands Scaled(int kernel, Factor factor) {
  std::mt19937 random(1);
  std::normal_distribution<double> normal;
  Operands operands;
  for (const int operand : {kX, kWeights, kDy}) {
    const Shape shape = ShapeOf(operand, kernel);
    for (int64_t i = 0; i < shape.count(); ++i) {
      const double scale = factor(operand, i / shape.count(1), i / shape.count(2) % shape[1]);
      operands[operand].push_back(static_cast<float>(normal(random) * scale));
    }
  }
  return operands;
}

/// From 1e-10 to 1e10.
double Spread(int64_t index) { return std::pow(10, static_cast<double>(index * 8 % 21 - 10)); }

/// Those of a middle layer, after a net has learnt to tell the directions of noisy waves apart.
Operands FromTraining(int kernel) {
  const auto convolution = [](const char* bottom, const char* top, int outputs, int size) {
    return Text("layer { name: '", top, "' type: 'Convolution' bottom: '", bottom, "' top: '", top,
                "' convolution_param { num_output: ", outputs, " kernel_size: ", size,
                " pad: ", size / 2,
                " weight_filler { type: 'msra' } } } layer { type: 'ReLU' bottom: '", top,
                "' top: '", top, "+' }");
  };
  Caffe::set_random_seed(1);
  TestNet net(
      ParseNet(Text("layer { type: 'Input' top: 'x' top: 'label' input_param { shape { dim: [",
                    kSamples, ", 1, ", kSide, ", ", kSide, "] } shape { dim: ", kSamples, " } } }",
                    convolution("x", "a", kInputs, 3), convolution("a+", "b", kOutputs, kernel),
                    "layer { type: 'InnerProduct' bottom: 'b+' top: 'c' inner_product_param "
                    "{ num_output: 8 } } layer { type: 'SoftmaxWithLoss' bottom: 'c' bottom: "
                    "'label' top: 'loss' }")),
      TargetNamed("GpuFp32"));
  std::mt19937 random(1);
  std::normal_distribution<double> normal;
  SetData(net.blob("label"), {0, 1, 2, 3, 4, 5, 6, 7});
  double loss = 0;
  for (int step = 0; step < 300; ++step) {
    if (step > 0) net.With([](auto& each) { each.Update(); });
    Values images;
    for (int image = 0; image < kSamples; ++image) {
      const double angle = image * std::numbers::pi / kSamples, phase = 3 * normal(random);
      for (int y = 0; y < kSide; ++y) {
        for (int x = 0; x < kSide; ++x)
          images.push_back(std::sin(x * std::cos(angle) + y * std::sin(angle) + phase) +
                           normal(random) / 4);
      }
    }
    SetData(net.blob("x"), images);
    SetDiff(net.blob("loss"), {0.002});  // The learning rate.
    net.ClearParamDiffs();
    net.Forward();
    net.Backward();
    loss = DataOf(net.blob("loss"))[0];
  }
  EXPECT_LT(loss, 1);
  const auto floats = [](const Values& values) {
    return vector<float>(values.begin(), values.end());
  };
  return {floats(DataOf(net.blob("a+"))), floats(DataOf(*net.params("b")[0])),
          floats(DiffOf(net.blob("b")))};
}

struct OperandCase {
  const char* name;
  Operands (*draw)(int kernel);
};

const OperandCase kOperandCases[] = {
    {"Normal", [](int k) { return Scaled(k, [](int, int64_t, int64_t) { return 1.0; }); }},
    {"Training", FromTraining},
    {"Tiny",
     [](int k) {
       return Scaled(k, [](int t, int64_t, int64_t) { return t == kX ? 1e-36 : 1e3; });
     }},
    {"Huge",
     [](int k) {
       return Scaled(k, [](int t, int64_t, int64_t) { return t == kX ? 1e37 : 1e-9; });
     }},
    {"EachValueSpread",
     [](int k) {
       std::mt19937 random(2);
       std::uniform_real_distribution<double> power(-10, 10);
       return Scaled(k, [&](int, int64_t, int64_t) { return std::pow(10, power(random)); });
     }},
    {"ChannelsSpread",
     [](int k) { return Scaled(k, [](int, int64_t, int64_t c) { return Spread(c); }); }},
    {"ImagesSpread",
     [](int k) { return Scaled(k, [](int, int64_t n, int64_t) { return Spread(n); }); }},
    {"LargeMeetsSmall",
     [](int k) {
       return Scaled(k, [](int t, int64_t n, int64_t c) {
         return t == kX ? Spread(c) : t == kWeights ? 1 / Spread(c) / Spread(n) : Spread(c);
       });
     }},
    {"LargeImageMeetsSmallGradient",
     [](int k) {
       return Scaled(k, [](int t, int64_t n, int64_t) {
         return t == kWeights ? 1 : (n % 2 == 0) == (t == kX) ? 1e10 : 1e-10;
       });
     }},
    {"LargePixelMeetsSmallGradient",
     [](int k) {
       int place = 0;
       return Scaled(k, [&](int t, int64_t, int64_t) {
         return t == kWeights || (place++ % 2 == 0) == (t == kX) ? 1 : 1e-7;
       });
     }},
    {"RareLargeGradientsMeetZeros",
     [](int k) {
       int place = 0;
       return Scaled(k, [&](int t, int64_t, int64_t) {
         const bool rare = t != kWeights && place++ % kSide == 0;
         return t == kX && rare ? 0 : t == kDy && !rare ? 1e-7 : 1;
       });
     }},
    {"WeightsSelectChannels",
     [](int k) {
       return Scaled(k, [](int t, int64_t n, int64_t c) {
         return t != kWeights ? Spread(c) : n % kInputs == c ? 1.0 : 0.0;
       });
     }},
    {"NotFinite",
     [](int k) {
       Operands operands = Scaled(k, [](int, int64_t, int64_t) { return 1.0; });
       operands[kX][40] = INFINITY;
       operands[kX][30000] = NAN;
       operands[kDy][200 * kSide * kSide + 40] = -INFINITY;  // Away from the padding.
       return operands;
     }},
};

/// What takes the place of `operands[result]`, in fp64.
Values Product(const Operands& operands, int result, int kernel) {
  Values sums(operands[result].size());
  const int first = (result + 1) % 3, second = (result + 2) % 3;
  for (int filter = 0; filter < std::ssize(operands[kWeights]); ++filter) {
    const int output = filter / (kInputs * kernel * kernel),
              input = filter / (kernel * kernel) % kInputs;
    const int down = filter / kernel % kernel - kernel / 2, across = filter % kernel - kernel / 2;
    for (int place = 0; place < kSamples * kSide * kSide; ++place) {
      const int image = place / (kSide * kSide), y = place / kSide % kSide, x = place % kSide;
      if (y + down < 0 || y + down >= kSide || x + across < 0 || x + across >= kSide) continue;
      const int at[] = {((image * kInputs + input) * kSide + y + down) * kSide + x + across, filter,
                        ((image * kOutputs + output) * kSide + y) * kSide + x};
      sums[at[result]] += double{operands[first][at[first]]} * operands[second][at[second]];
    }
  }
  return sums;
}

/// The root mean square of the relative L2 errors of each index's channels, so that small ones
/// count as much as large ones. It is infinite if the values that are not finite differ.
double ChannelError(const Values& actual, const Values& exact, const Shape& shape) {
  const int64_t channels = shape[1], run = shape.count(2);
  Values errors(channels), norms(channels);
  for (int64_t i = 0; i < shape.count(); ++i) {
    if (actual[i] == exact[i] || (std::isnan(actual[i]) && std::isnan(exact[i]))) continue;
    if (!std::isfinite(actual[i] - exact[i])) return INFINITY;
    errors[i / run % channels] += std::pow(actual[i] - exact[i], 2);
    norms[i / run % channels] += exact[i] * exact[i];
  }
  for (int64_t c = 0; c < channels; ++c)
    errors[c] = errors[c] > 0 ? std::sqrt(errors[c] / norms[c]) : 0;
  return RootMeanSquare(errors);
}

class GpuFp32Products : public testing::TestWithParam<std::tuple<OperandCase, int>> {};

TEST_P(GpuFp32Products, AreAsExactAsFma) {
  if (GpuCount() == 0) GTEST_SKIP() << "no GPU";
  const int kernel = std::get<1>(GetParam());
  const Operands operands = std::get<0>(GetParam()).draw(kernel);
  const ConvGeometry g{{kernel, kernel}, {1, 1}, {kernel / 2, kernel / 2}, {1, 1}};
  const auto desc = [&](int operand) {
    return TensorDesc{ShapeOf(operand, kernel), DType::kF32}.ChannelsLast(DType::kF32);
  };
  const std::tuple<Op, int, int, int> directions[] = {
      {Convolution{g}, kX, kWeights, kDy},
      {ConvolutionDataGrad{g}, kDy, kWeights, kX},
      {ConvolutionWeightGrad{g}, kX, kDy, kWeights}};
  for (const auto& [op, first, second, result] : directions) {
    const Signature signature{{desc(first), desc(second)}, {desc(result)}};
    const GpuOperands on_gpu(signature, {operands[first], operands[second]});
    const Values exact = Product(operands, result, kernel);
    map<string, double> errors;
    const Target target{.device = Device::kGpu, .policy = {.engine = Engine::kCaffe}};
    for (const Family& family : FamiliesOfOp(op, target, signature)) {
      if (family.name != "Hopper" && family.name != "portable") continue;
      for (const Candidate& candidate : family.list()) {
        const Kernel built = candidate().value_or(Kernel{});
        errors[built.note] = ChannelError(on_gpu.Run(built)[0], exact, desc(result).shape);
      }
    }
    const double fma = errors.at("128x64");
    EXPECT_LT(fma, 1e-5) << op.name();
    for (const auto& [note, error] : errors) {
      // With only one or two terms that count, FMA rounds less than two halves of 11 bits must.
      EXPECT_LE(error, std::max(2 * fma, 0x1p-23)) << op.name() << ' ' << note;
      VLOG(1) << op.name() << ' ' << note << ": " << error;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Operands, GpuFp32Products,
                         testing::Combine(testing::ValuesIn(kOperandCases), testing::Values(1, 3)),
                         [](const auto& info) {
                           return Text(std::get<0>(info.param).name, std::get<1>(info.param));
                         });

}  // namespace
}  // namespace caffe::core::cuda

#endif  // CPU_ONLY

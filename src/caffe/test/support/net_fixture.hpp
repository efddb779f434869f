// Nets on every device and precision behind one untemplated interface, and how to compare them.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <random>
#include <variant>

#include "caffe/net.hpp"

namespace caffe {

using Values = vector<double>;

struct TestTarget {
  string name;
  Caffe::Brew mode = Caffe::CPU;
  bool fp64 = false;
  /// Net::set_reference
  bool reference = false;
  Precision precision = Precision::kFp32;
  /// The error allowed in a short chain of layers, relative to the norm of the result.
  double tolerance = 0;

  bool available() const;
  /// Whether the tuned kernels run.
  bool tuned() const { return !fp64 && !reference; }
};

std::ostream& operator<<(std::ostream& out, const TestTarget& target);

/// CpuFp64, CpuReference, CpuFp32, the same three for the GPU, GpuTf32, GpuBf16 and GpuFp16.
const vector<TestTarget>& TestTargets();
const TestTarget& TargetNamed(const string& name);
/// Layer by layer, in fp64, on the CPU.
const TestTarget& Yardstick();

/// The base of suites whose tests run once on each target. See INSTANTIATE_TARGET_TESTS.
class TargetTest : public testing::TestWithParam<TestTarget> {
 protected:
  void SetUp() override {
    if (!GetParam().available()) GTEST_SKIP() << "needs a GPU that can run " << GetParam();
  }
};

/// Throws Error if the text does not parse.
NetParameter ParseNet(const string& text, Phase phase = TRAIN);

/// A Net<float> or Net<double> that runs on one target.
class TestNet {
 public:
  TestNet(const NetParameter& param, const TestTarget& target);

  /// Calls `use` with the Net, in the target's mode.
  template <typename Use>
  auto With(Use use) const {
    const ModeScope scope(target_.mode);
    return std::visit([&](const auto& net) { return use(*net); }, net_);
  }

  /// Passes with the same seed draw the same random numbers.
  double Forward(unsigned seed = 1);
  void Backward();
  void ClearParamDiffs();
  vector<string> StepNames() const;

  const TestTarget& target() const { return target_; }
  vector<string> blob_names() const;
  /// In the order in which layers first write them.
  vector<string> output_names() const;
  BlobBase& blob(const string& name) const;
  vector<BlobBase*> params(const string& layer) const;

 private:
  class ModeScope {
   public:
    explicit ModeScope(Caffe::Brew mode) { Caffe::set_mode(mode); }
    ~ModeScope() { Caffe::set_mode(before_); }

   private:
    Caffe::Brew before_ = Caffe::mode();
  };

  TestTarget target_;
  std::variant<std::unique_ptr<Net<float>>, std::unique_ptr<Net<double>>> net_;
};

// These take no pointer that the net would have to keep true.
Values DataOf(const BlobBase& blob);
Values DiffOf(const BlobBase& blob);
void SetData(BlobBase& blob, const Values& values);
void SetDiff(BlobBase& blob, const Values& values);

/// Values between `low` and `high` that bf16 and fp16 hold exactly. All are odd multiples of one
/// power of two, so none is 0, 1 or another round number at which a function may have a kink.
Values ExactValues(size_t count, double low, double high, std::mt19937& random);

double RootMeanSquare(const Values& values);

/// Whether the root mean square of the error is within `tolerance` times that of `expected` (or
/// times `least_scale`, if that is more), and no single element is more than five times as far off.
testing::AssertionResult AllClose(const Values& actual, const Values& expected, double tolerance,
                                  double least_scale = 0);

/// The message of the Error that `action` throws, or "nothing was thrown".
string ErrorOf(const std::function<void()>& action);

}  // namespace caffe

#define INSTANTIATE_TARGET_TESTS(Suite)                                            \
  INSTANTIATE_TEST_SUITE_P(On, Suite, ::testing::ValuesIn(::caffe::TestTargets()), \
                           ::testing::PrintToStringParamName())

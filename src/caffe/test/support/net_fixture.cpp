#include "caffe/test/support/net_fixture.hpp"

#include <google/protobuf/text_format.h>

#include "caffe/net/executor.hpp"

namespace caffe {

bool TestTarget::available() const {
  if (mode == Caffe::CPU) return true;
  const bool needs_ampere = precision == Precision::kTf32 || precision == Precision::kBf16;
  return core::GpuCount() > 0 && (!needs_ampere || core::CurrentGpuInfo().capability >= 80);
}

std::ostream& operator<<(std::ostream& out, const TestTarget& target) { return out << target.name; }

const vector<TestTarget>& TestTargets() {
  // For the narrow types, each tolerance is about seven times the error of one rounding.
  static const vector<TestTarget> targets = {
      {"CpuFp64", Caffe::CPU, true, false, Precision::kFp32, 1e-10},
      {"CpuReference", Caffe::CPU, false, true, Precision::kFp32, 1e-5},
      {"CpuFp32", Caffe::CPU, false, false, Precision::kFp32, 2e-5},
      {"GpuFp64", Caffe::GPU, true, false, Precision::kFp32, 1e-10},
      {"GpuReference", Caffe::GPU, false, true, Precision::kFp32, 1e-5},
      {"GpuFp32", Caffe::GPU, false, false, Precision::kFp32, 5e-5},
      {"GpuTf32", Caffe::GPU, false, false, Precision::kTf32, 2e-3},
      {"GpuBf16", Caffe::GPU, false, false, Precision::kBf16, 1.2e-2},
      {"GpuFp16", Caffe::GPU, false, false, Precision::kFp16, 2e-3},
  };
  return targets;
}

const TestTarget& TargetNamed(const string& name) {
  const auto found = std::ranges::find(TestTargets(), name, &TestTarget::name);
  if (found == TestTargets().end()) throw Error("there is no target ", name);
  return *found;
}

const TestTarget& Yardstick() {
  static const TestTarget target{"Yardstick", Caffe::CPU, true, true};
  return target;
}

NetParameter ParseNet(const string& text, Phase phase) {
  NetParameter param;
  if (!google::protobuf::TextFormat::ParseFromString(text, &param)) {
    throw Error("this is no NetParameter: ", text);
  }
  param.mutable_state()->set_phase(phase);
  return param;
}

TestNet::TestNet(const NetParameter& param, const TestTarget& target) : target_(target) {
  const ModeScope scope(target.mode);
  if (target.fp64) {
    net_ = std::make_unique<Net<double>>(param);
  } else {
    net_ = std::make_unique<Net<float>>(param);
  }
  With([&](auto& net) {
    net.set_reference(target.reference);
    net.set_precision(target.precision);
  });
}

double TestNet::Forward(unsigned seed) {
  Caffe::set_random_seed(seed);
  return With([]<typename T>(Net<T>& net) -> double {
    T loss = 0;
    net.Forward(&loss);
    return loss;
  });
}

void TestNet::Backward() {
  With([](auto& net) { net.Backward(); });
}

void TestNet::ClearParamDiffs() {
  With([](auto& net) { net.ClearParamDiffs(); });
}

vector<string> TestNet::StepNames() const {
  return With([](auto& net) { return net.executor().StepNames(); });
}

vector<string> TestNet::blob_names() const {
  return With([](auto& net) { return net.blob_names(); });
}

vector<string> TestNet::output_names() const {
  vector<int> indices = With([](auto& net) { return net.output_blob_indices(); });
  std::ranges::sort(indices);
  const vector<string> all = blob_names();
  vector<string> names;
  names.reserve(indices.size());
  for (const int index : indices) names.push_back(all[index]);
  return names;
}

BlobBase& TestNet::blob(const string& name) const {
  BlobBase* found = With([&](auto& net) -> BlobBase* { return net.blob_by_name(name).get(); });
  if (found == nullptr) throw Error("there is no blob ", name);
  return *found;
}

vector<BlobBase*> TestNet::params(const string& layer) const {
  return With([&](auto& net) {
    if (!net.has_layer(layer)) throw Error("there is no layer ", layer);
    vector<BlobBase*> blobs;
    for (const auto& blob : net.layer_by_name(layer)->blobs()) blobs.push_back(blob.get());
    return blobs;
  });
}

static Values ReadValues(core::Storage& storage, int count) {
  const void* memory = storage.Read(core::Device::kCpu);
  if (storage.dtype() == core::DType::kF64) {
    return {static_cast<const double*>(memory), static_cast<const double*>(memory) + count};
  }
  return {static_cast<const float*>(memory), static_cast<const float*>(memory) + count};
}

static void WriteValues(core::Storage& storage, int count, const Values& values) {
  if (std::ssize(values) != count) throw Error("there are ", values.size(), " values for ", count);
  void* memory = storage.Write(core::Device::kCpu, {{count}, storage.dtype()});
  if (storage.dtype() == core::DType::kF64) {
    std::ranges::copy(values, static_cast<double*>(memory));
  } else {
    std::ranges::copy(values, static_cast<float*>(memory));
  }
}

Values DataOf(const BlobBase& blob) { return ReadValues(blob.data_storage(), blob.count()); }
Values DiffOf(const BlobBase& blob) { return ReadValues(blob.diff_storage(), blob.count()); }

void SetData(BlobBase& blob, const Values& values) {
  WriteValues(blob.data_storage(), blob.count(), values);
}

void SetDiff(BlobBase& blob, const Values& values) {
  WriteValues(blob.diff_storage(), blob.count(), values);
}

Values ExactValues(size_t count, double low, double high, std::mt19937& random) {
  constexpr int kBf16Digits = 8;
  const double unit = std::exp2(std::ceil(std::log2(std::max(-low, high))) - kBf16Digits);
  const auto first = static_cast<int>(std::ceil((low / unit - 1) / 2));
  const auto last = static_cast<int>(std::floor((high / unit - 1) / 2));
  Values values(count);
  for (double& value : values) {
    value = (2 * (first + static_cast<int>(random() % (last - first + 1))) + 1) * unit;
  }
  return values;
}

double RootMeanSquare(const Values& values) {
  double squares = 0;
  for (const double value : values) squares += value * value;
  return values.empty() ? 0 : std::sqrt(squares / static_cast<double>(values.size()));
}

testing::AssertionResult AllClose(const Values& actual, const Values& expected, double tolerance,
                                  double least_scale) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " values, not " << expected.size();
  }
  const double scale = std::max(RootMeanSquare(expected), least_scale);
  Values errors(actual.size());
  vector<size_t> outliers;
  for (size_t i = 0; i < errors.size(); ++i) {
    errors[i] = std::abs(actual[i] - expected[i]);
    if (!(errors[i] <= 5 * tolerance * std::max(scale, std::abs(expected[i]))))
      outliers.push_back(i);
  }
  const double error = RootMeanSquare(errors);
  if (outliers.empty() && error <= tolerance * scale) return testing::AssertionSuccess();

  auto failure = testing::AssertionFailure();
  failure << Text("relative error ", error / scale, " against a tolerance of ", tolerance, "; ",
                  outliers.size(), " of ", actual.size(), " values are far off");
  outliers.resize(std::min<size_t>(outliers.size(), 4));
  for (const size_t i : outliers)
    failure << Text("; [", i, "] is ", actual[i], ", not ", expected[i]);
  return failure;
}

string ErrorOf(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "nothing was thrown";
}

}  // namespace caffe

#include "caffe/diagnosis/host_tensor.hpp"

#include <limits>

#include "caffe/base/random.hpp"
#include "caffe/compiler/runtime/storage.hpp"

namespace caffe::core {
namespace {

struct TensorErrors {
  double norm, largest;
};

TensorErrors ErrorsOf(const HostTensor& actual, const HostTensor& expected) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (actual.shape != expected.shape) return {kInfinity, kInfinity};
  double error_squares = 0, squares = 0, largest_error = 0, largest = 0;
  for (size_t i = 0; i < expected.values.size(); ++i) {
    const double got = actual.values[i];
    const double wanted = expected.values[i];
    if (!std::isfinite(got) || !std::isfinite(wanted)) {
      if (got == wanted || (std::isnan(got) && std::isnan(wanted))) continue;
      return {kInfinity, kInfinity};
    }
    error_squares += (got - wanted) * (got - wanted);
    squares += wanted * wanted;
    largest_error = std::max(largest_error, std::abs(got - wanted));
    largest = std::max(largest, std::abs(wanted));
  }
  constexpr double kAsGoodAsZero = 1e-30;  // Some kernels flush denormals, and some do not.
  if (largest < kAsGoodAsZero) return {largest_error, largest_error};
  return {std::sqrt(error_squares / squares), largest_error / largest};
}

}  // namespace

HostTensor CopyOfData(std::string name, const Blob<float>& blob) {
  const std::span<const float> values = blob.host_data();
  return {std::move(name), blob.shape(), {values.begin(), values.end()}};
}

HostTensor CopyOfDiff(std::string name, const Blob<float>& blob) {
  const std::span<const float> values = blob.host_diff();
  return {std::move(name), blob.shape(), {values.begin(), values.end()}};
}

void PutData(const HostTensor& tensor, Blob<float>& blob) {
  blob.Reshape(tensor.shape);
  blob.data_storage().Zero();  // What it held may have been dropped, or be on the GPU.
  std::ranges::copy(tensor.values, blob.mutable_host_data().begin());
}

double NormError(const HostTensor& actual, const HostTensor& expected) {
  return ErrorsOf(actual, expected).norm;
}

double WorstError(const HostTensor& actual, const HostTensor& expected) {
  const TensorErrors errors = ErrorsOf(actual, expected);
  return std::max(errors.norm, errors.largest);
}

bool AllFinite(const HostTensors& tensors) {
  return std::ranges::all_of(tensors, [](const HostTensor& tensor) {
    return std::ranges::all_of(tensor.values, [](float value) { return std::isfinite(value); });
  });
}

void Perturb(std::span<float> values, double noise, uint64_t key) {
  RandomBits bits{};
  for (size_t i = 0; i < values.size(); ++i) {
    if (i % 4 == 0) bits = Philox(key, 0, i);
    const float whole = std::trunc(values[i]);
    const auto moved =
        static_cast<float>(values[i] * (1 + noise * (2 * UnitFloat(bits.word[i % 4]) - 1)));
    if (values[i] != whole && std::trunc(moved) == whole) values[i] = moved;
  }
}

HostTensors Perturbed(HostTensors tensors, double noise, uint64_t key) {
  for (size_t i = 0; i < tensors.size(); ++i) Perturb(tensors[i].values, noise, DeriveKey(key, i));
  return tensors;
}

}  // namespace caffe::core

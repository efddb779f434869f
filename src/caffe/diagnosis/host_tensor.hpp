// Values outside any net, and how far apart two sets of them are.
#pragma once

#include <optional>
#include <span>

#include "caffe/base/tensor_desc.hpp"
#include "caffe/blob.hpp"
#include "caffe/device/device.hpp"

namespace caffe::core {

struct HostTensor {
  std::string name;
  std::vector<int> shape;
  std::vector<float> values;
};
using HostTensors = std::vector<HostTensor>;

HostTensor CopyOfData(std::string name, const Blob<float>& blob);
HostTensor CopyOfDiff(std::string name, const Blob<float>& blob);
/// Gives the blob the tensor's shape and values.
void PutData(const HostTensor& tensor, Blob<float>& blob);

/// The norm of the difference over that of `expected`, or over 1 if that is 0. It is infinite if
/// the shapes differ, or if a value that is not finite is not the same in both.
double NormError(const HostTensor& actual, const HostTensor& expected);
/// The larger of NormError and the largest difference over the largest expected value, so that one
/// wrong value among millions shows.
double WorstError(const HostTensor& actual, const HostTensor& expected);
bool AllFinite(const HostTensors& tensors);

/// Multiplies each value by a random number within `noise` of 1. Values may be labels, so whole
/// numbers stay as they are, and no other changes its whole part.
void Perturb(std::span<float> values, double noise, uint64_t key);
HostTensors Perturbed(HostTensors tensors, double noise, uint64_t key);

}  // namespace caffe::core

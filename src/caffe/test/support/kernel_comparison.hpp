// Runs one op on the tuned CPU back end and on the reference, outside any net.
#pragma once

#include <string>
#include <vector>

#include "caffe/backend/kernel.hpp"

namespace caffe::core {

/// A tensor's values in Caffe's order, whatever its dtype. The default one is absent.
struct TestTensor {
  Shape shape;
  DType dtype = DType::kNone;
  std::vector<float> values;
};

/// Standard normal values times `deviation`, plus `mean`. The seed is the number of the call.
TestTensor NormalTensor(const Shape& shape, float mean = 0, float deviation = 1);
inline TestTensor ResultOf(const Shape& shape, DType dtype = DType::kF32) { return {shape, dtype}; }

/// The `block` that stands for channels-last.
inline constexpr int kAllChannels = 0;
TensorDesc DescWithBlock(const TestTensor& tensor, int block);

struct KernelRun {
  std::vector<TestTensor> outputs;
  Signature chosen;
  std::string note;
};

/// Proposes `block` for all operands, and runs what the back end chooses. The test fails if the
/// tuned back end declines, writes beyond an output or the workspace, or leaves padding not zero.
KernelRun RunKernel(const Op& op, bool tuned, int block, const std::vector<TestTensor>& inputs,
                    std::vector<TestTensor> outputs);

/// Expects both back ends to agree within `tolerance` times each output's largest magnitude, with
/// NaNs in the same places. Returns the tuned run.
KernelRun ExpectLikeReference(const Op& op, int block, const std::vector<TestTensor>& inputs,
                              const std::vector<TestTensor>& outputs, float tolerance = 1e-5F);

}  // namespace caffe::core

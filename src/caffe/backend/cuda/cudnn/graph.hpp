// A small builder over cuDNN's backend API.
#pragma once

#include <cudnn.h>

#include <memory>
#include <vector>

#include "caffe/backend/cuda/convolution/convolution.hpp"

namespace caffe::core::cuda {

enum class Engines { kPrecompiled, kCompiledAtRunTime };

/// A graph of cuDNN operations over tensors that are all channels-last, or all plain.
class CudnnGraph {
 public:
  using Tensor = cudnnBackendDescriptor_t;

  explicit CudnnGraph(bool channels_last);

  /// Operand `index` of the kernel's inputs, or of its outputs.
  Tensor Input(int index, const TensorDesc& desc);
  Tensor Output(int index, const TensorDesc& desc);
  /// An fp32 intermediate that is never stored.
  Tensor Virtual(const Shape& shape);

  /// Whatever the direction, `x`, `weights` and `y` are named as in the forward one.
  void Convolve(Direction direction, const ConvGeometry& geometry, Tensor x, Tensor weights,
                Tensor y);
  /// `b` is null for a function of one argument.
  void Pointwise(cudnnPointwiseMode_t mode, Tensor a, Tensor b, Tensor result);

  /// The engines that cuDNN's heuristics suggest and whose arithmetic suits the target, best
  /// first.
  std::vector<Candidate> Candidates(const Target& target, Engines engines) const;

 private:
  struct Parts;
  Tensor AddTensor(const TensorDesc& desc, int64_t id, bool is_virtual);

  bool channels_last_;
  std::shared_ptr<Parts> parts_;
};

}  // namespace caffe::core::cuda

// Runs GPU kernels, and the reference kernel of their op, on the same random operands.
#pragma once

#include "caffe/backend/kernel.hpp"
#include "caffe/device/memory.hpp"
#include "caffe/test/support/net_fixture.hpp"

namespace caffe::core {

/// Results are in Caffe's order. An operand of bytes is a mask, which the GPU holds as bits.
class GpuOperands {
 public:
  /// Draws the inputs beyond `given`, as values that every precision holds exactly.
  explicit GpuOperands(Signature signature, vector<vector<float>> given = {});

  /// The outputs and the workspace hold NaNs beforehand. The test fails if it writes beyond them.
  vector<Values> Run(const Kernel& kernel) const;
  /// In fp32, on the GPU.
  vector<Values> RunReference(const Op& op) const;

 private:
  vector<Buffer> PutInputs(const Signature& formats, bool bits) const;

  Signature signature_;
  vector<vector<float>> values_;
  vector<Buffer> inputs_;
};

}  // namespace caffe::core

// From an int8 convolution's sums to its result.
#pragma once

#include <memory>

#include "caffe/backend/cpu/int8/filters.hpp"
#include "caffe/backend/cpu/kernels/region_interpreter.hpp"
#include "caffe/backend/requantization.hpp"

namespace caffe::core::cpu {

/// What depends on the output channel, for one chunk.
struct alignas(64) ChunkTerms {
  int32_t starts[kChunkOutputs];
  float factors[kChunkOutputs], offsets[kChunkOutputs];
};

/// Some pixels of one chunk.
struct SumsBlock {
  /// kChunkOutputs for each pixel. They are overwritten.
  int32_t* sums;
  int pixels, outputs;
  const ChunkTerms& terms;
  /// The first element of the block in each tensor, and how many lie between two pixels.
  const uint8_t* addend;
  void* result;
  int64_t pitch;
};

class Requantizer {
 public:
  static constexpr int kMostPixels = 60;

  explicit Requantizer(const Int8Convolution& op);

  /// `code_sums`, `scales` and `bias`, which may be null, start at the chunk's first output.
  void SetTerms(const int32_t* code_sums, const float* scales, const float* bias, int outputs,
                ChunkTerms& terms) const;
  /// For a thread whose blocks all have their sums at `*sums`. Null without an activation.
  std::unique_ptr<RegionInterpreter> NewActivation(void* const* sums) const;
  void Finish(const SumsBlock& block, RegionInterpreter* activation) const;

 private:
  Int8Convolution op_;
  Requantization steps_;
  std::optional<RegionCode> activation_;
};

}  // namespace caffe::core::cpu

// The host's side of a generated kernel.
#pragma once

#include "caffe/backend/cuda/convolution/convolution.hpp"
#include "caffe/backend/cuda/region/device.cuh"
#include "caffe/backend/cuda/region/source.hpp"

namespace caffe::core::cuda {

/// `inputs` are the region's, of the formats `signature.in`.
RegionArguments ArgumentsOf(const Region& op, const Signature& signature, const RegionCode& code,
                            std::span<void* const> inputs, std::span<void* const> outputs);

/// Writes the summed outputs from the partial results at the start of the workspace. There are
/// `parts` of those for each of `images`, and each has `rows` rows of `channels`.
struct RegionPartials {
  int images, parts, rows, channels;
};
void FinishRegionSums(const Region& op, const Signature& signature, const RegionCode& code,
                      const RegionPartials& partials, const Launch& launch);

/// A problem's epilogue, for a kernel that NVRTC compiles: its region, or else the plain Finisher.
class JitEpilogue {
 public:
  JitEpilogue(const ConvolutionProblem& problem, int width);

  /// The code that defines `Generated`, a Finisher. Its `Specialized()` is a copy in which the
  /// compiler knows which operands there are.
  const std::string& text() const { return code_.text; }
  bool summed() const { return epilogue_.sums > 0 || !code_.sums.empty(); }

  /// The bytes of a `Generated`, which are the same for any type of tensor and either direction.
  using Arguments = RegionFinisher<float, false>;
  Arguments Bind(const Launch& launch) const;
  /// Writes the sums, if any, from `count` partial pairs of them at the start of the workspace.
  void FinishSums(int count, const Launch& launch) const;

 private:
  Epilogue epilogue_;
  bool forward_;
  TensorDesc result_;
  std::shared_ptr<const FusedRegion> fused_region_;
  std::optional<SparseAddend> sparse_addend_;
  Signature signature_;
  RegionCode code_;
};

/// A problem's prologue, if it has one, for a kernel that NVRTC compiles.
class JitPrologue {
 public:
  explicit JitPrologue(const ConvolutionProblem& problem);

  /// The code that defines `Prologue`.
  const std::string& text() const { return code_.text; }
  /// The size of its State.
  int state_bytes() const { return code_.state_bytes; }
  RegionArguments Bind(const Launch& launch) const;

 private:
  std::shared_ptr<const PrologueRegion> prologue_;
  RegionCode code_{"using Prologue = NoPrologue;\n"};
};

}  // namespace caffe::core::cuda

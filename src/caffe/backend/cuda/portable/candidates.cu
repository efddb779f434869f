#include "caffe/backend/cuda/portable/implicit_gemm.cuh"
#include "caffe/backend/cuda/portable/kernels.hpp"
#include "caffe/backend/cuda/portable/tiled.hpp"
#include "caffe/backend/cuda/tuning/engines.hpp"

namespace caffe::core::cuda::portable {
namespace {

Kernel MakeTiled(const ConvolutionProblem& p, const Target& target, Variant variant) {
  const auto make = p.direction == Direction::kForward    ? MakeForward
                    : p.direction == Direction::kDataGrad ? MakeDataGrad
                                                          : MakeWeightGrad;
  Kernel kernel = make(p, target, variant);
  kernel.note = variant.wide ? "128x128" : "128x64";
  if (variant.arithmetic == Arithmetic::kSplit) kernel.note += " in three of tf32";
  const bool needs_ampere =
      target.precision == Precision::kBf16 || target.precision == Precision::kTf32;
  if (needs_ampere && CompiledCapability() < 80)
    kernel.slow = "this build's code for the GPU is older than 8.0, and so uses no tensor cores";
  return kernel;
}

}  // namespace

std::vector<Candidate> TiledCandidates(const ConvolutionProblem& p, const Target& target) {
  const int64_t results = p.finished().shape[1] / p.geometry.groups;
  // Nearly all of every tile would be empty.
  const bool too_narrow =
      p.geometry.groups > 1 && std::max(p.x.shape[1], p.y.shape[1]) < 8 * p.geometry.groups;
  if (too_narrow || !ImplicitGemm::Covers(p)) return {};
  std::vector arithmetics = {Arithmetic::kRounded};
  if (target.precision == Precision::kFp32) {
    arithmetics = {Arithmetic::kFma};
    if (CompiledCapability() >= 80) arithmetics.push_back(Arithmetic::kSplit);
  }
  const auto variants = [&](const ConvolutionProblem& part) {
    std::vector<Candidate> candidates;
    for (const Arithmetic arithmetic : arithmetics) {
      for (const bool wide : {true, false}) {
        if (wide && results <= 64) continue;
        candidates.emplace_back([=] { return MakeTiled(part, target, {wide, arithmetic}); });
      }
    }
    return candidates;
  };
  std::vector<Candidate> candidates;
  if (p.direction != Direction::kWeightGrad && results % 8 == 0) {
    candidates = variants(p);
    if (p.epilogue.sums == 0) return candidates;
  }
  std::ranges::move(WithRestOfEpilogue(p, /*does_head=*/true, variants)(),
                    std::back_inserter(candidates));
  return candidates;
}

}  // namespace caffe::core::cuda::portable

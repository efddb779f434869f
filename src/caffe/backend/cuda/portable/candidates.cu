#include "caffe/backend/cuda/portable/implicit_gemm.cuh"
#include "caffe/backend/cuda/portable/kernels.hpp"
#include "caffe/backend/cuda/portable/tiled.hpp"
#include "caffe/backend/cuda/tuning/engines.hpp"

namespace caffe::core::cuda::portable {
namespace {

Kernel MakeTiled(const ConvolutionProblem& p, const Target& target, bool wide) {
  const auto make = p.direction == Direction::kForward    ? MakeForward
                    : p.direction == Direction::kDataGrad ? MakeDataGrad
                                                          : MakeWeightGrad;
  Kernel kernel = make(p, target, wide);
  kernel.note = wide ? "128x128" : "128x64";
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
  const auto both_widths = [&](const ConvolutionProblem& part) {
    std::vector<Candidate> candidates;
    if (results > 64) candidates.emplace_back([=] { return MakeTiled(part, target, true); });
    candidates.emplace_back([=] { return MakeTiled(part, target, false); });
    return candidates;
  };
  std::vector<Candidate> candidates;
  if (p.direction != Direction::kWeightGrad && results % 8 == 0) {
    candidates = both_widths(p);
    if (p.epilogue.sums == 0) return candidates;
  }
  std::ranges::move(WithRestOfEpilogue(p, /*does_head=*/true, both_widths)(),
                    std::back_inserter(candidates));
  return candidates;
}

}  // namespace caffe::core::cuda::portable

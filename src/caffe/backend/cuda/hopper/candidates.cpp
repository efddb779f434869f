// Our own convolutions for Hopper: implicit matrix products on the warp-group
// tensor-core instructions, fed by the tensor memory accelerator (TMA). Each does the whole
// epilogue.
#include "caffe/backend/cuda/tuning/engines.hpp"

#include "caffe/backend/cuda/hopper/fp32/kernels.hpp"
#include "caffe/backend/cuda/hopper/kernels.hpp"

namespace caffe::core::cuda::hopper {

namespace {

std::vector<Candidate> Candidates(const ConvolutionProblem& p) {
  if (CurrentGpuInfo().capability != 90) return {};
  if (p.x.dtype == DType::kF32) {
    if (p.fused()) return {};
    return p.direction == Direction::kWeightGrad ? fp32::WeightGradCandidates(p)
                                                 : fp32::CorrelateCandidates(p);
  }
  const std::optional<Operands> found = Operands::Of(p);
  if (!found || (p.joined.present() && p.joined.shape[1] % 8 != 0)) return {};
  const Operands& o = *found;
  const int64_t units = o.taps() * CeilDiv(o.channels / o.groups, kBox);
  std::vector<Candidate> candidates;
  if (p.direction == Direction::kWeightGrad) {
    const bool tall = o.outputs > kBox;
    const bool wide = p.epilogue.sums > 0 ? tall : units > 1;
    candidates.emplace_back([=] { return MakeWeightGrad(p, o, tall, wide); });
    if (tall || wide) candidates.emplace_back([=] { return MakeWeightGrad(p, o, false, false); });
    return candidates;
  }

  const int64_t columns = o.results / o.groups;
  for (const bool wide : {true, false}) {
    if (columns > kBox || !wide) candidates.emplace_back([=] { return MakeTiled(p, o, wide); });
  }
  if (p.direction != Direction::kForward || p.fused_region || !p.epilogue.Tail().empty())
    return candidates;
  const int64_t tiles = CeilDiv(o.places(), kBox) * CeilDiv(columns, kBox) * o.groups;
  for (int splits = 1; splits <= 8 && splits <= units; splits *= 2) {
    if (tiles * splits <= 2 * CurrentGpuInfo().multiprocessors)
      candidates.emplace_back([=] { return MakeSplit(p, o, splits); });
  }
  return candidates;
}

const bool kHopperRegistered = [] {
  OptionalKernels::Get().hopper = Candidates;
  OptionalKernels::Get().halo = HaloCandidates;
  return true;
}();

}  // namespace
}  // namespace caffe::core::cuda::hopper

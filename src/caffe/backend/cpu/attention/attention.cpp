// Attention: threads share out the strips of all heads.
#include "caffe/backend/cpu/attention/head.hpp"
#include "caffe/backend/cpu/loops/layouts.hpp"

namespace caffe::core::cpu {

static Kernel MakeAttention(const Attention& op, const Target&, const Signature& signature) {
  const auto run = [plan = AttentionPlan(op, signature),
                    y = signature.out[0]](const Launch& launch) {
    const int64_t own = AttentionHead::ScratchFloats(plan), strips = plan.heads() * plan.strips;
    const std::span scratch = TaskScratch(plan.threads, own + plan.strip_floats);
    ForEachTask(plan.threads, [&](int task) {
      auto* memory = scratch[task].data<float>();
      AttentionHead head(plan, launch, memory);
      for (int64_t i = strips * task / plan.threads; i < strips * (task + 1) / plan.threads; ++i) {
        head.Select(i / plan.strips);
        if (!head.Weigh(static_cast<int>(i % plan.strips))) continue;
        const Panels mixed{memory + own, head.weights.columns, head.values.columns};
        head.multiply(head.weights, /*transposed=*/true, head.values, mixed);
        head.Store(mixed, plan.problem.result, launch.out<float>());
      }
    });
    ZeroPadding(y, launch.out<float>());
  };
  return {run, 0, IsaName()};
}

[[maybe_unused]] static const bool kAttentionProvided = Provide<Attention>(
    Backend::kCpu,
    [](const Attention&, const Target&, Signature& signature) {
      const TensorDesc log_sums = signature.out[Attention::kLogSums];
      const bool accepted = ChooseAttentionFormats(signature);
      signature.out[Attention::kLogSums] = log_sums;
      return accepted;
    },
    MakeAttention);

}  // namespace caffe::core::cpu

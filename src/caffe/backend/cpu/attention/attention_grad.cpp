// The gradient of Attention: threads share out whole heads, since a key's sums span all strips.
#include <memory>

#include "caffe/backend/cpu/attention/head.hpp"
#include "caffe/backend/cpu/loops/layouts.hpp"
#include "caffe/backend/cpu/loops/vectors.hpp"

namespace caffe::core::cpu {
namespace {

/// Turns the gradients of a softmax's results into those of its scores, for one vector of queries.
template <int kLanes>
void DifferentiateColumns(const float* weights, float* gradients, int64_t rows) {
  Floats<kLanes> mean = {}, weight, gradient;
  for (int64_t at = 0; at < rows * kLanes; at += kLanes) {
    LoadLanes(weight, weights + at);
    LoadLanes(gradient, gradients + at);
    mean += weight * gradient;
  }
  for (int64_t at = 0; at < rows * kLanes; at += kLanes) {
    LoadLanes(weight, weights + at);
    LoadLanes(gradient, gradients + at);
    gradient = weight * (gradient - mean);
    StoreLanes(gradient, gradients + at);
  }
}

class AttentionGradKernel {
 public:
  AttentionGradKernel(const Attention& op, const Signature& signature)
      : plan_(op, signature),
        outputs_(signature.out),
        tasks_(static_cast<int>(std::min<int64_t>(plan_.threads, plan_.heads()))),
        summed_(signature.has_out(Attention::kBias) ? Attention::kBias : Attention::kPositions),
        // Where each head has a bias of its own, no two tasks add to one element.
        shared_(summed_ == Attention::kPositions ||
                outputs_[summed_].shape.count(0, 2) < plan_.heads()),
        sums_(outputs_[summed_], {.parts = shared_ && signature.has_out(summed_) ? tasks_ : 1}) {}

  size_t workspace_bytes() const { return sums_.workspace_bytes(); }

  void Run(const Launch& launch) const {
    Launch of_sums = launch;
    of_sums.outputs = launch.outputs.subspan(summed_, 1);
    const int64_t terms = of_sums.out() != nullptr ? outputs_[summed_].shape.count() : 0;
    for (int task = 0; task < (shared_ && terms > 0 ? tasks_ : 1); ++task)
      std::fill_n(sums_.Of(task, of_sums), terms, 0.0F);
    const std::span scratch = TaskScratch(tasks_, 2 * AttentionHead::ScratchFloats(plan_));
    ForEachTask(tasks_, [&](int task) {
      auto* memory = scratch[task].data<float>();
      AttentionHead head(plan_, launch, memory);
      float* sums = terms > 0 ? sums_.Of(shared_ ? task : 0, of_sums) : nullptr;
      for (int64_t i = plan_.heads() * task / tasks_; i < plan_.heads() * (task + 1) / tasks_;
           ++i) {
        head.Select(i);
        Differentiate(head, launch, memory + AttentionHead::ScratchFloats(plan_), sums);
      }
    });
    sums_.AddUp(of_sums);
    for (const int part : {Attention::kQueries, Attention::kKeys, Attention::kValues}) {
      if (outputs_[part].present()) ZeroPadding(outputs_[part], launch.out<float>(part));
    }
  }

 private:
  /// `sums` is null, or gets the gradient of the bias or of the positions added.
  void Differentiate(AttentionHead& head, const Launch& launch, float* memory, float* sums) const {
    const AttentionProblem& p = plan_.problem;
    const Panels dkeys{memory, head.keys.rows, p.keys.depth};
    const Panels dvalues{memory + plan_.key_floats, head.keys.rows, p.values.depth};
    float* tokens = memory + 2 * plan_.key_floats;
    bool started = false;
    for (int strip = 0; strip < plan_.strips; ++strip) {
      if (!head.Weigh(strip)) continue;
      const bool add = std::exchange(started, true);
      const Panels& weights = head.weights;
      const Panels dscores{tokens + plan_.strip_floats, weights.rows, weights.columns};
      head.multiply(weights, false, head.Load(p.result, tokens), dvalues, add);
      head.multiply(head.values, false, head.LoadTransposed(p.result, tokens), dscores);
      WithLanes([&](auto lanes) {
        for (int v = 0; v < weights.vectors(); ++v)
          DifferentiateColumns<lanes>(weights.Vector(v), dscores.Vector(v), weights.rows);
      });
      head.multiply(dscores, false, head.Load(p.queries, tokens, plan_.scale), dkeys, add);
      if (auto* result = launch.out<float>(Attention::kQueries)) {
        const Panels dqueries{tokens, weights.columns, p.queries.depth};
        head.multiply(dscores, /*transposed=*/true, head.keys, dqueries);
        head.Store(dqueries, p.queries, result, plan_.scale);
      }
      if (sums == nullptr) continue;
      const auto add_up = [sums](float score, int64_t index) { sums[index] += score; };
      summed_ == Attention::kBias ? head.ForEachBias(dscores, add_up)
                                  : head.ForEachPosition(dscores, add_up);
    }
    if (auto* result = launch.out<float>(p.keys.operand)) head.Store(dkeys, p.keys, result);
    if (auto* result = launch.out<float>(p.values.operand)) head.Store(dvalues, p.values, result);
  }

  AttentionPlan plan_;
  std::vector<TensorDesc> outputs_;
  int tasks_;
  /// Which of kBias and kPositions may have a gradient. No op has both.
  int summed_;
  bool shared_;
  PartialSums sums_;
};

const bool kAttentionGradProvided = Provide<Grad<Attention>>(
    Backend::kCpu,
    [](const Grad<Attention>&, const Target&, Signature& signature) {
      return ChooseAttentionFormats(signature);
    },
    [](const Grad<Attention>& grad, const Target&, const Signature& signature) {
      const auto kernel = std::make_shared<const AttentionGradKernel>(grad.forward, signature);
      return Kernel{[kernel](const Launch& launch) { kernel->Run(launch); },
                    kernel->workspace_bytes(), IsaName()};
    });

}  // namespace
}  // namespace caffe::core::cpu

#include <numeric>

#include "caffe/backend/attention_problem.hpp"
#include "caffe/backend/cuda/attention/arguments.hpp"
#include "caffe/backend/cuda/attention/attention.hpp"
#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/partials.hpp"
#include "caffe/error.hpp"

namespace caffe::core::cuda {
namespace attention {
namespace {

/// One kernel of either direction, with all its arguments but the pointers.
class PassPlan {
 public:
  PassPlan(const Attention& op, const Target& target, const Signature& s, Pass pass)
      : p_(op, s.in),
        pass_(pass),
        dtype_(target.compute()),
        split_(target.precision == Precision::kFp32),
        has_bias_(s.has_in(Attention::kBias)),
        sums_scores_(pass == Pass::kQueryGrad && s.has_out(Attention::kPositions)),
        depth_(static_cast<int>(RoundUp(std::max(p_.keys.depth, p_.values.depth), 16))) {
    const int* sizes = p_.bias_sizes;
    const auto bias_step = [&](int axis) {
      return sizes[axis] > 1 ? std::reduce(sizes + axis + 1, sizes + 4, 1, std::multiplies()) : 0;
    };
    const auto side = [&](const AttentionProblem::Part& part, int axis) {
      return Side{.tokens = part.tokens,
                  .members = op.window > 0 ? op.window * op.window : part.tokens,
                  .bias_step = bias_step(axis)};
    };
    const auto cyclic = [&](const WindowAxis& axis) {
      return CyclicAxis{Divisor(op.window > 0 ? CeilDiv(axis.size, op.window) : 1), axis.size,
                        axis.lead > 0 ? op.shift : 0};
    };
    a_ = {.own = side(p_.queries, 2),
          .other = side(p_.keys, 3),
          .bias_image_step = bias_step(0),
          .bias_head_step = bias_step(1),
          .scale = static_cast<float>(op.scale),
          .window = Divisor(op.window),
          .down = cyclic(p_.rows),
          .across = cyclic(p_.columns),
          .heads = Divisor(op.heads)};
    if (pass == Pass::kKeyGrad) std::swap(a_.own, a_.other);
    a_.own_chunks = Divisor(CeilDiv(a_.own.members, 16 * warps_));
    a_.teams = a_.items = p_.batch * a_.down.windows.value() * a_.across.windows.value();
    PlaceInSharedMemory();
  }

  /// Whether the kernel takes the problem. Without a GPU, as when kernels are only compiled, it
  /// assumes that there will be room.
  bool Fits() const {
    constexpr int kMostDepth = 128;
    if (p_.keys.depth % 8 != 0 || p_.values.depth % 8 != 0 || depth_ > kMostDepth || a_.scale <= 0)
      return false;
    return GpuCount() == 0 ||
           (CurrentGpuInfo().capability >= 80 &&
            shared_bytes_ <= AttributeOfGpu(cudaDevAttrMaxSharedMemoryPerBlockOptin));
  }

  KernelSource source() const {
    constexpr std::array kPasses = {"kForward", "kQueryGrad", "kKeyGrad"};
    const char* terms = p_.window > 0 ? "kWindow" : has_bias_ ? "kBias" : "kNone";
    return {"caffe/backend/cuda/attention/passes.cuh", "",
            Text("attention::AttentionKernel<", TypeName(dtype_), split_ ? ", true, " : ", false, ",
                 depth_, ", attention::Terms::", terms, ", attention::Pass::",
                 kPasses[static_cast<int>(pass_)], ", ", warps_, ", ", BlocksAtOnce(), '>')};
  }

  /// The workspace holds the means, and then the partial gradients of the positions.
  Kernel Make() const {
    Arguments planned = a_;
    const int team_size = a_.own_chunks.value() * p_.heads;
    if (p_.window > 0) {  // Each block loads the table, and may sum its gradient.
      const int resident = CurrentGpuInfo().multiprocessors * BlocksAtOnce();
      planned.teams = std::clamp(resident / team_size, 1, a_.items);
    }
    const int64_t means = RoundUp(int64_t{p_.batch} * p_.heads * p_.queries.tokens, 4);
    const int table = (2 * p_.window - 1) * (2 * p_.window - 1) * p_.heads;
    const int parts = sums_scores_ ? planned.teams * a_.own_chunks.value() : 0;
    const Grid grid{dim3(planned.teams * team_size), unsigned(32 * warps_), size_t(shared_bytes_)};
    const auto run = [=, plan = *this, kernel = JitKernel(source())](const Launch& launch) {
      Arguments bound = planned;
      plan.Bind(bound, launch);
      if (parts > 0) bound.partials = bound.means + means;
      LaunchCompiled(kernel.get(), grid, launch.stream, bound);
      if (parts == 0) return;
      SumPartials({bound.partials, parts, table}, launch.out(Attention::kPositions), DType::kF32,
                  launch.stream);
    };
    return {run, pass_ == Pass::kForward ? 0 : sizeof(float) * (means + int64_t{parts} * table)};
  }

 private:
  /// As many as the registers allow.
  int BlocksAtOnce() const {
    const auto bytes = static_cast<int>(depth_ * SizeOf(dtype_));
    return bytes > 128 ? 2 : (bytes > 64 ? 3 : 4) + (pass_ == Pass::kKeyGrad ? 0 : 1);
  }

  void PlaceInSharedMemory() {
    const bool swizzled = IsHalf(dtype_) && depth_ == 64;
    const auto row = static_cast<int>(depth_ * SizeOf(dtype_) + (swizzled ? 0 : 16));
    const int64_t span = 2 * p_.window - 1;
    a_.chunks_at = 16 * warps_ * row *
                   (pass_ == Pass::kForward   ? 1
                    : pass_ == Pass::kKeyGrad ? 2
                                              : 3);
    a_.chunk_bytes = 2 * kTokens * row + 1024;
    a_.table_at = a_.chunks_at + a_.chunk_bytes * (a_.other.members > kTokens ? 2 : 1);
    a_.sums_at = a_.table_at + static_cast<int>(RoundUp(4 * span * span, 16));
    a_.sums_pitch = static_cast<int>(RoundUp(a_.other.members, 32)) + 8;
    shared_bytes_ = a_.sums_at + (sums_scores_ ? int64_t{4} * 16 * warps_ * a_.sums_pitch : 0);
  }

  void Bind(Arguments& a, const Launch& launch) const {
    const auto in = [&](const AttentionProblem::Part& part, const void* memory) {
      auto* bytes = static_cast<char*>(const_cast<void*>(memory));
      return Tensor{bytes != nullptr ? bytes + part.first_channel * SizeOf(dtype_) : nullptr,
                    part.all_channels, part.depth};
    };
    const auto input = [&](const auto& part) { return in(part, launch.in(part.operand)); };
    const auto gradient = [&](const auto& part) { return in(part, launch.out(part.operand)); };
    const bool owns_keys = pass_ == Pass::kKeyGrad;
    Side &queries = owns_keys ? a.other : a.own, &keys = owns_keys ? a.own : a.other;
    queries.first = input(p_.queries);
    queries.second = input(p_.result);
    queries.third = in(p_.result, launch.in(Attention::kGradY));
    keys.first = input(p_.keys);
    keys.second = input(p_.values);
    a.bias = launch.in<float>(Attention::kBias);
    a.positions = launch.in<float>(Attention::kPositions);
    if (pass_ == Pass::kForward) {
      a.results[0] = in(p_.result, launch.out());
      a.log_sums = launch.out<float>(Attention::kLogSums);
      return;
    }
    a.results[0] = gradient(owns_keys ? p_.keys : p_.queries);
    a.results[1] = gradient(p_.values);
    a.log_sums = const_cast<float*>(launch.in<float>(Attention::kGradLogSums));
    a.means = static_cast<float*>(launch.workspace);
  }

  AttentionProblem p_;
  Pass pass_;
  DType dtype_;
  bool split_, has_bias_, sums_scores_;
  int depth_, warps_ = 4;
  int64_t shared_bytes_ = 0;
  Arguments a_{};
};

std::vector<PassPlan> PassesOf(const Op& op, const Target& target, const Signature& s) {
  if (op.Is<Attention>()) return {{op.As<Attention>(), target, s, Pass::kForward}};
  const Attention& forward = op.As<Grad<Attention>>().forward;
  return {{forward, target, s, Pass::kQueryGrad}, {forward, target, s, Pass::kKeyGrad}};
}

/// The gradient needs more of everything, so it is never taken without the forward direction.
bool ChooseAttention(const Op& op, const Target& target, Signature& s) {
  constexpr int kWidestWindow = 32;
  const bool forward = op.Is<Attention>();
  if (AnyEmpty(s) || (!forward && s.has_out(Attention::kBias)) ||
      (forward ? op.As<Attention>() : op.As<Grad<Attention>>().forward).window > kWidestWindow) {
    return false;
  }
  ArrangeImages(s.in, target.compute(),
                {Attention::kQueries, Attention::kKeys, Attention::kValues, Attention::kDy,
                 Attention::kGradY});
  if (forward) {
    ArrangeImages(s.out, target.compute(), {Attention::kY});
  } else {
    ArrangeImages(s.out, target.compute(),
                  {Attention::kQueries, Attention::kKeys, Attention::kValues});
  }
  return std::ranges::all_of(PassesOf(op, target, s), &PassPlan::Fits);
}

Kernel MakeAttention(const Op& op, const Target& target, const Signature& s) {
  std::vector<Kernel> passes;
  for (const PassPlan& plan : PassesOf(op, target, s)) passes.push_back(plan.Make());
  const auto run = [passes](const Launch& launch) {
    for (const Kernel& pass : passes) pass.run(launch);
  };
  return {run, passes.front().workspace_bytes};
}

const bool kAttentionProvided =
    Provide<Attention>(Backend::kCuda, ChooseAttention, MakeAttention) &&
    Provide<Grad<Attention>>(Backend::kCuda, ChooseAttention, MakeAttention);

}  // namespace
}  // namespace attention

std::vector<KernelSource> AttentionSources(const Op& op, const Target& target,
                                           const Signature& signature) {
  std::vector<KernelSource> sources;
  for (const attention::PassPlan& plan : attention::PassesOf(op, target, signature))
    sources.push_back(plan.source());
  return sources;
}

}  // namespace caffe::core::cuda

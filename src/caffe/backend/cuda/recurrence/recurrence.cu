// A Recurrence on a GPU: the faster of one persistent kernel, and two kernels for each step.
#include "caffe/backend/cuda/formats.hpp"
#include "caffe/backend/cuda/packs.cuh"
#include "caffe/backend/cuda/recurrence/persistent.hpp"
#include "caffe/backend/reference/recurrence_steps.hpp"

namespace caffe::core::cuda {
namespace {

/// Flags and states are fp32.
bool ChooseSequences(const Target& target, Signature& signature, bool backward) {
  for (auto* operands : {&signature.in, &signature.out}) {
    for (TensorDesc& desc : *operands) desc = desc.Plain(target.compute());
  }
  MakePlain(DType::kF32, {&signature.in[Recurrence::kFlags]});
  for (int state = 0; !backward && Recurrence::kFirstH + state < std::ssize(signature.in);
       ++state) {
    MakePlain(DType::kF32, {&signature.in[Recurrence::kFirstH + state],
                            &signature.out[Recurrence::kLastH + state]});
  }
  return !AnyEmpty(signature);
}

Kernel TuneRecurrence(const Recurrence& op, bool backward, const Target& target,
                      const Signature& signature) {
  const Candidate by_steps = [&] {
    return WithType(target.compute(), [&]<typename T>(T) {
      Kernel kernel = reference::MakeRecurrenceSteps<T, float>(op, backward, target, signature);
      kernel.note = "for each step";
      return kernel;
    });
  };
  const std::vector<Candidate> persistent = PersistentRecurrences(op, backward, target.compute());
  if (persistent.empty()) return *by_steps();
  const std::vector<Family> families = {{"persistent", [&] { return persistent; }, 3},
                                        {"a product", [&] { return std::vector{by_steps}; }}};
  const auto rows = static_cast<double>(op.steps * op.streams);
  return Tune(backward ? "recurrence backward" : "recurrence", target, signature,
              2 * rows * static_cast<double>(signature.in[Recurrence::kWeights].shape.count()),
              [&](int halvings) { return halvings == 0 ? families : std::vector<Family>(); });
}

const bool kRecurrenceOnGpuProvided =
    Provide<Recurrence>(
        Backend::kCuda,
        [](const Recurrence&, const Target& target, Signature& signature) {
          return ChooseSequences(target, signature, /*backward=*/false);
        },
        [](const Recurrence& op, const Target& target, const Signature& signature) {
          return TuneRecurrence(op, /*backward=*/false, target, signature);
        }) &&
    Provide<Grad<Recurrence>>(
        Backend::kCuda,
        [](const Grad<Recurrence>&, const Target& target, Signature& signature) {
          return ChooseSequences(target, signature, /*backward=*/true);
        },
        [](const Grad<Recurrence>& op, const Target& target, const Signature& signature) {
          return TuneRecurrence(op.forward, /*backward=*/true, target, signature);
        });

}  // namespace
}  // namespace caffe::core::cuda

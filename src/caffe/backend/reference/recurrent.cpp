#include "caffe/backend/reference/recurrence_steps.hpp"

namespace caffe::core::reference {

static Kernel MakeRecurrence(const Recurrence& op, bool backward, const Target& target,
                             const Signature& operands) {
  Target in_full = target;
  in_full.precision = Precision::kFp32;
  Kernel kernel = target.real == DType::kF64
                      ? MakeRecurrenceSteps<double, double>(op, backward, in_full, operands)
                      : MakeRecurrenceSteps<float, float>(op, backward, in_full, operands);
  kernel.note = "reference";
  return kernel;
}

constexpr auto kChoosePlainSequences = [](const auto&, const Target& target, Signature& operands) {
  MakePlain(target, operands);
  return true;
};

[[maybe_unused]] static const bool kRecurrenceProvided =
    Provide<Recurrence>(Backend::kReference, kChoosePlainSequences,
                        [](const Recurrence& op, const Target& target, const Signature& operands) {
                          return MakeRecurrence(op, /*backward=*/false, target, operands);
                        }) &&
    Provide<Grad<Recurrence>>(
        Backend::kReference, kChoosePlainSequences,
        [](const Grad<Recurrence>& op, const Target& target, const Signature& operands) {
          return MakeRecurrence(op.forward, /*backward=*/true, target, operands);
        });

}  // namespace caffe::core::reference

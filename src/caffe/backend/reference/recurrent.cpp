#include "caffe/backend/reference/recurrence_steps.hpp"

namespace caffe::core::reference {

static Kernel MakeRecurrence(const Recurrence& op, bool backward, const Target& target,
                             const Signature& operands) {
  Kernel kernel = target.real == DType::kF64
                      ? MakeRecurrenceSteps<double, double>(op, backward, target, operands)
                      : MakeRecurrenceSteps<float, float>(op, backward, target, operands);
  kernel.note = "reference";
  return kernel;
}

[[maybe_unused]] static const bool kRecurrenceProvided =
    ProvidePlainRecurrence(Backend::kReference, MakeRecurrence);

}  // namespace caffe::core::reference

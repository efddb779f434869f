#include "caffe/train/update/loss_scaler.hpp"

#include "caffe/backend/tally.hpp"

namespace caffe::core {

void LossScaler::Apply(std::span<BlobBase* const> losses) {
  const Device device = ModeDevice();
  for (const BlobBase* loss : losses) {
    Storage& diff = loss->diff_storage();
    ApplyLossScale(device, diff.dtype(), diff.Modify(device), loss->count(), OnDevice());
  }
}

void LossScaler::Remove(std::span<BlobBase* const> blobs) {
  const Device device = ModeDevice();
  for (const BlobBase* blob : blobs) {
    Storage& diff = blob->diff_storage();
    if (diff.zero()) continue;
    RemoveLossScale(device, diff.dtype(), diff.Modify(device), blob->count(), OnDevice());
  }
}

void LossScaler::RemoveFromGradients(std::span<BlobBase* const> parameters) {
  Remove(parameters);
  const float none = 1;
  Poke(ModeDevice(), &OnDevice()->applied, &none, sizeof(none));
}

GradientScaling LossScaler::CheckOverflow(std::span<BlobBase* const> parameters) {
  overflow_check_.task() = {.loss_scale = &state_};
  for (BlobBase* parameter : parameters) overflow_check_.task().parameters.push_back({parameter});
  overflow_check_.Run();
  return overflow_check_.ReadScaling().value_or(GradientScaling());
}

}  // namespace caffe::core

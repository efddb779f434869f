#pragma once

#include <span>

#include "caffe/train/update/updater.hpp"

namespace caffe::core {

/// Keeps the gradients of an fp16 net within fp16's range. The scale lives on the device, where the
/// update adjusts it, so the host never has to know it.
class LossScaler {
 public:
  LossScaler() { set({}); }

  /// Multiplies the diffs of the net's losses by the scale, before a pass.
  void Apply(std::span<BlobBase* const> losses);
  /// Divides diffs by that same scale, even if the update has changed it since.
  void Remove(std::span<BlobBase* const> blobs);
  /// Divides the parameters' diffs by the scale, and tells the update not to do so again.
  void RemoveFromGradients(std::span<BlobBase* const> parameters);
  /// For an update that is not an Updater: looks for an overflow, and adjusts the scale. Waits.
  GradientScaling CheckOverflow(std::span<BlobBase* const> parameters);

  /// Waits for the GPU.
  LossScale get() { return *static_cast<const LossScale*>(state_.Read(Device::kCpu)); }
  void set(const LossScale& scale) {
    *static_cast<LossScale*>(state_.Modify(Device::kCpu)) = scale;
  }
  /// For Updater::Task.
  Storage* storage() { return &state_; }

 private:
  LossScale* OnDevice() { return static_cast<LossScale*>(state_.Modify(ModeDevice())); }

  Storage state_{sizeof(LossScale), DType::kU8};
  Updater overflow_check_;
};

}  // namespace caffe::core

#pragma once

#include <optional>
#include <span>
#include <vector>

#include "caffe/backend/update.hpp"
#include "caffe/blob.hpp"
#include "caffe/compiler/runtime/launcher.hpp"
#include "caffe/compiler/runtime/storage.hpp"
#include "caffe/model/mode_device.hpp"

namespace caffe::core {

/// The update of a list of parameters, as Work that can end a pass. It reads each gradient in the
/// format that the pass left it in, and refreshes the packed copy of each weight that the pass
/// read, so nothing is converted between two steps.
class Updater : public Work {
 public:
  struct Parameter {
    BlobBase* blob = nullptr;
    /// With 0, the gradient only counts towards the norm; the weights and history are left alone.
    float lr_mult = 0;
    float decay_mult = 0;
    BlobBase* history[2] = {};
    /// Takes the place of the blob's diff, as the mean over ranks does.
    std::optional<PackedTensor> gradient;
  };

  /// What the next run does.
  struct Task {
    std::vector<Parameter> parameters;
    UpdateRule rule = UpdateRule::kGradient;
    UpdateSettings settings;
    /// The largest joint norm of the gradients; negative for any.
    float clip = -1;
    /// A LossScale, to be adjusted by whether the gradients have overflowed; or null.
    Storage* loss_scale = nullptr;
    /// While it is raised, or one of these losses of the same pass is not finite, nothing moves.
    const LossAlarm* alarm = nullptr;
    std::span<BlobBase* const> losses;
    bool move_weights = true;
    /// Whether the diffs get the amounts of the update.
    bool keep_update = false;
  };

  Task& task() { return task_; }

  void Bind(Fingerprint& fingerprint) override;
  void Enqueue(Stream stream, Trace* trace) override;
  void Finish() override;
  /// Calls Bind, Enqueue and Finish, outside any pass.
  void Run();

  /// In the device's memory. Null unless the last run clipped or had a loss scale.
  const GradientScaling* scaling() const { return job_.scaling; }
  /// Waits for the device, and copies the gradient scaling to the host.
  std::optional<GradientScaling> ReadScaling() const;

 private:
  /// What the device's memory holds, with a copy of it on the host to tell when it must change.
  struct DeviceState {
    Device device = Device::kCpu;
    Buffer settings, tensors, chunks, partial_sums, scaling, trust;
    std::optional<UpdateSettings> known_settings;
    std::vector<UpdateTensor> known_tensors;
  };

  UpdateTensor BindParameter(const Parameter& parameter) const;
  void BindLosses(Fingerprint& fingerprint);
  void SendChanges(std::vector<UpdateTensor> tensors);

  Task task_;
  DeviceState on_device_;
  UpdateJob job_;
};

}  // namespace caffe::core

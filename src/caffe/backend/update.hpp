// The kernels that update all of a net's parameters at once. What they work on is a table in the
// device's memory, so a CUDA graph that holds them stays good while the table's contents change.
#pragma once

#include "caffe/base/tensor_desc.hpp"
#include "caffe/device/device.hpp"
#include "caffe/ops/update_rule.hpp"

namespace caffe::core {

/// A tensor in any real type, and any Layout that is not opaque.
struct PackedTensor {
  void* data = nullptr;
  DType dtype = DType::kNone;
  /// A block of 1 is plain, and then the other three are not used.
  uint32_t block = 1, blocks = 1, channels = 1, pixels = 1;

  bool operator==(const PackedTensor&) const = default;
};

/// The work of one block of threads: up to kSize elements of one tensor, in Caffe's order.
struct alignas(8) UpdateChunk {
  static constexpr uint32_t kSize = 4096;
  uint32_t tensor, begin;
};

/// One parameter. Bare pointers are plain arrays of the net's type. On the CPU all tensors are.
struct UpdateTensor {
  /// Null data stands for zeros.
  PackedTensor gradient;
  /// Null for a parameter that only counts towards the norm.
  void* weights = nullptr;
  void* history[2] = {};
  /// If not null, gets the amount of the update. It may be the gradient's memory.
  void* update = nullptr;
  /// If it has data, gets the new weights too.
  PackedTensor packed_weights;
  uint32_t count = 0;
  float lr_mult = 0, decay_mult = 0;
  /// Whether LARS scales its step. Biases and the like keep SGD's.
  bool adapts = false;
  /// Whether every pointer is a multiple of 16.
  bool aligned = false;
  uint32_t first_chunk = 0;

  CAFFE_HOST_DEVICE uint32_t chunk_count() const {
    return (count + UpdateChunk::kSize - 1) / UpdateChunk::kSize;
  }

  bool operator==(const UpdateTensor&) const = default;
};

/// The kernels' argument. It points to the device's memory.
struct UpdateJob {
  UpdateRule rule = UpdateRule::kSgd;
  /// The net's type: kF32 or kF64.
  DType real = DType::kF32;
  /// If false, the weights are only read.
  bool move_weights = true;
  const UpdateSettings* settings = nullptr;
  const UpdateTensor* tensors = nullptr;
  const UpdateChunk* chunks = nullptr;
  uint32_t tensor_count = 0, chunk_count = 0;

  /// The sums of squares of each chunk. Null unless `trust` or `scaling` needs them.
  SquareSums* partial_sums = nullptr;
  /// For each tensor, LARS's factor on its rate. Null for other rules.
  double* trust = nullptr;
  /// Null if the gradients' joint norm is not needed. `clip` and `scale` are used only with it.
  GradientScaling* scaling = nullptr;
  float clip = -1;
  LossScale* scale = nullptr;

  /// If this is not null and has been raised, the update is skipped.
  const LossAlarm* alarm = nullptr;
  /// Scalar losses of the pass that this update ends, which the alarm knows nothing of yet.
  static constexpr uint32_t kMostLosses = 8;
  const void* losses[kMostLosses] = {};
  uint32_t loss_count = 0;

  /// Whether the weights are to stay as they are. `T` is the net's type.
  template <typename T>
  CAFFE_HOST_DEVICE bool Skips() const {
    bool skips = alarm != nullptr && alarm->raised;
    for (uint32_t i = 0; i < kMostLosses; ++i) {
      if (i < loss_count) skips |= !std::isfinite(*static_cast<const T*>(losses[i]));
    }
    return skips || (scaling != nullptr && scaling->overflowed_at != 0);
  }
};

/// Each first computes the gradients' joint norm if the job asks for it, adding in a fixed order,
/// and then updates the parameters.
void UpdateOnCpu(const UpdateJob& job);
/// Only in builds with CUDA.
void UpdateOnGpu(const UpdateJob& job, Stream stream);

}  // namespace caffe::core

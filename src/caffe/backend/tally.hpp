// Small kernels with which a solver adds up losses and scores on either device, without waiting for
// it. They run on the main stream. Arrays are plain, and of the type `real`: kF32 or kF64.
#pragma once

#include "caffe/base/tensor_desc.hpp"
#include "caffe/device/device.hpp"
#include "caffe/ops/loss/softmax.hpp"
#include "caffe/ops/update_rule.hpp"

namespace caffe::core {

/// Writes `factor` times the dot product of `a` and `b` to `*sum`, or adds it. If it is not finite,
/// and `alarm` is neither null nor raised yet, that becomes `report`.
void TallyDot(Device device, DType real, const void* a, const void* b, int64_t count, double* sum,
              bool accumulate, LossAlarm* alarm = nullptr, const LossAlarm& report = {},
              double factor = 1);
/// sums[i] += factor * values[i]
void TallyEach(Device device, DType real, const void* values, int64_t count, double* sums,
               double factor);
/// Takes `count` shares of a batch's labels: one of all that count, or `by_class` one of each
/// class's. Adds the number of labels that each is a share of to `totals`, and that share of them
/// to `hits`.
void TallyShares(Device device, DType real, const void* shares, int64_t count, bool by_class,
                 const void* labels, int64_t label_count, LabelRule rule, double* hits,
                 double* totals);

/// A piece of a parameter, and of its average.
struct AveragedRun {
  static constexpr int kSize = 2048;
  const void* weights;
  void* average;
  int64_t count;

  bool operator==(const AveragedRun&) const = default;
};
/// Moves each average by `share` of the way to its weight. `runs` is on the device.
void TallyAverages(Device device, DType real, const AveragedRun* runs, int64_t count, double share);
void SwapElements(Device device, DType real, void* a, void* b, int64_t count);

/// Multiplies by `scale->next`, and notes that in `scale->applied`.
void ApplyLossScale(Device device, DType real, void* values, int64_t count, LossScale* scale);
/// Divides by `scale->applied`.
void RemoveLossScale(Device device, DType real, void* values, int64_t count,
                     const LossScale* scale);

}  // namespace caffe::core

#pragma once

#include <string>
#include <vector>

#include "caffe/data_position.hpp"
#include "caffe/net.hpp"
#include "caffe/train/solver/loss_tracker.hpp"

namespace caffe::core {

/// Finds the layer at which a loss stopped being finite. While training goes well, it only notes
/// where the data layers are. Afterwards it takes them back, and runs the faulty pass again one
/// layer at a time, on the weights that the LossAlarm has kept from changing.
template <typename Dtype>
class FaultFinder {
 public:
  /// Call it before a run of iterations.
  void Watch(Net<Dtype>& net);
  /// Call it before the first pass of each iteration.
  void Mark(int iteration);

  /// Each returns a sentence that names a layer. `key` is that of the alarm's pass.
  std::string ExplainLoss(const LossAlarm& alarm, uint64_t key) const;
  /// Empty if the parameters' diffs do not tell.
  std::string ExplainGradients() const;

 private:
  static constexpr int kMarks = LossTracker::kRingLength + 1;

  std::string Replay(const LossAlarm& alarm, uint64_t key) const;
  /// `top` of `layer` is the first that holds `value`, which is not finite.
  std::string Describe(int layer, int top, double value) const;

  Net<Dtype>* net_ = nullptr;
  /// The data layers that can go back, each with its index.
  std::vector<std::pair<SeekableData*, int>> readers_;
  /// Where they were at the start of each of the last iterations.
  std::vector<DataPosition> positions_[kMarks];
};

}  // namespace caffe::core

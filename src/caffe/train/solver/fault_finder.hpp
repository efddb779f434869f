#pragma once

#include <functional>
#include <string>
#include <vector>

#include "caffe/data_position.hpp"
#include "caffe/net.hpp"
#include "caffe/train/solver/loss_ledger.hpp"

namespace caffe::core {

/// Finds the layer at which a loss stopped being finite. While training goes well, it only notes
/// where the data layers are. Afterwards it takes them back, and runs the faulty pass again one
/// layer at a time, on the weights that the LossAlarm has kept from changing.
template <typename Dtype>
class FaultFinder {
 public:
  /// Before a run of iterations.
  void Watch(Net<Dtype>& net);
  /// Before the first pass of each. `step` is the schedule's.
  void Mark(int iteration, int step);
  /// The step of one of the last iterations.
  int StepAt(int iteration) const { return MarkOf(iteration).step; }

  /// Each returns a sentence that names a layer. `key` is that of the alarm's pass.
  std::string ExplainLoss(const LossAlarm& alarm, uint64_t key) const;
  /// Empty if the parameters' diffs do not tell.
  std::string ExplainGradients() const;

 private:
  static constexpr int kMarks = LossLedger::kRingLength + 1;
  struct Start {
    int step = 0;
    std::vector<DataPosition> positions;
  };

  const Start& MarkOf(int iteration) const { return starts_[iteration % kMarks]; }
  std::string Replay(const LossAlarm& alarm, uint64_t key) const;
  /// `top` of `layer` is the first that holds `value`, which is not finite.
  std::string Describe(int layer, int top, double value) const;

  Net<Dtype>* net_ = nullptr;
  /// With the indices of their layers.
  std::vector<std::pair<SeekableData*, int>> readers_;
  Start starts_[kMarks];
};

}  // namespace caffe::core

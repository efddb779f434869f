#pragma once

#include <span>
#include <vector>

#include "caffe/backend/tally.hpp"
#include "caffe/device/memory.hpp"
#include "caffe/net.hpp"

namespace caffe::core {

/// The exponential moving average of a net's learnable parameters, BatchNorm's statistics among
/// them.
class WeightAverage {
 public:
  /// `averages` has a blob for each parameter, or none. They and the net must outlive this.
  template <typename Dtype>
  WeightAverage(const Net<Dtype>& net, std::span<const shared_ptr<Blob<Dtype>>> averages) {
    for (size_t i = 0; i < averages.size(); ++i)
      pairs_.push_back({net.learnable_params()[i], averages[i].get()});
  }

  /// Takes in the weights that an iteration has left. Early ones decay faster, so that the weights
  /// of the start do not linger.
  void Update(double decay, int iteration);
  /// Swaps the values of the weights and their averages.
  void Exchange() const;

 private:
  struct Pair {
    BlobBase *weights, *average;
  };

  std::vector<Pair> pairs_;
  /// What `table_` holds.
  std::vector<AveragedRun> runs_;
  Buffer table_;
};

}  // namespace caffe::core

#pragma once

#include <memory>
#include <span>

#include "caffe/comm/communicator.hpp"
#include "caffe/net.hpp"
#include "caffe/net/gradient_buckets.hpp"
#include "caffe/train/solver/control_requests.hpp"

namespace caffe::core {

/// One rank's part in data-parallel training: what a Solver does together with the others.
/// Whatever talks to them must be called by all.
class Replica {
 public:
  /// `description` stands for the solver and its nets. Throws RankError, on every rank, unless all
  /// have the same. The net must outlive this.
  template <typename Dtype>
  Replica(std::unique_ptr<Communicator> ranks, Net<Dtype>& net, const SolverParameter& solver,
          const std::string& description);
  ~Replica();

  Communicator& ranks() const { return *ranks_; }
  GradientBuckets& buckets() const { return *buckets_; }

  /// Before a run of steps, which are `lean`, and in which callbacks may look on.
  void BeginSteps(bool lean, bool watched);
  /// Whether buckets are sent during the backward pass.
  bool overlaps() const { return overlaps_; }

  /// Leaves the mean of the ranks' gradients in the diffs, outside any pass.
  void AverageGradients();
  /// Gives every rank the data of rank 0's blobs.
  void Broadcast(std::span<BlobBase* const> blobs);
  /// The ranks whose data of these blobs is not bit for bit that of rank 0.
  std::vector<int> RanksThatDiffer(std::span<BlobBase* const> blobs);
  /// What any rank has been asked to do.
  ControlRequests Agree(const ControlRequests& own);

 private:
  std::unique_ptr<Communicator> ranks_;
  Executor& executor_;
  std::unique_ptr<GradientBuckets> buckets_;
  bool layer_wise_;
  bool layers_exchange_ = false;
  bool overlaps_ = false;
};

}  // namespace caffe::core

#pragma once

#include "caffe/blob.hpp"

namespace caffe {

/// A layer that needs the number of images in a batch, which the shapes of its bottoms do not tell.
class BatchFollower {
 public:
  virtual ~BatchFollower() = default;

  /// Its net calls this after set-up. `batch` is the blob at which the chain of first bottoms
  /// starts.
  virtual void FollowBatch(const BlobBase& batch) = 0;
};

}  // namespace caffe

#pragma once

#include <vector>

#include "caffe/data_position.hpp"
#include "caffe/train/ranks/replica.hpp"

namespace caffe::core {

/// The batches of one test that this rank runs. Together the ranks run those that rank 0 would
/// have run alone, with its weights. If the net cannot be shared out, rank 0 does run them all.
class TestShare {
 public:
  /// `replica` may be null. `trained` is the net that the ranks keep alike. `batch_size` is 0
  /// unless the tops may hold a shorter batch.
  template <typename Dtype>
  TestShare(Replica* replica, const Net<Dtype>& net, const Net<Dtype>& trained, int batches,
            int batch_size);

  /// This rank runs batches [first, end).
  int first() const { return first_; }
  int end() const { return end_; }
  /// The most that any rank runs.
  int rounds() const { return rounds_; }

  /// Leaves the data layers where the whole test would have.
  void Finish();

 private:
  struct Reader {
    SeekableData* layer;
    int batch_size;
    DataPosition start;
  };

  void SeekBatch(int batch);

  std::vector<Reader> readers_;
  int batches_, first_ = 0, end_, rounds_;
};

}  // namespace caffe::core

#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <vector>

#include "caffe/data/source.hpp"
#include "caffe/data/transform.hpp"
#include "caffe/data/worker_pool.hpp"

namespace caffe::core {

/// A batch as it crosses the bus: a Placement for each sample, then a cell of equal size for each
/// sample's image, still as bytes.
struct PackedBatch {
  int size = 0;
  /// Of one sample's output.
  ImageShape shape;
  size_t cell_bytes = 0;

  size_t CellOffset(int sample) const {
    return RoundUp(size * sizeof(Placement), kChunkBytes) + sample * cell_bytes;
  }
  size_t bytes() const { return CellOffset(size); }
};

struct Sampling {
  int batch_size = 1;
  /// With a record's epoch and index, decides its crop and mirror.
  uint64_t seed = 0;
  /// This reader takes every `ranks`-th record, from record `rank` on.
  int rank = 0, ranks = 1;
  /// The most that may decode at once. The batches do not depend on it.
  int threads = 1;
};

/// Turns a Source's records into packed batches, going round it for ever. Its errors name the
/// record.
class BatchLoader {
 public:
  /// Decodes the first record, without using it up.
  BatchLoader(std::unique_ptr<Source> source, std::shared_ptr<const Transform> transform,
              const Sampling& sampling);

  const Transform& transform() const { return *transform_; }
  /// What the first record says that the first batch will be.
  const PackedBatch& first_batch() const { return first_batch_; }
  /// That of the last record read.
  int64_t epoch() const { return epoch_; }

  /// Packs the next batch into the memory that `room` returns for a number of bytes. A batch with a
  /// bad record is used up by its Error. Once `stop` is requested, the result is unfinished.
  PackedBatch Load(const std::function<std::byte*(size_t)>& room, const std::stop_token& stop);

 private:
  void Step(Record* record);
  void Read(Record& record);
  /// The record's sample, and the shape of its output.
  std::pair<Sample, ImageShape> Decode(const Record& record) const;
  PackedBatch Plan(const Sample& first, const ImageShape& output) const;
  /// Returns false if the sample's elements are too wide for its cell.
  bool Pack(const Sample& sample, int position, const PackedBatch& batch, std::byte* memory) const;

  std::unique_ptr<Source> source_;
  std::shared_ptr<const Transform> transform_;
  Sampling sampling_;
  int64_t epoch_ = 0, index_ = 0;
  int to_skip_;
  std::vector<Record> records_;
  /// Whether records_[0] is the one that the constructor read.
  bool peeked_ = true;
  PackedBatch first_batch_;
  WorkerPool pool_;
};

}  // namespace caffe::core

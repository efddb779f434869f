#pragma once

#include <memory>
#include <optional>
#include <stop_token>
#include <vector>

#include "caffe/data/pipeline/batch_item.hpp"
#include "caffe/data/pipeline/staging.hpp"
#include "caffe/data/source/image_cache.hpp"
#include "caffe/data/source/sampler.hpp"

namespace caffe::core {

/// A batch as it is uploaded: a Placement for each sample, their Warps, Filters, masks and
/// labels if they have any, and then the pixels that are needed of each image, still as bytes. On
/// the GPU, those that nvJPEG decodes come last.
struct PackedBatch {
  int size = 0;
  /// The shape of one sample's output.
  ImageShape shape;
  /// 0 if each sample has just its Placement's label.
  int label_count = 0;
  /// If not 0, the labels are this many rows of ObjectColumn instead.
  int object_rows = 0;
  /// If not 0, there are masks, of every so many rows and columns, and the labels are the heights
  /// and widths of the images.
  int mask_step = 0;
  /// Offsets in bytes from the start of the batch; 0 for a part that is absent.
  size_t warps = 0, labels = 0;
  size_t host_bytes = 0, device_bytes = 0;
  /// The epoch of the last sample.
  int64_t epoch = 0;

  /// Of the images, the masks if there are any, and the labels.
  std::vector<std::vector<int>> top_shapes() const {
    const std::vector images{size, shape.channels, shape.height, shape.width};
    if (mask_step == 0) return {images, label_shape()};
    return {images, {size, 1, shape.height / mask_step, shape.width / mask_step}, {size, 1, 1, 2}};
  }
  std::vector<int> label_shape() const {
    if (object_rows > 0) return {1, 1, object_rows, kObjectColumns};
    return label_count == 0 ? std::vector{size} : std::vector{size, label_count};
  }
};

/// Turns a Source's records into packed batches, epoch after epoch. Its errors name the
/// record. One thread at a time may use it, except as noted.
class BatchLoader {
 public:
  BatchLoader(std::unique_ptr<Source> source, std::shared_ptr<const Transform> transform,
              const Sampler& sampler, const LoaderOptions& reading);

  /// Makes the cache and the decoder for the current GPU, or for the CPU. It must come first.
  void UseDevice(Device device);
  const DataPosition& position() const { return sampler_.position; }
  void Seek(const DataPosition& position) { sampler_.position = position; }

  /// Makes Load refuse a label that a float would round.
  void RequireFloatLabels() { float_labels_ = true; }
  /// Gives each image a fixed number of rows for its objects, as Yolov3 reads them.
  void UseYoloRows() { yolo_rows_ = true; }
  /// See SeekableData.
  Epoch CountEpoch() { return {source_->CountUpTo(Source::kAll), options_.batch_size}; }
  void CutBatchesAtEpochs();
  /// Gives each class of the source the label that its name has in `names`. Throws Error if that
  /// lacks a class with records, unless it lacks them all: then they get the labels after its own.
  void UseClasses(const std::vector<std::string>& names);
  const std::vector<std::string>& classes() const { return classes_; }
  const SampleOrder& order() const { return order_; }

  /// Predicts the shapes of the next batch from its first record, and keeps the position.
  PackedBatch Peek();
  /// Packs the next batch into `memory`. A batch with a bad record is used up by its Error. Once
  /// `stop` is requested, the result is unfinished.
  PackedBatch Load(Staging& memory, const std::stop_token& stop);
  /// What was wrong with each record that has been skipped since the last call.
  std::vector<std::string> TakeSkipped() { return std::exchange(skipped_, {}); }

  // Another thread may call these during Load.
  const Transform& transform() const { return *transform_; }
  /// What Placements' origins count from, if not from the batch.
  const std::byte* cached_images() const { return cache_ ? cache_->base() : nullptr; }
  /// What would make it faster.
  std::string Advice() const;

 private:
  Source& active_source() const { return cache_ ? *cache_ : *source_; }
  /// Prepares new records until there are `size` good ones, the first `kept` among them.
  void Gather(int kept, int size, const std::stop_token& stop);
  /// Throws the error of one of the first `size` items, or moves those to skip to the end. Returns
  /// how many are left.
  int DropBadRecords(int size);
  /// The shapes of a batch that starts with the first `known` items.
  PackedBatch Shapes(int known) const;
  void RequireAlike(const BatchItem& item) const;
  void RequireExactLabels(const BatchItem& item) const;
  PackedBatch LayOut();
  /// False if nvJPEG has handed some items over to libjpeg, so that the layout is out of date.
  bool WriteAllPixels(const PackedBatch& batch, const Staging& memory, const std::stop_token& stop);
  void WriteHeader(const PackedBatch& batch, std::byte* memory) const;
  void WriteObjects(float* rows) const;
  std::span<const std::unique_ptr<BatchItem>> batch_items() const {
    return std::span(items_).first(size_);
  }
  /// How many threads would be worth waking for a batch like the first `size` items.
  int UsefulThreads(int size) const;

  std::unique_ptr<Source> source_;
  std::shared_ptr<const Transform> transform_;
  Sampler sampler_;
  LoaderOptions options_;
  WorkerPool pool_;
  SampleOrder order_;
  bool float_labels_ = false, yolo_rows_ = false;
  /// If not 0, batches end where epochs of this many records do.
  int64_t cut_at_ = 0;
  /// Of the batch that is being loaded.
  int size_;
  std::vector<std::string> classes_;
  /// The label for each of the source's own; empty if they stay as they are.
  std::vector<int> new_labels_;

  std::optional<int> gpu_;
  std::unique_ptr<ImageCache> cache_;
  std::unique_ptr<JpegRouter> router_;

  std::vector<std::unique_ptr<BatchItem>> items_;
  std::vector<std::string> skipped_;
  int threads_ = 1;
};

}  // namespace caffe::core

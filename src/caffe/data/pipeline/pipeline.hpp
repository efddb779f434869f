#pragma once

#include "caffe/blob.hpp"
#include "caffe/data/pipeline/prefetcher.hpp"
#include "caffe/data/pipeline/stall_meter.hpp"

namespace caffe::core {

/// The net's end of the input pipeline: it turns prefetched batches into tops, and keeps the log.
/// A change of device or of position starts the prefetching afresh.
class Pipeline {
 public:
  /// Runs at least `depth` batches ahead. `device` is where they are expected to go. Throws what
  /// is wrong with the first record.
  static std::shared_ptr<Pipeline> Start(std::string name, std::unique_ptr<BatchLoader> loader,
                                         size_t depth, Device device);

  /// The shapes of a batch, as predicted from the first record.
  const PackedBatch& expected() const { return expected_; }
  const SampleOrder& order() const { return loader_->order(); }
  const std::vector<std::string>& classes() const { return loader_->classes(); }
  /// See BatchLoader::UseClasses.
  void UseClasses(const std::vector<std::string>& names);
  /// The position of the batch that Deliver gives next.
  const DataPosition& position() const { return position_; }
  void Seek(const DataPosition& position);
  /// See SeekableData.
  Epoch CountEpoch();
  void CutBatchesAtEpochs();
  int64_t skipped() const { return skipped_; }

  /// Reshapes and writes the tops, of which only the first is needed, or throws what loading the
  /// batch threw. It may wait for the background thread; on a GPU it only enqueues work.
  template <typename Real>
  void Deliver(Device device, const std::vector<Blob<Real>*>& top);

 private:
  using Clock = StallMeter::Clock;
  static constexpr int kOnCpu = -1, kNowhere = -2;

  Pipeline(std::string name, std::unique_ptr<BatchLoader> loader, size_t depth, Device device);
  ~Pipeline();

  /// Whether this is a copy in a forked child, where the threads do not exist.
  bool in_forked_child() const;
  void RefuseForkedChild() const;
  void MoveTo(Device device);
  void Prefetch(Device device);
  /// Waits for the next batch. Unless it failed, `packed` is set to its memory on the device.
  Prefetcher::Slot& Await(Device device, const std::byte*& packed);
  template <typename Real>
  void Write(const PackedBatch& batch, const std::byte* packed, Device device,
             const std::vector<Blob<Real>*>& top);
  void Report(const Prefetcher::Slot& slot);
  void ReportStall(const StallMeter::Report& report) const;

  std::string name_;
  std::unique_ptr<BatchLoader> loader_;
  size_t depth_;
  int forks_at_start_;
  PackedBatch expected_;
  DataPosition position_;

  /// The GPU that the loader works for, or one of the two constants.
  int place_ = kNowhere;
  Buffer gpu_constants_;
  std::unique_ptr<Prefetcher> prefetcher_;

  std::optional<StallMeter> meter_;
  int64_t delivered_ = 0, skipped_ = 0;
  std::optional<int64_t> reported_epoch_;
  Clock::time_point next_restart_line_;
};

}  // namespace caffe::core

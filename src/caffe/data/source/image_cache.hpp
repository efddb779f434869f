#pragma once

#include <vector>

#include "caffe/data/pipeline/worker_pool.hpp"
#include "caffe/data/source/source.hpp"
#include "caffe/device/memory.hpp"

namespace caffe::core {

/// All of another Source, decoded. The pixels that Read returns lie on the cache's device.
class ImageCache final : public Source {
 public:
  /// Throws Error if the images do not fit, or, unless they are to be skipped, for a corrupt one.
  ImageCache(Source& source, const LoaderOptions& reading, Device device, WorkerPool& pool);

  /// An address on the device, for offsets to start from.
  const std::byte* base() const { return blocks_.empty() ? nullptr : blocks_[0].data<std::byte>(); }

  int64_t CountUpTo(int64_t limit) override {
    return std::min<int64_t>(std::ssize(entries_), limit);
  }
  Payload Read(Record& record) const override;
  Channels channels() const override { return channels_; }
  std::string Describe(const Record& record) const override { return entries_[record.entry].place; }

 private:
  struct Entry {
    Payload payload;
    std::string place;
    /// Why it could not be read, if so.
    std::string failure;
  };

  static Entry Fetch(const Source& source, Record& record);
  /// Moves the pixels of the entries from `first` on into one new block.
  void Store(size_t first);

  Device device_;
  Channels channels_;
  std::vector<Entry> entries_;
  std::vector<Buffer> blocks_;
  size_t bytes_ = 0;
};

}  // namespace caffe::core

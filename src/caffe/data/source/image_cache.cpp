#include "caffe/data/source/image_cache.hpp"

#include <unistd.h>

#include "caffe/common.hpp"

namespace caffe::core {

static size_t CachedBytes(const Sample& pixels) {
  return pixels.values == nullptr
             ? 0
             : RoundUp(pixels.shape.count() * SizeOf(pixels.dtype), kChunkBytes);
}

ImageCache::ImageCache(Source& source, const LoaderOptions& reading, Device device,
                       WorkerPool& pool)
    : device_(device), channels_(source.channels()) {
  constexpr size_t kBlockBytes = size_t{32} << 20;
  constexpr int kRecordsPerThread = 8;
  std::vector<Record> records(kRecordsPerThread * reading.threads);
  size_t stored = 0;
  size_t waiting_bytes = 0;
  for (bool more = true; more;) {
    const int64_t first = std::ssize(entries_);
    int count = 0;
    for (Record& record : records) {
      record.entry = first + count;
      if (source.CountUpTo(record.entry + 1) <= record.entry) break;
      source.Locate(record);
      ++count;
    }
    more = count == std::ssize(records);
    entries_.resize(first + count);
    pool.ForEach(count, reading.threads, [&](int i) {
      const Entry& entry = entries_[first + i] = Fetch(source, records[i]);
      if (entry.failure.empty() || reading.skip_corrupt) return;
      throw FileError(entry.place, ": ", entry.failure);
    });
    for (int i = 0; i < count; ++i)
      waiting_bytes += CachedBytes(entries_[first + i].payload.pixels);
    if (waiting_bytes < kBlockBytes && more) continue;
    Store(std::exchange(stored, entries_.size()));
    waiting_bytes = 0;
  }
  LOG_IF(INFO, Caffe::root_solver())
      << "Cached " << entries_.size() << " records, decoded on the CPU, in "
      << CeilDiv(bytes_, 1 << 20) << " MiB of " << (device == Device::kGpu ? "GPU" : "host")
      << " memory";
}

ImageCache::Entry ImageCache::Fetch(const Source& source, Record& record) {
  Entry entry;
  try {
    Payload payload = source.Read(record);
    Sample pixels = source.DecodeRecord(record, payload);
    if (!pixels.owner)
      pixels = ReducedCopy(pixels, 1, {0, 0, pixels.shape.width, pixels.shape.height});
    entry.payload = {.pixels = pixels,
                     .label = payload.label,
                     .labels = payload.labels,
                     .objects = payload.objects,
                     .mask = payload.mask};
  } catch (const Error& error) {
    entry.failure = error.what();
  }
  entry.place = source.Describe(record);
  return entry;
}

void ImageCache::Store(size_t first) {
  const std::span entries = std::span(entries_).subspan(first);
  size_t bytes = 0;
  for (const Entry& entry : entries) bytes += CachedBytes(entry.payload.pixels);
  const auto too_large = [&] {
    return Error("the data set does not fit in ", device_ == Device::kGpu ? "GPU" : "host",
                 " memory: its first ", entries_.size(), " images take ", (bytes_ + bytes) >> 20,
                 " MiB when decoded; leave out `cache`");
  };
  const Buffer host(Device::kCpu, bytes);
  Buffer block = host;
  if (device_ == Device::kGpu) {
    try {
      block = Buffer(Device::kGpu, bytes);
    } catch (const DeviceError&) {
      throw too_large();
    }
  } else if ((bytes_ + bytes) / sysconf(_SC_PAGESIZE) > sysconf(_SC_PHYS_PAGES) / 4 * 3) {
    throw too_large();  // The system would rather promise the memory, and kill the process later.
  }
  size_t offset = 0;
  for (Entry& entry : entries) {
    Sample& pixels = entry.payload.pixels;
    if (pixels.values == nullptr) continue;
    pixels = CopyDensely(pixels, host.data<std::byte>() + offset);
    pixels.values = block.data<std::byte>() + offset;
    offset += CachedBytes(pixels);
  }
  if (device_ == Device::kGpu) {
    Upload(block.data(), host.data(), bytes);
    Synchronize();
  }
  blocks_.push_back(block);
  bytes_ += bytes;
}

Payload ImageCache::Read(Record& record) const {
  const Entry& entry = entries_[record.entry];
  if (!entry.failure.empty()) throw FileError(entry.failure);
  return entry.payload;
}

}  // namespace caffe::core

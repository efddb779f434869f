#include "caffe/data/batch_loader.hpp"

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstring>
#include <utility>

#include "caffe/error.hpp"

namespace caffe::core {
namespace {

/// Copies the crop of `sample` to `cell`, and returns the strides that it has there.
Strides CopyCrop(const Sample& sample, const Crop& crop, std::byte* cell) {
  const size_t element = SizeOf(sample.dtype);
  const bool planar = sample.strides.column == 1;
  const int row_length = crop.shape.width * sample.strides.column;
  const auto* const values = static_cast<const std::byte*>(sample.values);
  for (int c = 0; c < (planar ? crop.shape.channels : 1); ++c) {
    for (int y = 0; y < crop.shape.height; ++y, cell += row_length * element) {
      std::memcpy(cell, values + sample.strides.At(c, crop.top + y, crop.left) * element,
                  row_length * element);
    }
  }
  return planar ? Strides::Planar(crop.shape) : Strides{1, row_length, sample.strides.column};
}

/// How many threads are worth waking: more for decoding than for a plain copy.
int UsefulThreads(const Sample& first, int batch_size) {
  const size_t bytes_per_thread = first.owner ? size_t{16} << 10 : size_t{2} << 20;
  return static_cast<int>(
      std::min<size_t>(first.bytes() * batch_size / bytes_per_thread, batch_size));
}

}  // namespace

BatchLoader::BatchLoader(std::unique_ptr<Source> source, std::shared_ptr<const Transform> transform,
                         const Sampling& sampling)
    : source_(std::move(source)),
      transform_(std::move(transform)),
      sampling_(sampling),
      to_skip_(sampling.rank),
      records_(1) {
  Read(records_[0]);
  const auto [first, output] = Decode(records_[0]);
  first_batch_ = Plan(first, output);
}

void BatchLoader::Step(Record* record) {
  while (!source_->Next(record)) {
    source_->Rewind(++epoch_);
    index_ = 0;
  }
  if (record != nullptr) std::tie(record->epoch, record->index) = std::pair(epoch_, index_);
  ++index_;
}

void BatchLoader::Read(Record& record) {
  for (; to_skip_ > 0; --to_skip_) Step(nullptr);
  Step(&record);
  to_skip_ = sampling_.ranks - 1;
}

std::pair<Sample, ImageShape> BatchLoader::Decode(const Record& record) const {
  try {
    Sample sample = source_->Decode(record);
    const ImageShape output = transform_->OutputShape(sample.shape);
    return {std::move(sample), output};
  } catch (const FileError& error) {
    throw FileError(source_->Describe(record), ": ", error.what());
  } catch (const std::exception& error) {
    throw Error(source_->Describe(record), ": ", error.what());
  }
}

PackedBatch BatchLoader::Plan(const Sample& first, const ImageShape& output) const {
  if (output.count() > INT_MAX / sampling_.batch_size) {
    throw Error("a batch of ", sampling_.batch_size, " images of ", output,
                " is too large; a blob holds at most ", INT_MAX, " values");
  }
  // An image goes whole, with one copy, unless most of it would be cropped away.
  const size_t cropped = output.count() * SizeOf(first.dtype);
  const size_t cell = first.bytes() <= cropped + cropped / 2 ? first.bytes() : cropped;
  return {sampling_.batch_size, output, static_cast<size_t>(RoundUp(cell, kChunkBytes))};
}

bool BatchLoader::Pack(const Sample& sample, int position, const PackedBatch& batch,
                       std::byte* memory) const {
  const Record& record = records_[position];
  const Crop crop =
      transform_->ChooseCrop(sample.shape, Philox(sampling_.seed, record.epoch, record.index));
  std::byte* const cell = memory + batch.CellOffset(position);
  Placement placement = transform_->Place(sample, crop);
  if (sample.bytes() <= batch.cell_bytes) {
    std::memcpy(cell, sample.values, sample.bytes());
  } else if (crop.shape.count() * SizeOf(sample.dtype) <= batch.cell_bytes) {
    const Sample trimmed{crop.shape, CopyCrop(sample, crop, cell), sample.dtype};
    const Placement moved =
        transform_->Place(trimmed, {.shape = crop.shape, .mirror = crop.mirror});
    placement.origin = moved.origin;
    placement.strides = moved.strides;
  } else {
    return false;
  }
  placement.origin += cell - memory;
  std::memcpy(memory + position * sizeof(Placement), &placement, sizeof(Placement));
  return true;
}

PackedBatch BatchLoader::Load(const std::function<std::byte*(size_t)>& room,
                              const std::stop_token& stop) {
  const int size = sampling_.batch_size;
  records_.resize(size);
  for (int i = std::exchange(peeked_, false) ? 1 : 0; i < size; ++i) Read(records_[i]);

  const std::pair<Sample, ImageShape> first = Decode(records_[0]);
  PackedBatch batch = Plan(first.first, first.second);
  const int threads = std::min(sampling_.threads, UsefulThreads(first.first, size));
  const auto pack_all = [&] {
    std::byte* const memory = room(batch.bytes());
    std::atomic<bool> all_fit = true;
    pool_.ForEach(size, threads, [&](int i) {
      if (stop.stop_requested()) return;
      const auto [sample, output] = i == 0 ? first : Decode(records_[i]);
      if (output != batch.shape) {
        throw Error(source_->Describe(records_[i]), ": the image is ", sample.shape, ", but ",
                    source_->Describe(records_[0]), " in the same batch is ", first.first.shape,
                    "; resize or crop them to one shape, or use a batch_size of 1");
      }
      if (!Pack(sample, i, batch, memory)) all_fit = false;
    });
    return all_fit.load();
  };
  if (!pack_all()) {
    // Floats came after bytes.
    batch.cell_bytes *= sizeof(float);
    pack_all();
  }
  return batch;
}

}  // namespace caffe::core

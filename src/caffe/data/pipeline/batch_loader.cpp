#include "caffe/data/pipeline/batch_loader.hpp"

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstring>
#include <map>
#include <utility>

#include "caffe/common.hpp"
#include "caffe/format/exact_label.hpp"

namespace caffe::core {

using Route = BatchItem::Route;

constexpr int kYoloObjects = 300, kYoloColumns = 5;

/// Rows of the class, counted from the first that is not the background, the centre and the size.
static void WriteYoloRows(const Objects& objects, float* rows) {
  std::fill_n(rows, kYoloObjects * kYoloColumns, 0);
  for (const auto& [box, label, instance, difficult] : objects) {
    rows = std::ranges::copy(std::array{static_cast<float>(label - 1), box.centre(0), box.centre(1),
                                        box.side(0), box.side(1)},
                             rows)
               .out;
  }
}

static std::string MessageOf(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& cause) {
    return cause.what();
  }
}

BatchLoader::BatchLoader(std::unique_ptr<Source> source, std::shared_ptr<const Transform> transform,
                         const Sampler& sampler, const LoaderOptions& reading)
    : source_(std::move(source)),
      transform_(std::move(transform)),
      sampler_(sampler),
      options_(reading),
      order_{source_->name(), sampler.shuffle ? SampleOrder::kAllRecords : SampleOrder::kNone,
             source_->CountUpTo(sampler.shuffle ? Source::kAll : 2), reading.skip_corrupt},
      size_(reading.batch_size),
      classes_(source_->classes()) {}

void BatchLoader::UseClasses(const std::vector<std::string>& names) {
  std::map<std::string, int> labels;
  for (int i = 0; i < std::ssize(names); ++i) labels[names[i]] = i;
  const std::vector<std::string> own = source_->classes();
  const bool disjoint =
      std::ranges::none_of(own, [&](const auto& name) { return labels.contains(name); });
  LOG_IF(WARNING, disjoint && Caffe::root_solver())
      << source_->name() << " has none of the training classes, so its labels start at "
      << names.size();
  std::vector<std::string> classes = names;
  std::vector<int> new_labels;
  for (int i = 0; i < std::ssize(own); ++i) {
    const auto [found, unknown] = labels.emplace(own[i], classes.size());
    if (unknown && !disjoint && source_->HasLabel(i)) {
      throw FileError(source_->name(), " has the class \"", own[i],
                      "\", but the training images do not; remove it, or add it to them");
    }
    if (unknown) classes.push_back(own[i]);
    new_labels.push_back(found->second);
  }
  classes_ = std::move(classes);
  new_labels_ = std::move(new_labels);
}

void BatchLoader::CutBatchesAtEpochs() {
  if (options_.skip_corrupt) throw Error("with skip_corrupt, it cannot tell where its data ends");
  cut_at_ = CountEpoch().records;
}

void BatchLoader::UseDevice(Device device) {
  items_.clear();
  cache_.reset();
  gpu_ = device == Device::kGpu ? std::optional(CurrentGpu()) : std::nullopt;
  router_ = std::make_unique<JpegRouter>(options_, device);
  if (options_.cache) cache_ = std::make_unique<ImageCache>(*source_, options_, device, pool_);
}

void BatchLoader::Gather(int kept, int size, const std::stop_token& stop) {
  while (std::ssize(items_) < size) items_.push_back(std::make_unique<BatchItem>());
  Source& source = active_source();
  while (kept < size && !stop.stop_requested()) {
    for (int i = kept; i < size; ++i) {
      items_[i]->record.slot = i;
      items_[i]->draw = sampler_.Next(source, items_[i]->record);
    }
    pool_.ForEach(size - kept, threads_, [&](int i) {
      if (stop.stop_requested()) return;
      items_[kept + i]->Prepare(source, *transform_, *router_, cache_ != nullptr);
    });
    if (!stop.stop_requested()) kept = DropBadRecords(size);
  }
}

int BatchLoader::DropBadRecords(int size) {
  const size_t most_skipped = 1000 + size_t{10} * options_.batch_size;
  int kept = 0;
  for (int i = 0; i < size; ++i) {
    BatchItem& item = *items_[i];
    if (!item.error) {
      std::swap(items_[kept++], items_[i]);
      continue;
    }
    const std::exception_ptr error = std::exchange(item.error, nullptr);
    if (!item.corrupt || !options_.skip_corrupt) std::rethrow_exception(error);
    skipped_.push_back(MessageOf(error));
    if (skipped_.size() > most_skipped) {
      throw FileError("skip_corrupt gave up after ", most_skipped,
                      " bad records for one batch; the first was ", TakeSkipped().front());
    }
  }
  return kept;
}

PackedBatch BatchLoader::Shapes(int known) const {
  const BatchItem& first = *items_[0];
  PackedBatch batch{size_, first.framing.output, static_cast<int>(first.payload.labels.size())};
  if (std::max<int64_t>(batch.shape.count(), batch.label_count) > INT_MAX / batch.size) {
    throw Error("a batch of ", batch.size, " images of ", batch.shape,
                " is too large; a blob holds at most ", INT_MAX, " values");
  }
  if (const auto& rules = transform_->masks()) batch.mask_step = rules->step;
  if (!first.payload.objects) return batch;
  if (yolo_rows_) {
    batch.label_count = kYoloObjects * kYoloColumns;
    return batch;
  }
  size_t rows = 0;
  for (const auto& item : std::span(items_).first(known)) rows += item->framing.objects.size();
  if (rows > INT_MAX / kObjectColumns) throw Error("a batch of ", rows, " objects is too large");
  batch.object_rows = std::max(static_cast<int>(rows), 1);
  return batch;
}

void BatchLoader::RequireAlike(const BatchItem& item) const {
  const BatchItem& first = *items_[0];
  const auto differs = [&](const std::string& own, const std::string& other, const char* advice) {
    return Error(active_source().Describe(item.record), ": the image ", own, ", but ",
                 active_source().Describe(first.record), " in the same batch ", other, "; ",
                 advice);
  };
  if (item.payload.objects.has_value() != first.payload.objects.has_value()) {
    throw differs(item.payload.objects ? "has a `type`" : "has no `type`",
                  first.payload.objects ? "has one" : "has none",
                  "anno_type: BBOX in annotated_data_param gives one to all");
  }
  if (item.framing.output != first.framing.output) {
    throw differs(
        Text("is ", item.image), Text("is ", first.image),
        item.image.channels != first.image.channels
            ? "force_color or force_gray gives encoded images the same channels"
        : transform_->like_ssd()
            ? "give them one shape by resize_param, or use a batch_size of 1"
            : "resize and crop them to one shape in transform_param, or use a batch_size of 1");
  }
  if (item.payload.labels.size() != first.payload.labels.size()) {
    throw differs(Text("has ", item.payload.labels.size(), " `labels`"),
                  Text("has ", first.payload.labels.size()), "all need the same number");
  }
}

void BatchLoader::RequireExactLabels(const BatchItem& item) const {
  try {
    for (const Object& object : item.framing.objects) RequireExactLabel<float>(object.label);
    if (const size_t count = item.framing.objects.size(); yolo_rows_ && count > kYoloObjects)
      throw Error("it has ", count, " objects; yolo_data_type: 1 has room for ", kYoloObjects);
    const Payload& payload = item.payload;
    if (float_labels_ && payload.labels.empty() && !payload.objects) {
      RequireExactLabel<float>(payload.label);
    }
  } catch (const Error& error) {
    throw FileError(active_source().Describe(item.record), ": ", error.what());
  }
}

PackedBatch BatchLoader::LayOut() {
  constexpr size_t kGpuAlignment = 256;
  PackedBatch batch = Shapes(size_);
  batch.epoch = batch_items().back()->draw.epoch;
  size_t end = 0;
  const auto take = [&](size_t bytes, size_t alignment = kChunkBytes) {
    const size_t start = RoundUp(end, alignment);
    end = start + bytes;
    return start;
  };
  take(batch.size * sizeof(Placement));
  if (transform_->warps()) batch.warps = take(batch.size * sizeof(Warp));
  if (batch.label_count > 0) batch.labels = take(sizeof(float) * batch.size * batch.label_count);
  if (batch.object_rows > 0)
    batch.labels = take(sizeof(float) * kObjectColumns * batch.object_rows);
  for (const auto& item : batch_items()) {
    RequireAlike(*item);
    RequireExactLabels(*item);
    if (transform_->warps()) item->framing.warp.filters = take(item->framing.filters.size());
    if (item->payload.mask.values != nullptr)
      item->framing.warp.mask.start = take(item->framing.mask_region.area());
    if (item->route != Route::kNvJpeg) item->offset = take(item->buffer_bytes());
  }
  batch.host_bytes = end;
  for (const auto& item : batch_items()) {
    if (item->route == Route::kNvJpeg) item->offset = take(item->buffer_bytes(), kGpuAlignment);
  }
  batch.device_bytes = end;
  return batch;
}

bool BatchLoader::WriteAllPixels(const PackedBatch& batch, const Staging& memory,
                                 const std::stop_token& stop) {
  // nvJPEG's kernels leave the entropy decoding of up to 50 images to the CPU.
  constexpr size_t kLeastPerLane = 56;
  std::vector<BatchItem*> on_cpu;
  std::vector<BatchItem*> on_gpu;
  for (const auto& item : batch_items()) {
    if (item->route != Route::kCache)
      (item->route == Route::kNvJpeg ? on_gpu : on_cpu).push_back(item.get());
  }
  // The longest first, so that the threads finish together.
  if (threads_ > 1) std::ranges::sort(on_cpu, std::greater(), &BatchItem::effort);
  const int lanes = on_gpu.empty() ? 0
                                   : static_cast<int>(std::clamp<size_t>(
                                         on_gpu.size() / kLeastPerLane, 1, GpuJpegDecoder::kLanes));
  std::atomic<bool> fell_back = false;
  const auto run_lane = [&](int lane) {
    SelectGpu(*gpu_);
    std::byte* const device = memory.AwaitDevice();
    std::vector<GpuJpegDecoder::Job> jobs;
    for (size_t i = lane; i < on_gpu.size(); i += lanes) jobs.push_back(on_gpu[i]->GpuJob(device));
    if (router_->gpu()->Decode(lane, batch.shape.channels, jobs)) return;
    LOG_FIRST_N(WARNING, 1) << "nvJPEG failed on one of " << jobs.size()
                            << " files; libjpeg decodes such groups instead";
    for (size_t i = lane; i < on_gpu.size(); i += lanes) on_gpu[i]->route = Route::kLibJpeg;
    fell_back = true;
  };
  // The lanes' threads mostly sleep, so they come on top of the others.
  pool_.ForEach(lanes + static_cast<int>(on_cpu.size()), lanes + threads_, [&](int i) {
    if (stop.stop_requested()) return;
    i < lanes ? run_lane(i) : on_cpu[i - lanes]->WritePixels(active_source(), memory.host());
  });
  if (batch.mask_step > 0)
    pool_.ForEach(size_, threads_, [&](int i) { items_[i]->WriteMask(memory.host()); });
  return !fell_back;
}

void BatchLoader::WriteHeader(const PackedBatch& batch, std::byte* memory) const {
  for (int n = 0; n < batch.size; ++n) {
    const BatchItem& item = *items_[n];
    Placement& placement = reinterpret_cast<Placement*>(memory)[n];
    placement = item.Place(*transform_, cached_images());
    if (!new_labels_.empty()) placement.label = new_labels_[placement.label];
    if (batch.warps != 0) reinterpret_cast<Warp*>(memory + batch.warps)[n] = item.framing.warp;
    float* const labels = reinterpret_cast<float*>(memory + batch.labels) + n * batch.label_count;
    std::ranges::copy(item.payload.labels, labels);
    if (yolo_rows_ && item.payload.objects) WriteYoloRows(item.framing.objects, labels);
    std::ranges::copy(item.framing.filters, memory + item.framing.warp.filters);
  }
  if (batch.object_rows > 0) WriteObjects(reinterpret_cast<float*>(memory + batch.labels));
}

void BatchLoader::WriteObjects(float* rows) const {
  std::fill_n(rows, kObjectColumns, -1);  // Stays if there are none.
  for (int n = 0; n < size_; ++n) {
    for (const Object& object : items_[n]->framing.objects) {
      rows[kObjectImage] = static_cast<float>(n);
      rows[kObjectClass] = static_cast<float>(object.label);
      rows[kObjectInstance] = static_cast<float>(object.instance);
      std::ranges::copy(object.box.edge, rows + kObjectBox);
      rows[kObjectDifficult] = object.difficult ? 1 : 0;
      rows += kObjectColumns;
    }
  }
}

int BatchLoader::UsefulThreads(int size) const {
  // In bytes copied, which is what the cheapest records cost.
  constexpr int64_t kWorkPerThread = 1 << 20;
  constexpr int64_t kWorkPerDecodedValue = 64;
  constexpr int64_t kWorkPerFilterByte = 8;
  int64_t work = 0;
  for (const auto& item : std::span(items_).first(size)) {
    if (!cache_) work += item->image.count() * (item->decodes ? kWorkPerDecodedValue : 1);
    if (!cache_) work += item->payload.mask.shape.count() * kWorkPerDecodedValue;
    work += std::ssize(item->framing.filters) * kWorkPerFilterByte;
  }
  return static_cast<int>(
      std::clamp<int64_t>(work / size * options_.batch_size / kWorkPerThread, 1, options_.threads));
}

PackedBatch BatchLoader::Peek() {
  const DataPosition start = position();
  Gather(0, 1, {});
  Seek(start);
  skipped_.clear();
  threads_ = UsefulThreads(1);
  return Shapes(1);
}

PackedBatch BatchLoader::Load(Staging& memory, const std::stop_token& stop) {
  const int64_t left = cut_at_ > 0 ? cut_at_ - position().records % cut_at_ : Source::kAll;
  const int size = size_ = static_cast<int>(std::min<int64_t>(options_.batch_size, left));
  for (int kept = 0;;) {
    Gather(kept, size, stop);
    if (stop.stop_requested()) return {};
    threads_ = UsefulThreads(size);
    const PackedBatch batch = LayOut();
    memory.Reserve(batch.host_bytes, batch.device_bytes);
    const bool laid_out = WriteAllPixels(batch, memory, stop);
    if (stop.stop_requested()) return {};
    // Damage that only decoding finds is rare, so the batch simply starts over without the record.
    kept = DropBadRecords(size);
    if (kept < size || !laid_out) continue;
    WriteHeader(batch, memory.host());
    return batch;
  }
}

std::string BatchLoader::Advice() const {
  if (cache_) return "use larger batches";
  std::string advice = options_.threads < WorkerPool::ThreadsPerRank(Caffe::solver_count())
                           ? Text("raise `threads` from ", options_.threads)
                           : Text("give it more cores than ", options_.threads);
  if (const std::string decoder = router_->Advice(); !decoder.empty()) advice += ", " + decoder;
  return Text(advice, ", store the images smaller, or set `", source_->cache_setting(),
              ": true` if they fit");
}

}  // namespace caffe::core

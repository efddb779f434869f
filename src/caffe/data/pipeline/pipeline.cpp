#include "caffe/data/pipeline/pipeline.hpp"

#include <pthread.h>

#include <climits>
#include <utility>

#include "caffe/data/pipeline/overwrite.hpp"
#include "caffe/data/pipeline/setup.hpp"

namespace caffe::core {
namespace {

/// How many forks lie between the first pipeline's process and this one.
int ForkDepth() {
  static int depth = 0;
  [[maybe_unused]] static const int kRegistered = pthread_atfork(nullptr, nullptr, [] { ++depth; });
  return depth;
}

/// The format in which the net reads `images`, if the transform can write it; otherwise plain.
TensorDesc OutputFormat(Device device, const Storage& images, const Shape& shape) {
  const TensorDesc format = images.PreferredFormat(device, shape);
  const bool rounds =
      device == Device::kGpu && images.dtype() == DType::kF32 && IsHalf(format.dtype);
  const bool writable = (format.dtype == images.dtype() || rounds) &&
                        format.stored_count() / shape.batch() <= INT_MAX;
  return writable ? format : format.Plain(images.dtype());
}

}  // namespace

std::shared_ptr<Pipeline> Pipeline::Start(std::string name, std::unique_ptr<BatchLoader> loader,
                                          size_t depth, Device device) {
  return {new Pipeline(std::move(name), std::move(loader), depth, device),
          [](const Pipeline* pipeline) {
            // A forked child would wait for ever for threads that it does not have.
            if (!pipeline->in_forked_child()) delete pipeline;
          }};
}

Pipeline::Pipeline(std::string name, std::unique_ptr<BatchLoader> loader, size_t depth,
                   Device device)
    : name_(std::move(name)),
      loader_(std::move(loader)),
      depth_(depth),
      forks_at_start_(ForkDepth()),
      position_(loader_->position()) {
  MoveTo(device);
  expected_ = loader_->Peek();
  Prefetch(device);
}

Pipeline::~Pipeline() {
  LOG_IF(WARNING, skipped_ > 0) << "Layer " << name_ << " skipped corrupt records " << skipped_
                                << " times in all";
}

bool Pipeline::in_forked_child() const { return ForkDepth() != forks_at_start_; }

void Pipeline::RefuseForkedChild() const {
  if (!in_forked_child()) return;
  throw Error("the process has forked since this layer was set up; make the net after the fork");
}

void Pipeline::Seek(const DataPosition& position) {
  RefuseForkedChild();
  RequireValid(position);
  if (position == position_) return;
  prefetcher_.reset();
  position_ = position;
  reported_epoch_.reset();
}

void Pipeline::UseClasses(const std::vector<std::string>& names) {
  RefuseForkedChild();
  if (names == classes()) return;
  prefetcher_.reset();
  loader_->UseClasses(names);
}

Epoch Pipeline::CountEpoch() {
  RefuseForkedChild();
  prefetcher_.reset();
  return loader_->CountEpoch();
}

void Pipeline::CutBatchesAtEpochs() {
  RefuseForkedChild();
  prefetcher_.reset();
  loader_->CutBatchesAtEpochs();
}

void Pipeline::MoveTo(Device device) {
  const int place = device == Device::kGpu ? CurrentGpu() : kOnCpu;
  if (place == place_) return;
  prefetcher_.reset();
  gpu_constants_ = {};
  place_ = kNowhere;
  loader_->UseDevice(device);
  place_ = place;
}

void Pipeline::Prefetch(Device device) {
  if (prefetcher_) return;
  meter_.reset();
  delivered_ = 0;
  loader_->Seek(position_);
  prefetcher_ = std::make_unique<Prefetcher>(*loader_, device, depth_,
                                             expected_.size * expected_.shape.count());
}

Prefetcher::Slot& Pipeline::Await(Device device, const std::byte*& packed) {
  // Timing a wait costs a GPU microseconds, which would show in the steps of a small net.
  constexpr int64_t kSmallBatchValues = 1 << 20;
  constexpr int kSmallBatchStride = 13;
  const bool small =
      device == Device::kGpu && expected_.size * expected_.shape.count() < kSmallBatchValues;
  const int stride = small ? kSmallBatchStride : 1;
  const bool timed = meter_ && delivered_ % stride == 0 && !prefetcher_->ready();
  if (timed) meter_->BeginWait(Clock::now());
  Prefetcher::Slot& slot = prefetcher_->Front();
  if (!slot.error) packed = slot.memory.BeginUse();
  if (timed) meter_->EndWait(Clock::now(), stride);
  // The first passes go into filling the ring and planning the net, and say nothing of the rest.
  constexpr int kWarmUpBatches = 3;
  if (++delivered_ == kWarmUpBatches) meter_.emplace(device, Clock::now());
  return slot;
}

template <typename Real>
void Pipeline::Write(const PackedBatch& batch, const std::byte* packed, Device device,
                     const std::vector<Blob<Real>*>& top) {
  const std::vector<std::vector<int>> shapes = batch.top_shapes();
  for (size_t i = 0; i < top.size(); ++i) top[i]->Reshape(shapes.at(i));
  Blob<Real>& images = *top[0];
  const auto values_of = [&](size_t i) {
    return i < top.size() ? Overwrite(*top[i], device) : nullptr;
  };
  const TensorDesc format = OutputFormat(device, images.data_storage(), Shape(images.shape()));
  const std::byte* const cached = loader_->cached_images();
  const TransformJob<Real> job{
      .placements = reinterpret_cast<const Placement*>(packed),
      .warps = batch.warps != 0 ? reinterpret_cast<const Warp*>(packed + batch.warps) : nullptr,
      .filters = packed,
      .images = cached != nullptr ? cached : packed,
      .batch = batch.size,
      .shape = batch.shape,
      .block = format.layout.block,
      .out = images.data_storage().Write(device, format),
      .labels = values_of(shapes.size() - 1),
      .label_count = batch.label_count,
      .listed_labels = reinterpret_cast<const float*>(packed + batch.labels),
      .batch_labels = batch.object_rows * kObjectColumns,
      .masks = batch.mask_step > 0 ? values_of(1) : nullptr,
      .mask_step = batch.mask_step};
  const Transform& transform = loader_->transform();
  const std::span<const Real> constants = transform.constants<Real>();
  if (device == Device::kCpu) return TransformOnCpu(transform.WithConstants(job, constants.data()));

  if (gpu_constants_.size() != constants.size_bytes()) {
    gpu_constants_ = Buffer(Device::kGpu, constants.size_bytes());
    Upload(gpu_constants_.data(), constants.data(), constants.size_bytes());
  }
#ifndef CPU_ONLY
  TransformOnGpu(transform.WithConstants(job, gpu_constants_.data<const Real>()), format.dtype);
#endif
}

void Pipeline::Report(const Prefetcher::Slot& slot) {
  constexpr int kNamedSkips = 100;
  for (const std::string& message : slot.skipped) {
    ++skipped_;
    LOG_IF(WARNING, skipped_ <= kNamedSkips || skipped_ % kNamedSkips == 0)
        << "Skipped a corrupt record (" << skipped_ << " so far): " << message;
  }
  const Clock::time_point now = Clock::now();
  if (!slot.error) {
    const bool restarted = slot.batch.epoch > reported_epoch_.value_or(slot.batch.epoch);
    reported_epoch_ = slot.batch.epoch;
    if (restarted && Caffe::root_solver() && now >= next_restart_line_) {
      LOG(INFO) << "Restarting data prefetching from start.";
      next_restart_line_ = now + std::chrono::seconds(10);
    }
  }
  if (!meter_) return;
  if (const auto report = meter_->Review(now)) ReportStall(*report);
}

void Pipeline::ReportStall(const StallMeter::Report& report) const {
  constexpr double kMegabyte = 1e6;
  const auto disk = static_cast<int64_t>(report.disk_bytes_per_second / kMegabyte);
  LOG(INFO)
      << "Waiting for data " << std::lround(100 * report.share) << "% of the time (layer " << name_
      << (Caffe::solver_count() > 1 ? Text(", rank ", Caffe::solver_rank()) : "")
      << "). To speed it up, " << loader_->Advice() << '.'
      << (disk > 0
              ? Text(" It reads ", disk,
                     " MB/s from disk: if that is the disk's limit, move the data to a faster one.")
              : "");
}

template <typename Real>
void Pipeline::Deliver(Device device, const std::vector<Blob<Real>*>& top) {
  RefuseForkedChild();
  MoveTo(device);
  Prefetch(device);
  const std::byte* packed = nullptr;
  Prefetcher::Slot& slot = Await(device, packed);
  if (!slot.error) {
    // If this fails, for want of memory say, the batch stays for the next call.
    Write(slot.batch, packed, device, top);
    slot.memory.EndUse();
  }
  Report(slot);
  position_ = slot.next;
  // Taken, so that this thread frees it: ThreadSanitizer cannot see an exception's reference count.
  const std::exception_ptr error = std::exchange(slot.error, nullptr);
  prefetcher_->Pop();
  if (error) std::rethrow_exception(error);
}

template void Pipeline::Deliver(Device, const std::vector<Blob<float>*>&);
template void Pipeline::Deliver(Device, const std::vector<Blob<double>*>&);

}  // namespace caffe::core

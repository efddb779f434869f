#include "caffe/compiler/runtime/storage.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <utility>

#include "caffe/backend/kernel.hpp"
#include "caffe/base/scope_guards.hpp"
#include "caffe/device/on_gpu.hpp"
#include "caffe/error.hpp"

namespace caffe::core {

void Storage::RequireKept() {
  if (discarded()) throw Error(discard_reason_);
  Realize();
}

uint64_t Storage::NewVersion() {
  static std::atomic<uint64_t> next{1};
  return next.fetch_add(1, std::memory_order_relaxed);
}

static std::mutex observers_mutex;

void Storage::AddObserver(Observer& observer, Device device) {
  const std::scoped_lock lock(observers_mutex);
  if (!zero() && !deferred() && !held_on(device)) ValidCanonical(device);
  observers_.push_back(&observer);
}

void Storage::RemoveObserver(Observer& observer) {
  const std::scoped_lock lock(observers_mutex);
  std::erase(observers_, &observer);
}

void Storage::AnnounceChanges(std::span<Storage* const> storages) {
  // First, since computing them may read the copies of other observers.
  for (Storage* storage : storages) {
    if (!storage->observers_.empty()) storage->Realize();
  }
  std::vector<ByteCopy> copies;
  std::exception_ptr failure;
  try {
    for (Storage* storage : storages) {
      while (!storage->observers_.empty()) storage->observers_.back()->BeforeChange(copies);
    }
  } catch (...) {
    failure = std::current_exception();
  }
  if (!copies.empty()) CopyOnGpu(copies);
  if (failure) std::rethrow_exception(failure);
}

void Storage::Invalidate() {
  if (!observers_.empty()) {
    Realize();
    // A user may change the host's copy with any GPU current.
    OnGpu(gpu_id_, [this] { AnnounceChanges(std::array{this}); });
  }
  version_ = NewVersion();
  host_.valid = host_.read = gpu_.valid = gpu_.read = false;
  for (Copy& copy : natives_) copy.valid = copy.read = copy.written = false;
  discard_reason_.clear();
  compute_ = nullptr;
}

bool Storage::IsCanonical(Device device, const TensorDesc& desc) const {
  // GPU kernels need 16-byte alignment, which memory adopted from a user may lack.
  const bool usable =
      device == Device::kCpu || reinterpret_cast<uintptr_t>(gpu_.buffer.data()) % 16 == 0;
  return usable && desc.plain() && desc.dtype == dtype_;
}

size_t Storage::gpu_bytes() const {
  size_t total = gpu_.buffer.size();
  for (const Copy& copy : natives_) total += copy.device == Device::kGpu ? copy.buffer.size() : 0;
  return total;
}

bool Storage::zero() const {
  return !host_.valid && !gpu_.valid && !deferred() && std::ranges::none_of(natives_, &Copy::valid);
}

bool Storage::held_on(Device device) const {
  const auto holds = [&](const Copy& copy) { return copy.valid && copy.device == device; };
  return canonical(device).valid || std::ranges::any_of(natives_, holds);
}

void Storage::RequireCurrentGpu() const {
  if (gpu_id_ < 0 || gpu_id_ == CurrentGpu()) return;
  throw DeviceError(
      "a blob that is on GPU ", gpu_id_, " cannot be used on GPU ", CurrentGpu(),
      "; select its GPU in this thread, or copy it: nets on different GPUs cannot share blobs");
}

void Storage::ClaimGpu() {
  RequireCurrentGpu();
  if (gpu_id_ < 0) gpu_id_ = CurrentGpu();
}

Storage::Copy& Storage::AllocateCanonical(Device device) {
  if (device == Device::kGpu) ClaimGpu();
  Copy& copy = device == Device::kGpu ? gpu_ : host_;
  if (copy.buffer.data() == nullptr) {
    copy.buffer = Buffer(device, bytes_);
    ZeroBytes(device, copy.buffer.data(), bytes_);
  }
  return copy;
}

Storage::Copy& Storage::ValidCanonical(Device device) {
  RequireKept();
  const bool fresh = canonical(device).buffer.data() == nullptr;
  Copy& copy = AllocateCanonical(device);
  if (copy.valid) return copy;

  const Device other = device == Device::kGpu ? Device::kCpu : Device::kGpu;
  const auto native = std::ranges::find_if(
      natives_, [&](const Copy& each) { return each.valid && each.device == device; });
  if (zero()) {
    if (!fresh) ZeroBytes(device, copy.buffer.data(), bytes_);
  } else if (native != natives_.end() && !canonical(other).valid) {
    // Only without a canonical copy: a native one that was made from it may have been rounded.
    ConvertTensor(device, native->desc, native->buffer.data(), native->desc.Plain(dtype_),
                  copy.buffer.data());
  } else {
    OnGpu(gpu_id_, [&] { device == Device::kGpu ? TransferToGpu() : TransferToHost(); });
  }
  copy.valid = true;
  return copy;
}

Uploader& Storage::uploader() {
  if (!uploader_) uploader_ = std::make_unique<Uploader>();
  return *uploader_;
}

bool Storage::TransfersOften() {
  // Pinning costs as much as a few slow copies, and weights mostly cross only once.
  constexpr int kSlowTransfers = 2;
  if (transfers_ == kSlowTransfers) return true;
  ++transfers_;
  return false;
}

void Storage::TransferToGpu() {
  const void* const on_host = ValidCanonical(Device::kCpu).buffer.data();
  void* const on_gpu = gpu_.buffer.data();
  if (!TransfersOften()) return Upload(on_gpu, on_host, bytes_);
  if (bytes_ > Uploader::kMostMapped && host_.buffer.Pin()) {
    Upload(on_gpu, on_host, bytes_);
    return Synchronize();  // A user may write to the host's copy at any time.
  }
  uploader().Send(on_host, bytes_, [&](const void* sent) {
    CopyOnGpu({{{on_gpu, sent, bytes_}}});
  });
}

void Storage::TransferToHost() {
  downloaded_ = true;
  if (prefetched_ && prefetched_->version == version_) {
    prefetched_->written.Wait();
    return CopyBytes(Device::kCpu, host_.buffer.data(), prefetched_->pinned.data(), bytes_);
  }
  const void* const on_gpu = ValidCanonical(Device::kGpu).buffer.data();
  if (TransfersOften()) host_.buffer.Pin();
  Download(host_.buffer.data(), on_gpu, bytes_);
}

void Storage::Prefetch() {
  if (bytes_ > Uploader::kMostMapped || host_.valid || !held_on(Device::kGpu) ||
      writable_by_user(Device::kGpu) || (prefetched_ && prefetched_->version == version_)) {
    return;
  }
  if (!prefetched_) prefetched_ = std::make_unique<Prefetched>();
  if (prefetched_->pinned.size() < bytes_) prefetched_->pinned = Buffer::Pinned(bytes_);
  CopyOnGpu({{{prefetched_->pinned.data(), ValidCanonical(Device::kGpu).buffer.data(), bytes_}}});
  prefetched_->written.Record();
  prefetched_->version = version_;
}

void Storage::Assign(const TensorDesc& desc, const void* values, const TensorDesc& as) {
  const TensorDesc format = as.present() ? as : desc.Plain(dtype_);
  ClaimGpu();
  uploader().Send(values, desc.bytes(), [&](const void* sent) {
    void* const to = Write(Device::kGpu, format);
    if (desc == format) return CopyOnGpu({{{to, sent, desc.bytes()}}});
    ConvertTensor(Device::kGpu, desc, sent, format, to);
  });
}

Storage::Copy& Storage::Find(Device device, const TensorDesc& desc) {
  if (desc.shape.count() * SizeOf(dtype_) > bytes_) {
    throw Error("a tensor of shape ", desc.shape, " does not fit its ", bytes_, " bytes");
  }
  if (IsCanonical(device, desc)) return AllocateCanonical(device);
  if (device == Device::kGpu) ClaimGpu();
  Copy* reusable = nullptr;
  for (Copy& copy : natives_) {
    if (copy.device != device) continue;
    if (copy.desc == desc) {
      copy.retired = false;
      return copy;
    }
    if (copy.retired && (!copy.valid || canonical(device).valid)) reusable = &copy;
  }
  Copy& copy = reusable != nullptr ? *reusable : natives_.emplace_back();
  // If there is no memory, it stays without a format, for the next call to take.
  copy = {.device = device, .buffer = std::move(copy.buffer), .retired = true};
  copy.buffer.Reserve(device, desc.bytes());
  copy.desc = desc;
  copy.retired = false;
  return copy;
}

void Storage::RetireShape(const Shape& shape) {
  for (Copy& copy : natives_) copy.retired = copy.retired || copy.desc.shape == shape;
}

const void* Storage::Read(Device device) {
  Copy& copy = ValidCanonical(device);
  copy.read = true;
  return copy.buffer.data();
}

void* Storage::Modify(Device device) {
  Copy& copy = ValidCanonical(device);
  Invalidate();
  copy.valid = true;
  return copy.buffer.data();
}

const void* Storage::Read(Device device, const TensorDesc& desc) {
  RequireKept();
  Copy& copy = Find(device, desc);
  if (IsCanonical(device, desc)) return Read(device);
  if (!copy.valid) {
    ConvertTensor(device, desc.Plain(dtype_), ValidCanonical(device).buffer.data(), desc,
                  copy.buffer.data());
  }
  copy.valid = copy.read = true;
  return copy.buffer.data();
}

void* Storage::Write(Device device, const TensorDesc& desc) {
  if (device == Device::kGpu) RequireCurrentGpu();  // Before the contents are given up.
  Invalidate();
  Copy& copy = Find(device, desc);
  copy.valid = copy.written = true;
  return copy.buffer.data();
}

void* Storage::WriteAlso(Device device, const TensorDesc& desc) {
  Copy& copy = Find(device, desc);
  copy.valid = true;
  return copy.buffer.data();
}

std::optional<TensorDesc> Storage::NativeFormat(Device device, const Shape& shape) const {
  for (const Copy& copy : natives_) {
    if (!copy.valid || copy.device != device) continue;
    if (copy.desc.shape.count() == shape.count()) return copy.desc;
  }
  return std::nullopt;
}

std::optional<TensorDesc> Storage::WrittenFormat(Device device, const Shape& shape) const {
  for (const Copy& copy : natives_) {
    if (copy.written && copy.device == device && copy.desc.shape == shape) return copy.desc;
  }
  return std::nullopt;
}

TensorDesc Storage::PreferredFormat(Device device, const Shape& shape) const {
  if (!host_.read && !gpu_.read && std::ranges::count_if(natives_, &Copy::read) == 1) {
    const Copy& copy = *std::ranges::find_if(natives_, &Copy::read);
    if (copy.device == device && copy.desc.shape == shape && copy.desc.layout.opaque == 0) {
      return copy.desc;
    }
  }
  return {shape, dtype_};
}

void Storage::Zero() {
  const bool gpu_in_use = gpu_.valid;
  const bool host_in_use = host_.valid && !gpu_in_use;
  Invalidate();
  if (gpu_.exposed && gpu_in_use) {
    OnGpu(gpu_id_, [&] { ValidCanonical(Device::kGpu); });
  } else if (host_exposed() && (host_in_use || gpu_.buffer.data() == nullptr)) {
    ValidCanonical(Device::kCpu);
  }
}

void Storage::CopyFrom(Storage& source, Device device, std::vector<ByteCopy>* copies) {
  source.RequireKept();
  Invalidate();
  bytes_ = source.bytes_;
  dtype_ = source.dtype_;
  for (Copy& copy : natives_) copy.retired = true;
  for (Copy* copy : {&host_, &gpu_}) {
    if (copy->buffer.size() < bytes_) copy->buffer = {};
  }
  if (source.zero()) return;
  const auto copy_bytes = [&](Device on, const ByteCopy& bytes) {
    if (on == Device::kGpu && copies != nullptr) return copies->push_back(bytes);
    CopyBytes(on, bytes.to, bytes.from, bytes.bytes);
  };
  if (!source.host_.valid && !source.gpu_.valid) {
    const Copy& native = *std::ranges::find_if(source.natives_, &Copy::valid);
    return OnGpu(native.device == Device::kGpu ? source.gpu_id_ : -1, [&] {
      copy_bytes(native.device,
                 {Write(native.device, native.desc), native.buffer.data(), native.desc.bytes()});
    });
  }
  Copy& copy = AllocateCanonical(device);
  copy_bytes(device, {copy.buffer.data(), source.ValidCanonical(device).buffer.data(), bytes_});
  copy.valid = true;
}

void Storage::Swap(Storage& other) {
  std::swap(bytes_, other.bytes_);
  std::swap(dtype_, other.dtype_);
  std::swap(host_, other.host_);
  std::swap(gpu_, other.gpu_);
  std::swap(gpu_id_, other.gpu_id_);
  std::swap(natives_, other.natives_);
  std::swap(observers_, other.observers_);
  std::swap(version_, other.version_);
  std::swap(discard_reason_, other.discard_reason_);
  std::swap(compute_, other.compute_);
  std::swap(leased_, other.leased_);
  std::swap(uploader_, other.uploader_);
  std::swap(prefetched_, other.prefetched_);
  std::swap(transfers_, other.transfers_);
}

void Storage::Adopt(Device device, void* memory) {
  if (memory == nullptr) throw Error("a blob cannot adopt a null pointer");
  Invalidate();
  if (device == Device::kGpu) {
    const int owner = GpuOfMemory(memory).value_or(gpu_id_ >= 0 ? gpu_id_ : CurrentGpu());
    if (std::exchange(gpu_id_, owner) != owner) {
      natives_.clear();
      uploader_ = nullptr;
      prefetched_ = nullptr;
    }
  }
  Copy& copy = device == Device::kGpu ? gpu_ : host_;
  copy.buffer = Buffer::Borrow(memory, bytes_);
  copy.valid = true;
  Expose(device, /*writable=*/true);
}

void Storage::Discard(std::string reason) {
  Invalidate();
  discard_reason_ = std::move(reason);
}

void Storage::Defer(std::function<void(Storage&)> compute) {
  Invalidate();
  compute_ = std::move(compute);
}

void Storage::Realize() {
  if (!deferred()) return;
  demanded_ = true;
  const auto compute = std::exchange(compute_, nullptr);
  const ScopeExit restore(
      [this, observers = std::exchange(observers_, {})] { observers_ = observers; });
  try {
    compute(*this);
  } catch (...) {
    Defer(compute);
    throw;
  }
}

void Storage::Expose(Device device, bool writable) {
  Copy& copy = device == Device::kGpu ? gpu_ : host_;
  copy.exposed = true;
  copy.exposed_writable = copy.exposed_writable || writable;
}

std::shared_ptr<void> Storage::Lease(Device device) {
  Modify(device);
  leased_ = leased_ || device == Device::kCpu;
  return canonical(device).buffer.owner();
}

bool Storage::writable_by_user(Device device) const {
  const Copy& copy = canonical(device);
  return copy.exposed_writable || copy.buffer.owner().use_count() > 1;  // A lease shares it.
}

void Storage::BeforePass(Device device) {
  const Copy& copy = canonical(device);
  const bool leased = leased_ && device == Device::kCpu;
  if (!copy.exposed_writable && !leased) return;
  // The user may have written to it, so what was made from it is out of date.
  if (copy.valid) Modify(device);
  if (leased) leased_ = host_.buffer.owner().use_count() > 1;
}

void Storage::AfterPass(Device device) {
  const bool on_cpu = device == Device::kCpu;
  if (on_cpu) leased_ = leased_ && (host_.valid || host_.buffer.owner().use_count() > 1);
  if ((on_cpu ? host_exposed() : gpu_.exposed) && !discarded()) ValidCanonical(device);
  if (!on_cpu && std::exchange(downloaded_, false) && TransfersOften()) Prefetch();
}

}  // namespace caffe::core

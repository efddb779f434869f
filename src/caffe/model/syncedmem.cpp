#include "caffe/syncedmem.hpp"

#include <cstdlib>

#include "caffe/compiler/runtime/storage.hpp"
#include "caffe/device/on_gpu.hpp"

namespace caffe {

using core::Device;

void CaffeMallocHost(void** memory, size_t bytes, bool* pinned) {
  *pinned = false;
#ifndef CPU_ONLY
  *pinned = Caffe::mode() == Caffe::GPU;
  if (*pinned) {
    CUDA_CHECK(cudaMallocHost(memory, bytes));
    return;
  }
#endif
  *memory = std::malloc(bytes);
  if (*memory == nullptr && bytes > 0) {
    throw Error("out of host memory: cannot allocate ", bytes, " bytes");
  }
}

void CaffeFreeHost(void* memory, bool pinned) {
#ifndef CPU_ONLY
  if (pinned) {
    CUDA_CHECK(cudaFreeHost(memory));
    return;
  }
#endif
  std::free(memory);
}

SyncedMemory::SyncedMemory(size_t bytes)
    : storage_(std::make_unique<core::Storage>(bytes, core::DType::kU8)) {}
SyncedMemory::SyncedMemory(std::unique_ptr<core::Storage> storage) : storage_(std::move(storage)) {}
SyncedMemory::~SyncedMemory() = default;

size_t SyncedMemory::size() const { return storage_->bytes(); }

SyncedMemory::SyncedHead SyncedMemory::head() const {
  storage_->Realize();
  if (storage_->zero()) return UNINITIALIZED;
  const bool on_host = storage_->held_on(Device::kCpu);
  const bool on_gpu = storage_->held_on(Device::kGpu);
  if (on_host && on_gpu) return SYNCED;
  return on_host ? HEAD_AT_CPU : HEAD_AT_GPU;
}

/// As in BVLC Caffe, a pointer to GPU memory is to that of the blob's own GPU.
static void* Expose(core::Storage& storage, Device device, bool writable) {
  void* memory = nullptr;
  const auto fetch = [&] {
    memory = writable ? storage.Modify(device) : const_cast<void*>(storage.Read(device));
  };
  device == Device::kGpu ? core::OnGpu(storage.gpu(), fetch) : fetch();
  storage.Expose(device, writable);
  return memory;
}

const void* SyncedMemory::cpu_data() { return Expose(*storage_, Device::kCpu, /*writable=*/false); }
void* SyncedMemory::mutable_cpu_data() { return Expose(*storage_, Device::kCpu, true); }
const void* SyncedMemory::gpu_data() { return Expose(*storage_, Device::kGpu, false); }
void* SyncedMemory::mutable_gpu_data() { return Expose(*storage_, Device::kGpu, true); }
void SyncedMemory::set_cpu_data(void* memory) { storage_->Adopt(Device::kCpu, memory); }
void SyncedMemory::set_gpu_data(void* memory) { storage_->Adopt(Device::kGpu, memory); }

#ifndef CPU_ONLY
void SyncedMemory::async_gpu_push(const cudaStream_t& stream) {
  core::OnGpu(storage_->gpu(), [&] {
    storage_->Read(Device::kGpu);
    core::Event uploaded;
    uploaded.Record();
    uploaded.Block(stream);
  });
}
#endif

}  // namespace caffe

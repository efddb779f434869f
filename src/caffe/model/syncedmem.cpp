#include "caffe/syncedmem.hpp"

#include <cstdlib>

#include "caffe/compiler/runtime/storage.hpp"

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
  if (storage_->zero()) return UNINITIALIZED;
  const bool on_host = storage_->held_on(Device::kCpu);
  const bool on_gpu = storage_->held_on(Device::kGpu);
  if (on_host && on_gpu) return SYNCED;
  return on_host ? HEAD_AT_CPU : HEAD_AT_GPU;
}

static const void* ExposeToRead(core::Storage& storage, Device device) {
  const void* memory = storage.Read(device);
  storage.Expose(device, /*writable=*/false);
  return memory;
}

static void* ExposeToWrite(core::Storage& storage, Device device) {
  void* memory = storage.Modify(device);
  storage.Expose(device, /*writable=*/true);
  return memory;
}

const void* SyncedMemory::cpu_data() { return ExposeToRead(*storage_, Device::kCpu); }
void* SyncedMemory::mutable_cpu_data() { return ExposeToWrite(*storage_, Device::kCpu); }
const void* SyncedMemory::gpu_data() { return ExposeToRead(*storage_, Device::kGpu); }
void* SyncedMemory::mutable_gpu_data() { return ExposeToWrite(*storage_, Device::kGpu); }
void SyncedMemory::set_cpu_data(void* memory) { storage_->Adopt(Device::kCpu, memory); }
void SyncedMemory::set_gpu_data(void* memory) { storage_->Adopt(Device::kGpu, memory); }

#ifndef CPU_ONLY
void SyncedMemory::async_gpu_push(const cudaStream_t& stream) {
  storage_->Read(Device::kGpu);
  core::Event uploaded;
  uploaded.Record();
  uploaded.Block(stream);
}
#endif

}  // namespace caffe

#pragma once

#include <memory>

#include "caffe/common.hpp"

namespace caffe {

namespace core {
class Storage;
}

/// Host memory; pinned in GPU mode, which `*pinned` then says.
void CaffeMallocHost(void** memory, size_t bytes, bool* pinned);
void CaffeFreeHost(void* memory, bool pinned);

/// Bytes that live on the host, on the GPU or both, and are copied when the other side asks.
/// They start as zeros, and their addresses never change unless one is set.
class SyncedMemory {
 public:
  enum SyncedHead { UNINITIALIZED, HEAD_AT_CPU, HEAD_AT_GPU, SYNCED };

  explicit SyncedMemory(size_t bytes = 0);
  explicit SyncedMemory(std::unique_ptr<core::Storage> storage);
  ~SyncedMemory();

  size_t size() const;
  SyncedHead head() const;

  const void* cpu_data();
  const void* gpu_data();
  void* mutable_cpu_data();
  void* mutable_gpu_data();
  /// The caller keeps ownership of `memory`, which must hold size() bytes.
  void set_cpu_data(void* memory);
  void set_gpu_data(void* memory);

#ifndef CPU_ONLY
  /// Brings the GPU copy up to date; work put on `stream` afterwards sees it.
  void async_gpu_push(const cudaStream_t& stream);
#endif

  core::Storage& storage() { return *storage_; }

 private:
  std::unique_ptr<core::Storage> storage_;

  DISABLE_COPY_AND_ASSIGN(SyncedMemory);
};

}  // namespace caffe

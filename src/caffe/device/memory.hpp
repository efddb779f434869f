#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "caffe/device/device.hpp"
#include "caffe/error.hpp"

namespace caffe::core {

/// A net that catches this adds what it needs in all, and what would fit.
class OutOfGpuMemory : public DeviceError {
 public:
  using DeviceError::DeviceError;
  /// For an allocation of so many bytes.
  static OutOfGpuMemory For(size_t bytes);
};

/// Uninitialised memory, aligned to 256 bytes. Copies of a Buffer share it.
class Buffer {
 public:
  Buffer() = default;
  /// Throws an Error that states the size if there is no room.
  Buffer(Device device, size_t bytes);
  /// Host memory that the GPU can copy from asynchronously, and address directly.
  static Buffer Pinned(size_t bytes);
  /// Memory that someone else owns.
  static Buffer Borrow(void* memory, size_t bytes);

  /// Replaces the memory if it is too small, without keeping its contents.
  void Reserve(Device device, size_t bytes);

  /// Pins large host memory of its own where it is, for good. Returns whether it is pinned.
  bool Pin();

  template <typename T = void>
  T* data() const {
    return static_cast<T*>(memory_.get());
  }
  size_t size() const { return bytes_; }
  const std::shared_ptr<void>& owner() const { return memory_; }

 private:
  std::shared_ptr<void> memory_;
  size_t bytes_ = 0;
};

/// Copies within one device; on a GPU, in the order of `stream`.
void CopyBytes(Device device, void* to, const void* from, size_t bytes,
               Stream stream = kMainStream);
void ZeroBytes(Device device, void* to, size_t bytes, Stream stream = kMainStream);

struct ByteCopy {
  void* to;
  const void* from;
  size_t bytes;
};
/// Copies between memory that the current GPU can address, in any order, on the main stream. One
/// kernel makes many of them, which takes far less time than a transfer for each.
void CopyOnGpu(std::span<const ByteCopy> copies);

/// Host to GPU, in the order of `stream`. Pinned memory must stay unchanged until that is done;
/// other memory has been read on return.
void Upload(void* to, const void* from, size_t bytes, Stream stream = kMainStream);
/// GPU to host. Waits for `stream`.
void Download(void* to, const void* from, size_t bytes, Stream stream = kMainStream);

inline constexpr size_t kMaxPokeBytes = 64;
/// Writes a few host bytes, in the order of the main stream, and never waits.
void Poke(Device device, void* to, const void* from, size_t bytes);

}  // namespace caffe::core

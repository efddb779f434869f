#include "caffe/device/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "caffe/device/gpu_memory.hpp"
#include "caffe/error.hpp"

namespace caffe::core {

namespace {

constexpr size_t kHugePage = size_t{2} << 20, kPage = size_t{64} << 10, kLeastPinned = 4 * kPage;

struct HostDeleter {
  /// Pinned memory must have its pages to itself. This is 0 if it does not.
  size_t pinnable_bytes;
  std::shared_ptr<void> pin;

  void operator()(void* memory) {
    pin = nullptr;
    std::free(memory);
  }
};

std::shared_ptr<void> AllocateHost(size_t bytes) {
  const bool large = bytes >= 2 * kHugePage;
  const bool pinnable = bytes >= kLeastPinned;
  const size_t whole = pinnable ? std::max(bytes, (bytes + kPage - 1) / kPage * kPage) : bytes;
  void* memory = nullptr;
  if (posix_memalign(&memory, large ? kHugePage : pinnable ? kPage : 256, whole) != 0) {
    throw Error("out of host memory: cannot allocate ", bytes >> 20, " MiB");
  }
#ifdef MADV_HUGEPAGE
  if (large) madvise(memory, bytes, MADV_HUGEPAGE);  // Only advice, so a refusal is harmless.
#endif
  return {memory, HostDeleter{pinnable ? whole : 0}};
}

}  // namespace

OutOfGpuMemory OutOfGpuMemory::For(size_t bytes) {
  return OutOfGpuMemory("out of GPU memory: ", (bytes >> 20) + 1, " MiB more are needed, and ",
                        GpuBytesFree() >> 20, " MiB are free");
}

Buffer::Buffer(Device device, size_t bytes) : bytes_(bytes) {
  // An empty tensor still gets an address, because a null operand means an absent one.
  const size_t allocated = bytes > 0 ? bytes : 1;
  memory_ = device == Device::kGpu ? gpu::Allocate(allocated) : AllocateHost(allocated);
}

Buffer Buffer::Pinned(size_t bytes) {
  Buffer buffer;
  buffer.memory_ = gpu::AllocatePinned(bytes > 0 ? bytes : 1);
  buffer.bytes_ = bytes;
  return buffer;
}

Buffer Buffer::Borrow(void* memory, size_t bytes) {
  Buffer buffer;
  buffer.memory_ = std::shared_ptr<void>(memory, [](void*) {});
  buffer.bytes_ = bytes;
  return buffer;
}

void Buffer::Reserve(Device device, size_t bytes) {
  if (memory_ && bytes <= bytes_) return;
  *this = {};  // Free first, so that the two never exist together.
  *this = Buffer(device, bytes);
}

bool Buffer::Pin() {
  auto* const owned = std::get_deleter<HostDeleter>(memory_);
  if (owned == nullptr) return false;
  if (const size_t bytes = std::exchange(owned->pinnable_bytes, 0); bytes > 0)
    owned->pin = gpu::Pin(data(), bytes);
  return owned->pin != nullptr;
}

void CopyBytes(Device device, void* to, const void* from, size_t bytes, Stream stream) {
  if (to == from || bytes == 0) return;
  if (device == Device::kGpu) return gpu::Copy(to, from, bytes, stream);
  std::memcpy(to, from, bytes);
}

void ZeroBytes(Device device, void* to, size_t bytes, Stream stream) {
  if (bytes == 0) return;
  if (device == Device::kGpu) return gpu::Zero(to, bytes, stream);
  std::memset(to, 0, bytes);
}

void Upload(void* to, const void* from, size_t bytes, Stream stream) {
  gpu::Copy(to, from, bytes, stream);
}

void Download(void* to, const void* from, size_t bytes, Stream stream) {
  gpu::Copy(to, from, bytes, stream);
  Synchronize(stream);
}

void Poke(Device device, void* to, const void* from, size_t bytes) {
  if (bytes > kMaxPokeBytes) throw Error("cannot poke ", bytes, " bytes");
  if (device == Device::kGpu) return gpu::Poke(to, from, bytes);
  std::memcpy(to, from, bytes);
}

}  // namespace caffe::core

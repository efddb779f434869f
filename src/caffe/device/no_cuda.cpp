// device.hpp and gpu_memory.hpp in a build without CUDA: every use of a GPU is an error.
#include "caffe/config.hpp"

#ifdef CPU_ONLY

#include "caffe/device/gpu_memory.hpp"
#include "caffe/device/memory.hpp"
#include "caffe/device/on_gpu.hpp"
#include "caffe/device/stamp.hpp"
#include "caffe/error.hpp"

namespace caffe::core {

[[noreturn]] static void RefuseGpu() {
  throw DeviceError("cannot use a GPU: this build was made without CUDA (CPU_ONLY)");
}

int GpuCount() { return 0; }
void SelectGpu(int) { RefuseGpu(); }
int CurrentGpu() { RefuseGpu(); }
void OnGpu(int gpu, const std::function<void()>& work) { gpu < 0 ? work() : RefuseGpu(); }
int CapabilityOf(int) { RefuseGpu(); }
std::optional<int> GpuOfMemory(const void*) { RefuseGpu(); }
const GpuInfo& CurrentGpuInfo() { RefuseGpu(); }
size_t GpuBytesInUse() { RefuseGpu(); }
size_t GpuBytesFree() { RefuseGpu(); }
bool GpuCanAddress(const void*) { RefuseGpu(); }
void Synchronize(Stream) { RefuseGpu(); }
std::shared_ptr<CUstream_st> MakeStream(bool) { RefuseGpu(); }

Event::Event(bool) { RefuseGpu(); }
void Event::Record(Stream) { RefuseGpu(); }
void Event::Block(Stream) const { RefuseGpu(); }
void Event::Wait() const { RefuseGpu(); }
bool Event::Done() const { RefuseGpu(); }
double Event::MillisecondsSince(const Event&) const { RefuseGpu(); }

CapturedWork::CapturedWork(const std::function<void(Stream)>&) { RefuseGpu(); }
void CapturedWork::Launch(Stream) const { RefuseGpu(); }

void CopyOnGpu(std::span<const ByteCopy>) { RefuseGpu(); }

std::shared_ptr<void> gpu::Allocate(size_t) { RefuseGpu(); }
std::shared_ptr<void> gpu::AllocatePinned(size_t) { RefuseGpu(); }
std::shared_ptr<void> gpu::Pin(void*, size_t) { RefuseGpu(); }
void gpu::Copy(void*, const void*, size_t, Stream) { RefuseGpu(); }
void gpu::Zero(void*, size_t, Stream) { RefuseGpu(); }
void gpu::Poke(void*, const void*, size_t) { RefuseGpu(); }
void gpu::Stamp(StampLog*, uint32_t, Stream) { RefuseGpu(); }

}  // namespace caffe::core

#endif  // CPU_ONLY

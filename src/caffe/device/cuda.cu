// device.hpp and gpu_memory.hpp on the CUDA runtime.
#include <cstring>
#include <future>
#include <map>
#include <mutex>

#include "caffe/device/cuda_check.hpp"
#include "caffe/device/gpu_memory.hpp"
#include "caffe/device/memory.hpp"
#include "caffe/device/on_gpu.hpp"
#include "caffe/device/stamp.hpp"
#include "caffe/error.hpp"

namespace caffe::core {

void ThrowDeviceError(const char* library, const char* status, Caller caller) {
  const char* slash = std::strrchr(caller.file, '/');
  throw DeviceError(library, " failed: ", status, " (", slash != nullptr ? slash + 1 : caller.file,
                    ":", caller.line, ")");
}

int GpuCount() {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
  static_cast<void>(cudaGetLastError());
  return 0;
}

static int RequireGpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess) return count;
  static_cast<void>(cudaGetLastError());
  throw DeviceError("no GPU is available (CUDA says: ", cudaGetErrorString(status), ")");
}

void SelectGpu(int id) {
  const int count = RequireGpus();
  if (id < 0 || id >= count) {
    throw DeviceError("there is no GPU ", id, "; this host has ", count, ", numbered from 0");
  }
  Check(cudaSetDevice(id));
}

int CurrentGpu() {
  int id = 0;
  if (const cudaError_t status = cudaGetDevice(&id); status != cudaSuccess) {
    RequireGpus();
    Check(status);
  }
  return id;
}

void OnGpu(int gpu, const std::function<void()>& work) {
  if (gpu < 0 || gpu == CurrentGpu()) return work();
  std::async(std::launch::async, [&] {
    SelectGpu(gpu);
    work();
  }).get();
}

/// Owns an object of the current GPU, and destroys it with that GPU current.
template <auto Destroy, typename T>
static std::shared_ptr<T> OwnOnCurrentGpu(T* raw) {
  return {raw, [gpu = CurrentGpu()](T* held) {
            try {
              OnGpu(gpu, [held] { Release<Destroy>()(held); });
            } catch (const std::exception&) {
              // CUDA has shut down, and has freed it.
            }
          }};
}

int CapabilityOf(int gpu) {
  cudaDeviceProp properties{};
  Check(cudaGetDeviceProperties(&properties, gpu));
  return properties.major * 10 + properties.minor;
}

std::optional<int> GpuOfMemory(const void* pointer) {
  cudaPointerAttributes where{};
  if (cudaPointerGetAttributes(&where, pointer) != cudaSuccess) {
    static_cast<void>(cudaGetLastError());
  }
  return where.type == cudaMemoryTypeDevice ? std::optional(where.device) : std::nullopt;
}

const GpuInfo& CurrentGpuInfo() {
  static std::mutex mutex;
  static std::map<int, GpuInfo> known;
  const int id = CurrentGpu();
  const std::lock_guard lock(mutex);
  if (!known.contains(id)) {
    cudaDeviceProp gpu{};
    Check(cudaGetDeviceProperties(&gpu, id));
    known[id] = {gpu.name, gpu.major * 10 + gpu.minor, gpu.multiProcessorCount,
                 std::string(gpu.uuid.bytes, sizeof(gpu.uuid.bytes))};
  }
  return known[id];
}

static std::pair<size_t, size_t> FreeAndTotalBytes() {
  size_t free = 0;
  size_t total = 0;
  Check(cudaMemGetInfo(&free, &total));
  return {free, total};
}

size_t GpuBytesInUse() {
  const auto [free, total] = FreeAndTotalBytes();
  return total - free;
}

size_t GpuBytesFree() { return FreeAndTotalBytes().first; }

bool GpuCanAddress(const void* pointer) {
  cudaPointerAttributes where{};
  Check(cudaPointerGetAttributes(&where, pointer));
  if (where.type == cudaMemoryTypeDevice) return where.device == CurrentGpu();
  return where.type != cudaMemoryTypeUnregistered && where.devicePointer == pointer;
}

void Synchronize(Stream stream) { Check(cudaStreamSynchronize(stream)); }

std::shared_ptr<CUstream_st> MakeStream(bool urgent) {
  int lowest = 0;
  int highest = 0;
  Check(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
  cudaStream_t raw = nullptr;
  Check(cudaStreamCreateWithPriority(&raw, cudaStreamNonBlocking, urgent ? highest : lowest));
  return OwnOnCurrentGpu<cudaStreamDestroy>(raw);
}

Event::Event(bool timed) {
  cudaEvent_t raw = nullptr;
  Check(cudaEventCreateWithFlags(&raw, timed ? cudaEventDefault : cudaEventDisableTiming));
  raw_ = OwnOnCurrentGpu<cudaEventDestroy>(raw);
}

void Event::Record(Stream stream) { Check(cudaEventRecord(raw_.get(), stream)); }
void Event::Block(Stream stream) const { Check(cudaStreamWaitEvent(stream, raw_.get())); }
void Event::Wait() const { Check(cudaEventSynchronize(raw_.get())); }

bool Event::Done() const {
  const cudaError_t status = cudaEventQuery(raw_.get());
  if (status == cudaErrorNotReady) return false;
  Check(status);
  return true;
}

double Event::MillisecondsSince(const Event& start) const {
  Wait();
  float elapsed = 0;
  Check(cudaEventElapsedTime(&elapsed, start.raw_.get(), raw_.get()));
  return elapsed;
}

/// Any thread that waits for the whole device spoils a capture, so this makes several `tries`.
static Handle<cudaGraph_t, cudaGraphDestroy> Capture(const std::function<void(Stream)>& enqueue,
                                                     int tries) {
  // The main stream cannot be captured. This one is urgent so that it outranks side lanes.
  const auto stream = MakeStream(/*urgent=*/true);
  Check(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeRelaxed));
  std::exception_ptr failure;
  try {
    enqueue(stream.get());
  } catch (...) {
    failure = std::current_exception();
  }
  cudaGraph_t raw = nullptr;
  const cudaError_t ended = cudaStreamEndCapture(stream.get(), &raw);
  Handle<cudaGraph_t, cudaGraphDestroy> graph(raw);
  if (failure || ended != cudaSuccess) static_cast<void>(cudaGetLastError());
  if (ended == cudaErrorStreamCaptureInvalidated && tries > 1) return Capture(enqueue, tries - 1);
  if (failure) std::rethrow_exception(failure);
  Check(ended);
  return graph;
}

CapturedWork::CapturedWork(const std::function<void(Stream)>& enqueue) {
  const auto graph = Capture(enqueue, /*tries=*/8);
  cudaGraphExec_t raw = nullptr;
  Check(cudaGraphInstantiate(&raw, graph.get(), cudaGraphInstantiateFlagUseNodePriority));
  raw_ = OwnOnCurrentGpu<cudaGraphExecDestroy>(raw);
}

void CapturedWork::Launch(Stream stream) const { Check(cudaGraphLaunch(raw_.get(), stream)); }

namespace gpu {

std::shared_ptr<void> Allocate(size_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    static_cast<void>(cudaGetLastError());
    throw OutOfGpuMemory::For(bytes);
  }
  if (status != cudaSuccess) RequireGpus();
  Check(status);
  return OwnOnCurrentGpu<cudaFree>(memory);
}

std::shared_ptr<void> AllocatePinned(size_t bytes) {
  RequireGpus();
  void* memory = nullptr;
  Check(cudaHostAlloc(&memory, bytes, cudaHostAllocPortable | cudaHostAllocMapped));
  return OwnOnCurrentGpu<cudaFreeHost>(memory);
}

std::shared_ptr<void> Pin(void* memory, size_t bytes) {
  if (cudaHostRegister(memory, bytes, cudaHostRegisterPortable) == cudaSuccess)
    return OwnOnCurrentGpu<cudaHostUnregister>(memory);
  static_cast<void>(cudaGetLastError());
  return nullptr;
}

void Copy(void* to, const void* from, size_t bytes, Stream stream) {
  Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream));
}

void Zero(void* to, size_t bytes, Stream stream) { Check(cudaMemsetAsync(to, 0, bytes, stream)); }

struct PokedBytes {
  unsigned char at[kMaxPokeBytes];
};

static __global__ void PokeKernel(unsigned char* to, const __grid_constant__ PokedBytes from) {
  to[threadIdx.x] = from.at[threadIdx.x];
}

void Poke(void* to, const void* from, size_t bytes) {
  PokedBytes argument{};
  std::memcpy(argument.at, from, bytes);
  PokeKernel<<<1, bytes, 0, kMainStream>>>(static_cast<unsigned char*>(to), argument);
  CheckLaunch();
}

static __global__ void StampKernel(StampLog* log, uint32_t mark) {
  uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  const uint32_t at = atomicAdd(&log->count, 1);
  if (at < StampLog::kCapacity) log->entries[at] = {now, mark};
}

void Stamp(StampLog* log, uint32_t mark, Stream stream) {
  StampKernel<<<1, 1, 0, stream>>>(log, mark);
  CheckLaunch();
}

}  // namespace gpu
}  // namespace caffe::core

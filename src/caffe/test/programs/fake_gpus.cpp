// A stand-in for the CUDA runtime and NCCL on a host with two GPUs, which python/tests preloads.
//
// Memory is the host's, copies happen at once, and kernels do nothing. Collectives are real: ranks
// exchange their values through a file in the folder FAKE_GPUS, which NCCL's id names. Each process
// also keeps a log there, named by its number, with these lines:
//
//   gpu N CALL              a call that needs a context, with GPU N current
//   foreign CALL            that call was handed the memory of another GPU
//   join RANK SIZE N TEXT   a communicator on GPU N, and what NCCL would read in the environment
//   exchange HOW            a collective: "direct", or "graph K" if it was the Kth when captured
#include <cuda_runtime_api.h>
#include <fcntl.h>
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <random>
#include <string>
#include <vector>

// NOLINTBEGIN(readability-*, bugprone-reserved-identifier): the names are the libraries'.
struct CUgraph_st {
  std::vector<std::function<void()>> collectives;
};

struct ncclComm {
  static constexpr int kMostRanks = 8;
  struct Shared {
    std::atomic<int> arrivals;
    char values[kMostRanks][1 << 20];
  };

  void Barrier() {
    ++shared->arrivals;
    for (awaited += size; shared->arrivals < awaited;) usleep(200);
  }

  int rank, size;
  Shared* shared;
  int awaited = 0, launched = 0;
};

namespace {

thread_local int current_gpu = 0;
thread_local CUgraph_st* capture = nullptr;
thread_local dim3 pushed_block;
const void* poke_kernel = nullptr;

struct Allocation {
  size_t bytes;
  int gpu;
};
std::mutex allocations_mutex;
auto* const allocations = new std::map<const char*, Allocation, std::greater<>>;

std::string Setting(const char* name) { return std::getenv(name) ? std::getenv(name) : "-"; }

void Note(const std::string& line) {
  const std::string path = Setting("FAKE_GPUS") + '/' + std::to_string(getpid()) + ".calls";
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600);
  dprintf(file, "%s\n", line.c_str());
  close(file);
}

/// -1 for the host's memory.
int OwnerOf(const void* memory) {
  const std::lock_guard lock(allocations_mutex);
  const auto* address = static_cast<const char*>(memory);
  const auto found = allocations->lower_bound(address);
  const bool inside = found != allocations->end() && address < found->first + found->second.bytes;
  return inside ? found->second.gpu : -1;
}

cudaError_t Use(std::initializer_list<const void*> operands = {},
                const char* call = __builtin_FUNCTION()) {
  Note("gpu " + std::to_string(current_gpu) + ' ' + call);
  for (const void* operand : operands) {
    const int owner = OwnerOf(operand);
    if (owner >= 0 && owner != current_gpu) Note(std::string("foreign ") + call);
  }
  return cudaSuccess;
}

template <typename T, typename Value>
cudaError_t Answer(T* result, Value value) {
  *result = value;
  return cudaSuccess;
}

void* Zeros(size_t bytes) {
  return std::memset(std::aligned_alloc(256, (bytes / 256 + 1) * 256), 0, bytes);
}

/// Streams and events hold nothing, so all of them are one address.
template <typename Handle>
cudaError_t NewHandle(Handle* handle) {
  *handle = reinterpret_cast<Handle>(&allocations_mutex);
  return Use();
}

cudaError_t LaunchKernel(const void* kernel, dim3 block, void** arguments) {
  // The watchdog learns through this one that a launch has ended.
  if (kernel == poke_kernel) std::memcpy(*static_cast<void**>(arguments[0]), arguments[1], block.x);
  return Use();
}

template <typename T>
void AddUp(void* sums, size_t count, const ncclComm& comm) {
  for (size_t i = 0; i < count; ++i) {
    T sum = 0;
    for (int rank = 0; rank < comm.size; ++rank) {
      sum += reinterpret_cast<const T*>(comm.shared->values[rank])[i];
    }
    static_cast<T*>(sums)[i] = sum;
  }
}

ncclResult_t Collective(void* values, size_t count, ncclDataType_t type, bool sum, ncclComm* comm) {
  const size_t bytes = count * (type == ncclFloat64 ? 8 : type == ncclFloat32 ? 4 : 1);
  if (bytes > sizeof(comm->shared->values[0])) return ncclInvalidArgument;
  Use({values});
  const auto run = [=, how = capture ? "graph " + std::to_string(comm->launched) : "direct"] {
    Note("exchange " + how);
    ++comm->launched;
    std::memcpy(comm->shared->values[comm->rank], values, bytes);
    comm->Barrier();
    if (!sum) std::memcpy(values, comm->shared->values[0], bytes);
    if (sum && type == ncclFloat64) AddUp<double>(values, count, *comm);
    if (sum && type == ncclFloat32) AddUp<float>(values, count, *comm);
    if (sum && type == ncclUint8) AddUp<uint8_t>(values, count, *comm);
    comm->Barrier();
  };
  if (capture != nullptr) {
    capture->collectives.emplace_back(run);
  } else {
    run();
  }
  return ncclSuccess;
}

}  // namespace

extern "C" {

cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaGetDeviceCount(int* count) { return Answer(count, 2); }
cudaError_t cudaGetDevice(int* gpu) { return Answer(gpu, current_gpu); }
cudaError_t cudaDriverGetVersion(int* version) { return Answer(version, CUDART_VERSION); }
cudaError_t cudaRuntimeGetVersion(int* version) { return Answer(version, CUDART_VERSION); }
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) {
  return Answer(value, 1 << 16);
}

cudaError_t cudaSetDevice(int gpu) {
  current_gpu = gpu;
  return Use();
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int gpu) {
  *properties = {.name = "Fake", .uuid = {{static_cast<char>(gpu)}}};
  properties->major = 8;
  properties->multiProcessorCount = 16;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = *total = size_t{1} << 33;
  return Use();
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  *memory = Zeros(bytes);
  const std::lock_guard lock(allocations_mutex);
  (*allocations)[static_cast<char*>(*memory)] = {bytes, current_gpu};
  return Use();
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned) {
  *memory = Zeros(bytes);
  return Use();
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* where, const void* memory) {
  const int owner = OwnerOf(memory);
  *where = {.type = owner < 0 ? cudaMemoryTypeUnregistered : cudaMemoryTypeDevice, .device = owner};
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t) {
  std::memmove(to, from, bytes);
  return Use({to, from});
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t) {
  std::memset(to, value, bytes);
  return Use({to});
}

// Nothing is freed, so that an address always has the same owner.
cudaError_t cudaFree(void* memory) { return Use({memory}); }
cudaError_t cudaFreeHost(void*) { return Use(); }

cudaError_t cudaDeviceGetStreamPriorityRange(int* low, int* high) { return Answer(low, *high = 0); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  return NewHandle(stream);
}
cudaError_t cudaStreamSynchronize(cudaStream_t) { return Use(); }
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) { return Use(); }
cudaError_t cudaStreamDestroy(cudaStream_t) { return Use(); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return NewHandle(event); }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return Use(); }
cudaError_t cudaEventQuery(cudaEvent_t) { return Use(); }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return Use(); }
cudaError_t cudaEventDestroy(cudaEvent_t) { return Use(); }
cudaError_t cudaEventElapsedTime(float* time, cudaEvent_t, cudaEvent_t) {
  return Answer(time, 1.0F);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t, cudaStreamCaptureMode) {
  return Answer(&capture, new CUgraph_st);
}

cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) {
  *graph = capture;
  return Answer(&capture, nullptr);
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* runnable, cudaGraph_t graph, unsigned long long) {
  return Answer(runnable, reinterpret_cast<cudaGraphExec_t>(graph));
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t runnable, cudaStream_t) {
  for (const auto& run : reinterpret_cast<cudaGraph_t>(runnable)->collectives) run();
  return Use();
}

cudaError_t cudaGraphDestroy(cudaGraph_t) { return Use(); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t) { return Use(); }

cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return Use(); }
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  return Answer(attributes, cudaFuncAttributes{});
}

cudaError_t cudaLibraryLoadData(cudaLibrary_t*, const void*, cudaJitOption*, void**, unsigned,
                                cudaLibraryOption*, void**, unsigned) {
  return cudaSuccess;
}
cudaError_t cudaLibraryEnumerateKernels(cudaKernel_t* kernel, unsigned, cudaLibrary_t) {
  return Answer(kernel, reinterpret_cast<cudaKernel_t>(kernel));
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel,
                                void** arguments) {
  return LaunchKernel(kernel, config->blockDim, arguments);
}

// What nvcc's host code calls to register a kernel, and for a launch with <<< >>>.

void __cudaRegisterFunction(void**, const char* kernel, char*, const char* name) {
  if (std::strstr(name, "PokeKernel") != nullptr) poke_kernel = kernel;
}

unsigned __cudaPushCallConfiguration(dim3, dim3 block) { return Answer(&pushed_block, block); }
cudaError_t __cudaPopCallConfiguration(dim3*, dim3* block) { return Answer(block, pushed_block); }
cudaError_t __cudaGetKernel(const void** handle, const void* kernel) {
  return Answer(handle, kernel);
}
cudaError_t __cudaLaunchKernel(const void* kernel, dim3, dim3 block, void** arguments) {
  return LaunchKernel(kernel, block, arguments);
}
cudaError_t cudaLaunchKernel(const void* kernel, dim3, dim3 block, void** arguments, size_t,
                             cudaStream_t) {
  return LaunchKernel(kernel, block, arguments);
}

const char* ncclGetErrorString(ncclResult_t) { return "the stand-in refuses that"; }
const char* ncclGetLastError(ncclComm_t) { return ""; }
ncclResult_t ncclCommDestroy(ncclComm_t) { return ncclSuccess; }

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

// The name is at the very end, so ranks meet only if all of the id has reached them.
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  const unsigned name = std::random_device()();
  std::memcpy(std::end(id->internal) - sizeof(name), &name, sizeof(name));
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  unsigned name = 0;
  std::memcpy(&name, std::end(id.internal) - sizeof(name), sizeof(name));
  const std::string path = Setting("FAKE_GPUS") + '/' + std::to_string(name) + ".shared";
  const int file = open(path.c_str(), O_RDWR | O_CREAT, 0600);
  if (name == 0 || size > ncclComm::kMostRanks || ftruncate(file, sizeof(ncclComm::Shared)) != 0) {
    return ncclInvalidArgument;
  }
  void* shared =
      mmap(nullptr, sizeof(ncclComm::Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  *comm = new ncclComm{rank, size, static_cast<ncclComm::Shared*>(shared)};
  Note("join " + std::to_string(rank) + ' ' + std::to_string(size) + ' ' +
       std::to_string(current_gpu) + ' ' + Setting("NCCL_SOCKET_IFNAME") + ' ' +
       Setting("NCCL_SOCKET_FAMILY") + ' ' + Setting("NCCL_COMM_ID"));
  (*comm)->Barrier();
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void*, void* values, size_t count, ncclDataType_t type,
                           ncclRedOp_t, ncclComm_t comm, cudaStream_t) {
  return Collective(values, count, type, /*sum=*/true, comm);
}

ncclResult_t ncclBroadcast(const void*, void* values, size_t count, ncclDataType_t type, int,
                           ncclComm_t comm, cudaStream_t) {
  return Collective(values, count, type, /*sum=*/false, comm);
}

}  // extern "C"
// NOLINTEND(readability-*, bugprone-reserved-identifier)

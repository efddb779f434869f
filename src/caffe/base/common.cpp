#include "caffe/common.hpp"

#include <mutex>
#include <optional>

#include "caffe/base/environment.hpp"
#include "caffe/device/device.hpp"
#include "caffe/device/openmp.hpp"
#include "caffe/util/rng.hpp"

#ifndef CPU_ONLY
#include "caffe/device/cuda_check.hpp"
#endif

namespace caffe {

struct Caffe::Lazy {
  std::optional<Precision> precision;
  std::optional<KernelPolicy> kernel_policy;
  std::optional<RNG> rng;
  bool seeded = false;  // By set_random_seed.
#ifndef CPU_ONLY
  // By GPU.
  std::map<int, core::Handle<cublasHandle_t, cublasDestroy>> cublas;
  std::map<int, core::Handle<curandGenerator_t, curandDestroyGenerator>> curand;
#endif
};

void InitLogging(const char* program) {
  static std::once_flag once;
  std::call_once(once, [&] {
  // Log parsers cannot read the year that glog prints from 0.5 on. Older ones lack the flag.
#ifdef CAFFE_GLOG_HAS_YEAR
    FLAGS_log_year_in_prefix = false;
#endif
    static const std::string name = program;  // glog keeps the pointer.
    google::InitGoogleLogging(name.c_str());
  });
}

void GlobalInit(int* argc, char*** argv) {
  gflags::ParseCommandLineFlags(argc, argv, /*remove_flags=*/true);
  InitLogging((*argv)[0]);
}

Caffe::RNG::RNG() : RNG(std::random_device()()) {}

Caffe::Caffe() : lazy_(std::make_unique<Lazy>()) { core::FitTeamToCpus(); }
Caffe::~Caffe() = default;

Caffe& Caffe::Get() {
  thread_local Caffe settings;
  return settings;
}

Precision Caffe::precision() {
  return has_precision() ? *Get().lazy_->precision : Precision::kFp32;
}

bool Caffe::has_precision() {
  std::optional<Precision>& chosen = Get().lazy_->precision;
  if (!chosen) {
    chosen = core::FromEnvironment("CAFFE_PRECISION", std::optional<Precision>(), ParsePrecision);
  }
  return chosen.has_value();
}

void Caffe::set_precision(Precision precision) { Get().lazy_->precision = precision; }

const KernelPolicy& Caffe::kernel_policy() {
  std::optional<KernelPolicy>& chosen = Get().lazy_->kernel_policy;
  if (!chosen) chosen = KernelPolicy::FromEnvironment();
  return *chosen;
}

void Caffe::set_kernel_policy(const KernelPolicy& policy) {
  if (policy.workspace_mb < 1)
    throw Error("the workspace limit is ", policy.workspace_mb, " MiB; give 1 or more");
  Lazy& lazy = *Get().lazy_;
  const bool was_deterministic = lazy.kernel_policy && lazy.kernel_policy->deterministic;
  if (policy.deterministic != was_deterministic && !lazy.seeded) lazy.rng.reset();
  lazy.kernel_policy = policy;
}

void Caffe::set_engine(Engine engine) {
  KernelPolicy policy = kernel_policy();
  policy.engine = engine;
  set_kernel_policy(policy);
}

void Caffe::set_deterministic(bool enabled) {
  KernelPolicy policy = kernel_policy();
  policy.deterministic = enabled;
  set_kernel_policy(policy);
}

Caffe::RNG& Caffe::rng_stream() {
  std::optional<RNG>& rng = Get().lazy_->rng;
  if (!rng) rng = deterministic() ? RNG(solver_rank()) : RNG();
  return *rng;
}

void Caffe::set_random_seed(unsigned int seed) {
  Get().lazy_->rng = RNG(seed);
  Get().lazy_->seeded = true;
#ifndef CPU_ONLY
  Get().lazy_->curand.clear();
#endif
}

uint64_t Caffe::random_key() {
  const uint64_t high = (*caffe_rng())();
  return high << 32 | (*caffe_rng())();
}

void Caffe::SetDevice(int id) { core::SelectGpu(id); }

bool Caffe::CheckDevice(int id) {
  try {
    SetDevice(id);
    return true;
  } catch (const DeviceError&) {
    return false;
  }
}

int Caffe::FindDevice(int first) {
  for (int id = first; id < core::GpuCount(); ++id) {
    if (CheckDevice(id)) return id;
  }
  return -1;
}

#ifdef CPU_ONLY

void Caffe::DeviceQuery() { NO_GPU; }

#else

void Caffe::DeviceQuery() {
  const int id = core::CurrentGpu();
  cudaDeviceProp gpu{};
  CUDA_CHECK(cudaGetDeviceProperties(&gpu, id));
  const auto attribute = [id](cudaDeviceAttr which) {
    int value = 0;
    CUDA_CHECK(cudaDeviceGetAttribute(&value, which, id));
    return value;
  };
  const auto line = [](string label, const auto&... values) {
    constexpr size_t kLabelWidth = 31;
    label += ':';
    label.resize(kLabelWidth, ' ');
    LOG(INFO) << label << Text(values...);
  };
  const auto triple = [](const int* n) { return Text(n[0], ", ", n[1], ", ", n[2]); };
  const auto yes_no = [](int flag) { return flag != 0 ? "Yes" : "No"; };
  line("Device id", id);
  line("Major revision number", gpu.major);
  line("Minor revision number", gpu.minor);
  line("Name", gpu.name);
  line("Total global memory", gpu.totalGlobalMem);
  line("Total shared memory per block", gpu.sharedMemPerBlock);
  line("Total registers per block", gpu.regsPerBlock);
  line("Warp size", gpu.warpSize);
  line("Maximum memory pitch", gpu.memPitch);
  line("Maximum threads per block", gpu.maxThreadsPerBlock);
  line("Maximum dimension of block", triple(gpu.maxThreadsDim));
  line("Maximum dimension of grid", triple(gpu.maxGridSize));
  line("Clock rate", attribute(cudaDevAttrClockRate));
  line("Total constant memory", gpu.totalConstMem);
  line("Texture alignment", gpu.textureAlignment);
  line("Concurrent copy and execution", yes_no(gpu.asyncEngineCount));
  line("Number of multiprocessors", gpu.multiProcessorCount);
  line("Kernel execution timeout", yes_no(attribute(cudaDevAttrKernelExecTimeout)));
}

cublasHandle_t Caffe::cublas_handle() {
  auto& handle = Get().lazy_->cublas[core::CurrentGpu()];
  if (!handle) {
    cublasHandle_t raw = nullptr;
    CUBLAS_CHECK(cublasCreate(&raw));
    handle.reset(raw);
  }
  return handle.get();
}

curandGenerator_t Caffe::curand_generator() {
  auto& generator = Get().lazy_->curand[core::CurrentGpu()];
  if (!generator) {
    curandGenerator_t raw = nullptr;
    CURAND_CHECK(curandCreateGenerator(&raw, CURAND_RNG_PSEUDO_PHILOX4_32_10));
    generator.reset(raw);
    CURAND_CHECK(curandSetPseudoRandomGeneratorSeed(raw, random_key()));
  }
  return generator.get();
}

const char* cublasGetErrorString(cublasStatus_t status) { return cublasGetStatusName(status); }

const char* curandGetErrorString(curandStatus_t status) {
  thread_local string text;
  text = Text("cuRAND status ", static_cast<int>(status));
  return text.c_str();
}

#endif  // CPU_ONLY

}  // namespace caffe

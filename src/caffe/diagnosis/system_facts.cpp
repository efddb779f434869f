#include "caffe/diagnosis/system_facts.hpp"

#include <link.h>
#include <omp.h>

#include <filesystem>

#include "caffe/backend/cpu/features.hpp"
#include "caffe/base/environment.hpp"
#include "caffe/comm/communicator.hpp"
#include "caffe/common.hpp"
#include "caffe/data/decode/gpu_jpeg.hpp"
#include "caffe/data/pipeline/worker_pool.hpp"
#include "caffe/device/cpus.hpp"
#include "caffe/user_config.hpp"

#ifndef CPU_ONLY
#include "caffe/backend/cuda/tuning/engines.hpp"
#endif
#ifdef USE_ONEDNN
#include <oneapi/dnnl/dnnl.h>
#endif

namespace caffe::core {
namespace {

/// The shared objects of this process whose names start with `prefix`, with links followed.
[[maybe_unused]] std::vector<std::string> LoadedFiles(std::string_view prefix) {
  std::vector<std::filesystem::path> all;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* list) {
        static_cast<decltype(all)*>(list)->emplace_back(object->dlpi_name);
        return 0;
      },
      &all);
  std::vector<std::string> files;
  for (const std::filesystem::path& file : all) {
    if (!file.filename().string().starts_with(prefix)) continue;
    std::error_code gone;
    const std::filesystem::path real = std::filesystem::canonical(file, gone);
    files.push_back(gone ? file : real);
  }
  return files;
}

std::string ProcessorName() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "of unknown make";
}

std::vector<std::string> SlowingVariables() {
  std::vector<std::string> set;
  for (const char* name : {"CAFFE_SKIP_PASSES", "CUDA_LAUNCH_BLOCKING", "CUDA_FORCE_PTX_JIT",
                           "ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA"}) {
    const std::string value = GetEnv(name);
    if (!value.empty() && value != "0") set.push_back(Text(name, '=', value));
  }
  return set;
}

LibraryFacts OneDnnFacts() {
#ifdef USE_ONEDNN
  const dnnl_version_t& loaded = *dnnl_version();
  return {"oneDNN", Version{DNNL_VERSION_MAJOR, DNNL_VERSION_MINOR, DNNL_VERSION_PATCH},
          Version{loaded.major, loaded.minor, loaded.patch}, LoadedFiles("libdnnl.so")};
#else
  return {"oneDNN"};
#endif
}

#ifdef CPU_ONLY

void AddCudaFacts(SystemFacts& facts, FactsWanted) {
  facts.libraries = {{"CUDA"}, {"cuDNN"}, {"NCCL"}};
  facts.why_no_gpu = "this build was made without CUDA (CPU_ONLY)";
}

#else

/// 13000 is CUDA 13.0.
Version CudaVersion(int number) { return {number / 1000, number % 1000 / 10, 0}; }

/// 91400 is 9.14.0, for cuDNN and NCCL.
Version FiveDigitVersion(size_t digits) {
  const auto number = static_cast<int>(digits);
  return {number / 10000, number / 100 % 100, number % 100};
}

LibraryFacts RuntimeFacts(bool ask) {
  LibraryFacts runtime{"CUDA", CudaVersion(CUDART_VERSION), {}, LoadedFiles("libcudart.so")};
  if (int loaded = 0; ask && cudaRuntimeGetVersion(&loaded) == cudaSuccess)
    runtime.loaded = CudaVersion(loaded);
  return runtime;
}

LibraryFacts CublasFacts() {
  Version loaded{};
  cublasGetProperty(MAJOR_VERSION, &loaded[0]);
  cublasGetProperty(MINOR_VERSION, &loaded[1]);
  cublasGetProperty(PATCH_LEVEL, &loaded[2]);
  return {"cuBLAS", Version{CUBLAS_VER_MAJOR, CUBLAS_VER_MINOR, CUBLAS_VER_PATCH}, loaded,
          LoadedFiles("libcublas")};
}

LibraryFacts CudnnFacts() {
  const std::optional<CudnnVersion> versions = CudnnVersions();
  if (!versions) return {"cuDNN"};
  return {"cuDNN", FiveDigitVersion(versions->compiled), FiveDigitVersion(versions->loaded),
          LoadedFiles("libcudnn")};
}

LibraryFacts NcclFacts(bool load) {
  LibraryFacts nccl{"NCCL"};
  if (CompiledNcclVersion() == 0) return nccl;
  nccl.compiled = FiveDigitVersion(CompiledNcclVersion());
  try {
    if (load) nccl.loaded = FiveDigitVersion(LoadedNcclVersion());
  } catch (const DeviceError& error) {
    nccl.failure = error.what();
  }
  nccl.files = LoadedFiles("libnccl.so");
  return nccl;
}

std::string WhyNoGpu(cudaError_t status, const std::optional<Version>& driver) {
  if (!driver) return "NVIDIA's driver (libcuda.so.1) is not installed, or not in this container";
  if (status == cudaErrorInsufficientDriver) return "the driver is too old for this CUDA";
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return Text("CUDA says: ", cudaGetErrorString(status),
              visible != nullptr ? Text(" (CUDA_VISIBLE_DEVICES is \"", visible, "\")") : "");
}

void AddGpus(SystemFacts& facts, FactsWanted wanted) {
  if (int driver = 0; cudaDriverGetVersion(&driver) == cudaSuccess && driver != 0)
    facts.driver = CudaVersion(driver);
  int first = 0;
  int end = 0;
  cudaError_t status = cudaGetDeviceCount(&end);
  if (status == cudaSuccess && wanted == FactsWanted::kInUse) {
    status = cudaGetDevice(&first);
    end = first + 1;
  }
  for (int id = first; status == cudaSuccess && id < end; ++id) {
    cudaDeviceProp gpu{};
    status = cudaGetDeviceProperties(&gpu, id);
    if (status == cudaSuccess)
      facts.gpus.push_back({id, gpu.name, gpu.major * 10 + gpu.minor, gpu.totalGlobalMem});
  }
  if (facts.gpus.empty()) facts.why_no_gpu = WhyNoGpu(status, facts.driver);
  static_cast<void>(cudaGetLastError());
}

void AddCudaFacts(SystemFacts& facts, FactsWanted wanted) {
  // NCCL is large, so only those who need it load it.
  const bool load_nccl =
      facts.asked_for_gpus && (wanted == FactsWanted::kEverything || Caffe::solver_count() > 1);
  facts.libraries = {RuntimeFacts(facts.asked_for_gpus), CublasFacts(), CudnnFacts(),
                     NcclFacts(load_nccl)};
  if (facts.asked_for_gpus) AddGpus(facts, wanted);
}

#endif  // CPU_ONLY

}  // namespace

SystemFacts GatherSystemFacts(FactsWanted wanted) {
  static const std::string processor = ProcessorName();
  SystemFacts facts{
      .build = ThisBuild(),
      .asked_for_gpus = wanted == FactsWanted::kEverything || Caffe::mode() == Caffe::GPU,
      .processor = processor,
      .processor_has_bf16 = CpuHasBf16(),
      .cores = std::min(omp_get_num_procs(), CpusPerRank(1)),
      .threads = omp_get_max_threads(),
      .jpeg_library = JpegLibraryName(),
      .decoding_threads = WorkerPool::ThreadsPerRank(Caffe::solver_count()),
      .nvjpeg = GpuJpegDecoder::built(),
      .precision = Caffe::precision(),
      .policy = Caffe::kernel_policy(),
      .slowing_variables = SlowingVariables()};
  AddCudaFacts(facts, wanted);
  facts.libraries.push_back(OneDnnFacts());
  return facts;
}

}  // namespace caffe::core

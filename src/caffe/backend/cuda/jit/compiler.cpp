#include "caffe/backend/cuda/jit/compiler.hpp"

#include <dlfcn.h>
#include <nvrtc.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <fstream>
#include <future>
#include <map>
#include <mutex>

#include "caffe/base/environment.hpp"
#include "caffe/device/cpus.hpp"
#include "caffe/device/cuda_check.hpp"
#include "caffe/device/device.hpp"
#include "caffe/error.hpp"

namespace caffe::core::cuda {
namespace {

/// Loaded on first use, since it is large and many nets need nothing of it.
class Nvrtc {
  static void* Load() {
    constexpr int kMajor = CUDART_VERSION / 1000;
    void* library = dlopen(Text("libnvrtc.so.", kMajor).c_str(), RTLD_NOW);
    if (library != nullptr) return library;
    throw DeviceError("this net's GPU kernels need NVRTC: install the package cuda-nvrtc-", kMajor,
                      '-', CUDART_VERSION % 1000 / 10, ", or pip's nvidia-cuda-nvrtc (", dlerror(),
                      ')');
  }
  void* library_ = Load();

 public:
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name.
#define CAFFE_NVRTC_FUNCTION(name) \
  decltype(&nvrtc##name) name = reinterpret_cast<decltype(name)>(dlsym(library_, "nvrtc" #name))
  // NOLINTEND(bugprone-macro-parentheses)
  CAFFE_NVRTC_FUNCTION(Version);
  CAFFE_NVRTC_FUNCTION(GetErrorString);
  CAFFE_NVRTC_FUNCTION(CreateProgram);
  CAFFE_NVRTC_FUNCTION(DestroyProgram);
  CAFFE_NVRTC_FUNCTION(AddNameExpression);
  CAFFE_NVRTC_FUNCTION(CompileProgram);
  CAFFE_NVRTC_FUNCTION(GetProgramLogSize);
  CAFFE_NVRTC_FUNCTION(GetProgramLog);
  CAFFE_NVRTC_FUNCTION(GetCUBINSize);
  CAFFE_NVRTC_FUNCTION(GetCUBIN);
#undef CAFFE_NVRTC_FUNCTION

  static const Nvrtc& Get() {
    static const Nvrtc nvrtc;
    return nvrtc;
  }
};

std::string ProgramText(const KernelSource& source) {
  return Text("#include \"", source.header, "\"\nnamespace caffe::core::cuda {\n", source.code,
              "}\nusing namespace caffe::core::cuda;\n// ", source.kernel, '\n');
}

std::string RunNvrtc(const KernelSource& source, int capability) {
  const Nvrtc& nvrtc = Nvrtc::Get();
  std::vector<const char*> paths, texts;
  for (const JitHeader& header : JitHeaders()) {
    paths.push_back(header.path);
    texts.push_back(header.text);
  }
  const auto check = [&](nvrtcResult status, const std::string& log = "") {
    if (status != NVRTC_SUCCESS)
      throw DeviceError("NVRTC: ", nvrtc.GetErrorString(status), " in ", source.kernel, '\n', log);
  };
  nvrtcProgram raw = nullptr;
  check(nvrtc.CreateProgram(&raw, ProgramText(source).c_str(), "kernel.cu",
                            static_cast<int>(paths.size()), texts.data(), paths.data()));
  const std::shared_ptr<_nvrtcProgram> program(
      raw, [&](nvrtcProgram each) { nvrtc.DestroyProgram(&each); });
  check(nvrtc.AddNameExpression(raw, source.kernel.c_str()));
  // Hopper's own instructions need the variant "a".
  const std::string architecture = Text("-arch=sm_", capability, capability == 90 ? "a" : "");
  const std::array options = {architecture.c_str(), "-std=c++20", "-default-device", "-minimal",
                              "-w"};
  const nvrtcResult status = nvrtc.CompileProgram(raw, options.size(), options.data());
  const auto fetch = [&](auto get_size, auto get) {
    size_t size = 0;
    check(get_size(raw, &size));
    std::string bytes(size, '\0');
    check(get(raw, bytes.data()));
    return bytes;
  };
  check(status, fetch(nvrtc.GetProgramLogSize, nvrtc.GetProgramLog));
  return fetch(nvrtc.GetCUBINSize, nvrtc.GetCUBIN);
}

std::string Digest(const std::string& bytes) {
  return Text(std::hex, std::hash<std::string>()(bytes));
}

/// A digest of all that a cubin depends on.
std::string CubinName(const KernelSource& source, int capability) {
  static const std::string common = [] {
    int major = 0, minor = 0;
    Nvrtc::Get().Version(&major, &minor);
    std::string all = Text(major, '.', minor);
    for (const JitHeader& header : JitHeaders()) all += header.text;
    return Digest(all);
  }();
  return Text(common, '-', capability, '-', Digest(ProgramText(source)), ".cubin");
}

/// Holds one of the CPUs for a compiler. They are given out in the order in which they were asked
/// for, which is that in which the kernels are needed.
class CompilerSlot {
 public:
  CompilerSlot() {
    static const int cpus = CpusPerRank(1);
    static std::atomic<int> tickets = 0;
    const int ticket = tickets++;
    for (int seen = finished; ticket - seen >= cpus; seen = finished) finished.wait(seen);
  }
  CompilerSlot(const CompilerSlot&) = delete;
  CompilerSlot& operator=(const CompilerSlot&) = delete;
  ~CompilerSlot() {
    ++finished;
    finished.notify_all();
  }

 private:
  static inline std::atomic<int> finished = 0;
};

}  // namespace

const char* TypeName(DType dtype) {
  if (dtype == DType::kU8) return "uint8_t";
  return dtype == DType::kBF16 ? "__nv_bfloat16" : dtype == DType::kF16 ? "__half" : "float";
}

std::string CompileKernel(const KernelSource& source, int capability,
                          const std::filesystem::path& cache) {
  if (cache.empty()) return RunNvrtc(source, capability);
  // A file is a line with the cubin's digest, and then the cubin.
  const std::filesystem::path file = cache / CubinName(source, capability);
  std::ifstream in(file, std::ios::binary);
  std::string digest;
  std::getline(in, digest);
  std::string cubin(std::istreambuf_iterator<char>(in), {});
  if (digest == Digest(cubin)) return cubin;

  cubin = RunNvrtc(source, capability);
  std::error_code only_costs_time;
  std::filesystem::create_directories(cache, only_costs_time);
  const std::string fresh = Text(file.string(), '.', gettid());
  std::ofstream(fresh, std::ios::binary) << Digest(cubin) << '\n' << cubin;
  std::filesystem::rename(fresh, file, only_costs_time);
  return cubin;
}

struct JitKernel::Entry {
  std::shared_future<std::string> cubin;
  std::once_flag loaded;
  cudaKernel_t kernel = nullptr;
};

JitKernel::JitKernel(const KernelSource& source) {
  const int capability = CurrentGpuInfo().capability;
  const std::string name = CubinName(source, capability);
  static std::mutex mutex;
  static std::map<std::string, std::shared_ptr<Entry>> entries;
  const std::lock_guard lock(mutex);
  std::shared_ptr<Entry>& known = entries[name];
  if (!known) {
    const std::filesystem::path folder = CacheFolder();
    known = std::make_shared<Entry>();
    known->cubin = std::async(std::launch::async, [=] {
      UnbindThread();
      const CompilerSlot slot;
      return CompileKernel(source, capability, folder.empty() ? folder : folder / "kernels");
    });
  }
  // No compiler may be left running when the process exits.
  entry_ = {known.get(), [](Entry* entry) { entry->cubin.wait(); }};
}

const void* JitKernel::get() const {
  std::call_once(entry_->loaded, [&] {
    cudaLibrary_t library = nullptr;  // It stays loaded, and serves every GPU.
    Check(cudaLibraryLoadData(&library, entry_->cubin.get().data(), nullptr, nullptr, 0, nullptr,
                              nullptr, 0));
    Check(cudaLibraryEnumerateKernels(&entry_->kernel, 1, library));
  });
  return entry_->kernel;
}

}  // namespace caffe::core::cuda

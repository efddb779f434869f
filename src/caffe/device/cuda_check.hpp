// Turns the status codes of CUDA's libraries into exceptions. Only for builds with CUDA.
#pragma once

#include <cuda_runtime.h>

#include <memory>
#include <type_traits>

namespace caffe::core {

/// Where a call was made.
struct Caller {
  explicit Caller(const char* file = __builtin_FILE(), int line = __builtin_LINE())
      : file(file), line(line) {}
  const char* file;
  int line;
};

[[noreturn]] void ThrowDeviceError(const char* library, const char* status, Caller caller);

inline void Check(cudaError_t status, Caller caller = Caller()) {
  if (status == cudaSuccess) return;
  static_cast<void>(cudaGetLastError());  // Or the next launch would report it again.
  ThrowDeviceError("CUDA", cudaGetErrorString(status), caller);
}

/// Call after each kernel launch.
inline void CheckLaunch(Caller caller = Caller()) { Check(cudaGetLastError(), caller); }

/// Drops the status: the driver may already be gone at exit.
template <auto Destroy>
struct Release {
  template <typename T>
  void operator()(T* raw) const noexcept {
    static_cast<void>(Destroy(raw));
  }
};

template <typename Raw, auto Destroy>
using Handle = std::unique_ptr<std::remove_pointer_t<Raw>, Release<Destroy>>;

}  // namespace caffe::core

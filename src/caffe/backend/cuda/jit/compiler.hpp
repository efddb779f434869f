// Compiles kernels at run time with NVRTC, which needs no GPU. A kernel's sizes are arguments and
// not part of its source, so new shapes compile nothing.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include "caffe/base/tensor_desc.hpp"

namespace caffe::core::cuda {

struct KernelSource {
  /// The one file of cmake/JitHeaders.cmake that the code needs.
  std::string header;
  /// Definitions, which go into the namespace caffe::core::cuda.
  std::string code;
  /// An instance of a template of that namespace, such as "ColumnKernel<8, ...>".
  std::string kernel;
};

/// The C++ name of a real type, or of bytes.
const char* TypeName(DType dtype);

/// The cubin for a compute capability, such as 90. It is kept in `cache`, unless that is empty; a
/// damaged one is compiled again. Throws DeviceError if NVRTC is missing or refuses the code.
std::string CompileKernel(const KernelSource& source, int capability,
                          const std::filesystem::path& cache);

/// A kernel for the current GPU. It compiles on a thread of its own from the moment that it is
/// made, so a net's kernels compile side by side, and each source only once in a process.
class JitKernel {
 public:
  explicit JitKernel(const KernelSource& source);
  /// Waits for the compiler. The result serves as a kernel's address does.
  const void* get() const;

 private:
  struct Entry;
  std::shared_ptr<Entry> entry_;
};

struct JitHeader {
  const char *path, *text;
};
/// CMake writes this.
std::span<const JitHeader> JitHeaders();

}  // namespace caffe::core::cuda

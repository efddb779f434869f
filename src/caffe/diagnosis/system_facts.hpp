// What `caffe doctor` finds out. doctor.hpp puts it into words.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "caffe/base/build_facts.hpp"
#include "caffe/kernel_policy.hpp"
#include "caffe/precision.hpp"

namespace caffe::core {

/// Major, minor and patch.
using Version = std::array<int, 3>;

struct LibraryFacts {
  std::string name;
  /// Empty if the build lacks the library.
  std::optional<Version> compiled;
  /// Empty if this process has not loaded the library.
  std::optional<Version> loaded;
  /// The files that it was loaded from.
  std::vector<std::string> files;
  /// If not empty, why it could not be loaded.
  std::string failure;
};

struct GpuFacts {
  int id = 0;
  std::string name;
  int capability = 0;
  size_t memory_bytes = 0;
};

struct SystemFacts {
  BuildFacts build;
  std::vector<LibraryFacts> libraries;

  /// Whether CUDA was asked for the next three.
  bool asked_for_gpus = false;
  /// The latest CUDA that the driver supports.
  std::optional<Version> driver;
  std::vector<GpuFacts> gpus;
  std::string why_no_gpu;

  std::string processor;
  bool processor_has_bf16 = false;
  /// The cores that this process may run on.
  int cores = 1;
  int threads = 1;
  std::string jpeg_library;
  int decoding_threads = 1;
  bool nvjpeg = false;

  Precision precision = Precision::kFp32;
  KernelPolicy policy;
  /// The environment variables that cost speed and are set, as NAME=VALUE.
  std::vector<std::string> slowing_variables;
};

enum class FactsWanted {
  /// What the calling thread's mode uses: in CPU mode it leaves CUDA alone, so a fork may follow.
  kInUse,
  /// Every GPU and library. It starts CUDA.
  kEverything,
};

/// A missing GPU, driver or library is a fact like any other, and no error.
SystemFacts GatherSystemFacts(FactsWanted wanted);

}  // namespace caffe::core

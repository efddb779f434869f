// How this library was built. CMake writes the values, from cmake/build_facts.cpp.in.
#pragma once

#include <string>
#include <vector>

namespace caffe::core {

struct BuildFacts {
  std::string version;
  std::string type;  ///< CMake's, such as Release.
  std::string compiler;
  bool optimised = false;
  bool sanitised = false;
  /// Compute capabilities in rising order, 90 for an H100. Both are empty without CUDA.
  std::vector<int> machine_code, ptx;
  bool hopper_kernels = false;
  bool device_debug = false;
  bool fused_multiply_add = true;
  std::string mpi;  ///< The version of the standard, or empty without MPI.
};

const BuildFacts& ThisBuild();

}  // namespace caffe::core

// The calling thread's settings, and the names that every Caffe program takes for granted.
#pragma once

#include <gflags/gflags.h>
#include <glog/logging.h>

#include <boost/shared_ptr.hpp>
#include <climits>
#include <cmath>
#include <fstream>
#include <iostream>
#include <map>
#include <memory>
#include <random>
#include <set>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "caffe/config.hpp"
#include "caffe/error.hpp"
#include "caffe/kernel_policy.hpp"
#include "caffe/precision.hpp"
#include "caffe/util/device_alternate.hpp"

#ifdef CAFFE_OWN_SOURCE
#include "caffe/base/log.hpp"
#endif

#define STRINGIFY(text) #text
#define AS_STRING(macro) STRINGIFY(macro)

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names of types.
#define DISABLE_COPY_AND_ASSIGN(Class) \
 private:                              \
  Class(const Class&) = delete;        \
  Class& operator=(const Class&) = delete

#define INSTANTIATE_CLASS(Class) \
  template class Class<float>;   \
  template class Class<double>

#define CAFFE_EXTERN_CLASS(Class)     \
  extern template class Class<float>; \
  extern template class Class<double>

#define CAFFE_INSTANTIATE_FORWARD(Class, T) \
  template void Class<T>::Forward_gpu(const ::caffe::Blobs<T>&, const ::caffe::Blobs<T>&)
#define CAFFE_INSTANTIATE_BACKWARD(Class, T)                                               \
  template void Class<T>::Backward_gpu(const ::caffe::Blobs<T>&, const std::vector<bool>&, \
                                       const ::caffe::Blobs<T>&)
// NOLINTEND(bugprone-macro-parentheses)

#define INSTANTIATE_LAYER_GPU_FORWARD(Class) \
  CAFFE_INSTANTIATE_FORWARD(Class, float);   \
  CAFFE_INSTANTIATE_FORWARD(Class, double);
#define INSTANTIATE_LAYER_GPU_BACKWARD(Class) \
  CAFFE_INSTANTIATE_BACKWARD(Class, float);   \
  CAFFE_INSTANTIATE_BACKWARD(Class, double);
#define INSTANTIATE_LAYER_GPU_FUNCS(Class) \
  INSTANTIATE_LAYER_GPU_FORWARD(Class) INSTANTIATE_LAYER_GPU_BACKWARD(Class)

#define NOT_IMPLEMENTED throw ::caffe::Error(__func__, " is not implemented")

namespace cv {
class Mat;
}

namespace caffe {

// NOLINTBEGIN(misc-unused-using-decls): `using namespace caffe` has always brought these in.
using boost::shared_ptr;
using std::fstream, std::ios, std::iterator, std::ostringstream, std::stringstream;
using std::isinf, std::isnan;
using std::make_pair, std::map, std::pair, std::set, std::string, std::vector;
// NOLINTEND(misc-unused-using-decls)

template <typename Dtype>
class Blob;
template <typename Dtype>
using Blobs = std::vector<Blob<Dtype>*>;

/// Parses gflags' flags out of the arguments, and starts glog with Caffe's log prefix.
void GlobalInit(int* argc, char*** argv);
/// The second half of GlobalInit. Further calls do nothing.
void InitLogging(const char* program);

/// Settings of the calling thread. A new thread starts on the CPU, with a seed from the system.
class Caffe {
 public:
  enum Brew { CPU, GPU };

  /// A random engine; util/rng.hpp gives its type.
  class RNG {
   public:
    RNG();
    explicit RNG(unsigned int seed) : engine_(std::make_shared<std::mt19937>(seed)) {}
    void* generator() { return engine_.get(); }

   private:
    std::shared_ptr<std::mt19937> engine_;
  };

  static Caffe& Get();
  ~Caffe();

  static Brew mode() { return Get().mode_; }
  static void set_mode(Brew mode) { Get().mode_ = mode; }

  /// The default is the environment's CAFFE_PRECISION, or else fp32.
  static Precision precision();
  static void set_precision(Precision precision);
  /// Whether set_precision or the environment has chosen one.
  static bool has_precision();

  /// The default is KernelPolicy::FromEnvironment(). Nets follow it from their next pass on.
  static const KernelPolicy& kernel_policy();
  /// Throws Error if the workspace limit is below 1 MiB.
  static void set_kernel_policy(const KernelPolicy& policy);
  static Engine engine() { return kernel_policy().engine; }
  static void set_engine(Engine engine);
  static bool deterministic() { return kernel_policy().deterministic; }
  static void set_deterministic(bool enabled);

  static RNG& rng_stream();
  /// Seeds fillers, dropout and data augmentation, on both devices.
  static void set_random_seed(unsigned int seed);
  /// The next 64 bits of rng_stream().
  static uint64_t random_key();

  /// Throws DeviceError if there is no such GPU.
  static void SetDevice(int id);
  static bool CheckDevice(int id);
  /// The first usable GPU from `first` on, or -1.
  static int FindDevice(int first = 0);
  /// Logs the current GPU's properties.
  static void DeviceQuery();

#ifndef CPU_ONLY
  /// Made on first use, for the current GPU and the default stream.
  static cublasHandle_t cublas_handle();
  static curandGenerator_t curand_generator();
#endif

  static int solver_count() { return Get().solver_count_; }
  static int solver_rank() { return Get().solver_rank_; }
  static bool multiprocess() { return Get().multiprocess_; }
  static bool root_solver() { return solver_rank() == 0; }
  static void set_solver_count(int count) { Get().solver_count_ = count; }
  static void set_solver_rank(int rank) { Get().solver_rank_ = rank; }
  static void set_multiprocess(bool enabled) { Get().multiprocess_ = enabled; }

 private:
  struct Lazy;
  Caffe();

  Brew mode_ = CPU;

  std::unique_ptr<Lazy> lazy_;
  int solver_count_ = 1;
  int solver_rank_ = 0;
  bool multiprocess_ = false;

  DISABLE_COPY_AND_ASSIGN(Caffe);
};

}  // namespace caffe

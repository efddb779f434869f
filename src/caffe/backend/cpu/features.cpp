#include "caffe/backend/cpu/features.hpp"

#include "caffe/user_config.hpp"

#ifdef USE_ONEDNN
#include <oneapi/dnnl/dnnl.h>
#endif

namespace caffe::core {

bool CpuHasTunedKernels() {
#ifdef USE_ONEDNN
  return true;
#else
  return false;
#endif
}

bool CpuHasBf16() {
#if defined(USE_ONEDNN) && defined(__x86_64__)
  constexpr unsigned kNeeded = dnnl_cpu_isa_avx512_core_bf16;
  return (dnnl_get_effective_cpu_isa() & kNeeded) == kNeeded;
#else
  return false;
#endif
}

}  // namespace caffe::core

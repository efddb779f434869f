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

#if defined(USE_ONEDNN) && defined(__x86_64__)
// oneDNN's number for an instruction set has the bits of all those that it includes.
#define CAFFE_CPU_HAS(isa) ((dnnl_get_effective_cpu_isa() & (isa)) == (isa))
#else
#define CAFFE_CPU_HAS(isa) false
#endif
bool CpuHasInt8() { return CAFFE_CPU_HAS(dnnl_cpu_isa_avx2); }
bool CpuHasVnni() { return CAFFE_CPU_HAS(dnnl_cpu_isa_avx512_core_vnni); }
bool CpuHasBf16() { return CAFFE_CPU_HAS(dnnl_cpu_isa_avx512_core_bf16); }
#undef CAFFE_CPU_HAS

}  // namespace caffe::core

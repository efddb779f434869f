#include "caffe/backend/cpu/loops/parallel.hpp"

#include <oneapi/dnnl/dnnl.h>

namespace caffe::core::cpu {

static Isa DetectIsa() {
#ifdef __x86_64__
  // oneDNN's number for an instruction set has the bits of all those that it includes.
  const auto allowed = [](unsigned isa) { return (dnnl_get_effective_cpu_isa() & isa) == isa; };
  if (allowed(dnnl_cpu_isa_avx512_core) && __builtin_cpu_supports("avx512vl")) return Isa::kAvx512;
  if (allowed(dnnl_cpu_isa_avx2) && __builtin_cpu_supports("fma")) return Isa::kAvx2;
#endif
  return Isa::kBaseline;
}

Isa BestIsa() {
  static const Isa isa = DetectIsa();
  return isa;
}

const char* IsaName() {
  if (BestIsa() == Isa::kAvx512) return "simd:avx512";
  return BestIsa() == Isa::kAvx2 ? "simd:avx2" : "simd";
}

int VectorLanes() {
  if (BestIsa() == Isa::kAvx512) return 16;
  return BestIsa() == Isa::kAvx2 ? 8 : 0;
}

}  // namespace caffe::core::cpu

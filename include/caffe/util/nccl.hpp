// For programs that call NCCL themselves. They must link to it, as libcaffe does not.
#pragma once

#include "caffe/common.hpp"

#ifdef USE_NCCL

#include <nccl.h>

/// Throws DeviceError if the call fails.
#define NCCL_CHECK(call) CAFFE_GPU_CHECK(call, ncclGetErrorString)

namespace caffe::nccl {

/// NCCL's name for float or double.
template <typename Dtype>
struct dataType {
  static constexpr ncclDataType_t type = std::is_same_v<Dtype, double> ? ncclDouble : ncclFloat;
};

}  // namespace caffe::nccl

#endif  // USE_NCCL

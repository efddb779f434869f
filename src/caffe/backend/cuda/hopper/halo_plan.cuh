// Lays a convolution out for the halo kernel.
#pragma once

#include "caffe/backend/cuda/convolution/convolution.hpp"
#include "caffe/backend/cuda/hopper/halo_shape.cuh"
#include "caffe/backend/cuda/hopper/tensor_map.hpp"

namespace caffe::core::cuda::hopper {

struct HaloPlan {
  HaloTiling tiling;
  HaloShape shape;
  /// The image, as the TMA loads it.
  std::vector<MapAxis> image;
  size_t shared_bytes;
};

/// The plans that are worth timing; none for a problem that the kernel cannot do. The prologue's
/// table has `table_bytes` for each pair of channels.
std::vector<HaloPlan> HaloPlans(const ConvolutionProblem& problem, int table_bytes,
                                int multiprocessors);

}  // namespace caffe::core::cuda::hopper

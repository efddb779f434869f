#include "caffe/backend/cpu/convolution/conv_parts.hpp"

#include <limits>

#include "caffe/backend/cpu/loops/parallel.hpp"

namespace caffe::core::cpu {

Planes::Planes(const TensorDesc& desc)
    : batch(static_cast<int>(desc.shape[0])),
      channels(static_cast<int>(desc.shape[1])),
      height(static_cast<int>(desc.shape[2])),
      width(static_cast<int>(desc.shape[3])),
      pixel_stride(desc.layout.block),
      row_stride(width * pixel_stride),
      block_stride(height * row_stride),
      image_stride(desc.indexer().blocks * block_stride) {}

bool SuitsOwnKernels(const ConvProblem& problem) {
  const ConvGeometry& geometry = problem.geometry;
  if (VectorLanes() == 0 || geometry.rank() != 2) return false;
  const Shape& x = problem.x.shape;
  const double padded_image = static_cast<double>(x[1] + 64) *
                              static_cast<double>(x[2] + 2 * geometry.pad[0]) *
                              static_cast<double>(x[3] + 2 * geometry.pad[1]);
  return padded_image < std::numeric_limits<int32_t>::max();
}

TensorDesc VectorFormat(const TensorDesc& image, const TensorDesc& model) {
  const int lanes = VectorLanes();
  const bool channels_last = model.layout.block > lanes && model.channels_last() &&
                             model.shape[1] % lanes == 0 && image.shape[1] % lanes == 0;
  return channels_last ? image.ChannelsLast(DType::kF32) : image.Blocked(lanes, DType::kF32);
}

TaskGrid CheapestGrid(int threads, int positions, int vectors,
                      const std::function<double(TaskGrid)>& cycles) {
  TaskGrid best;
  double least = cycles(best);
  // A share has two vectors or more, for the sake of PanelProduct.
  for (int shares = 1; shares <= std::clamp(vectors / 2, 1, threads); ++shares) {
    const TaskGrid grid = {std::min(threads / shares, positions), shares};
    if (const double cost = cycles(grid); cost < least) {
      best = grid;
      least = cost;
    }
  }
  return best;
}

std::span<const Buffer> TaskScratch(int tasks, int64_t floats) {
  thread_local std::vector<Buffer> buffers;
  if (std::ssize(buffers) < tasks) buffers.resize(tasks);
  for (int task = 0; task < tasks; ++task)
    buffers[task].Reserve(Device::kCpu, floats * sizeof(float));
  return buffers;
}

void PartialSums::AddUp(const Launch& launch) const {
  if (parts_ == 1) return;
  float* result = Of(0, launch);
  ParallelFor(count_, count_, [&](int64_t begin, int64_t end) {
    for (int part = 1; part < parts_; ++part) {
      const float* terms = Of(part, launch);
#pragma omp simd
      for (int64_t i = begin; i < end; ++i) result[i] += terms[i];
    }
  });
}

}  // namespace caffe::core::cpu

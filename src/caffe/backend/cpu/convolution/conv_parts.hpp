// What this back end's own convolutions share: their view of an image, and of their threads.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "caffe/backend/cpu/convolution/conv_problem.hpp"
#include "caffe/device/memory.hpp"

namespace caffe::core::cpu {

/// A batch of 2-D images. Strides count floats.
struct Planes {
  explicit Planes(const TensorDesc& desc);

  /// Where a channel starts in an image's first pixel.
  int64_t ChannelOffset(int64_t channel) const {
    return channel / pixel_stride * block_stride + channel % pixel_stride;
  }
  /// From one vector of channels to the next, in a layout from VectorFormat.
  int64_t vector_stride(int lanes) const { return ChannelOffset(lanes); }

  int batch, channels, height, width;
  int64_t pixel_stride, row_stride, block_stride, image_stride;
};

/// Whether the problem has two spatial axes, and images that offsets of 32 bits can span.
bool SuitsOwnKernels(const ConvProblem& problem);

/// A layout of whole, evenly spaced vectors of channels: channels-last if `model` is and that needs
/// no padding, or else blocks of one vector.
TensorDesc VectorFormat(const TensorDesc& image, const TensorDesc& model);

/// Cuts the rows of a whole batch into `parts`, and calls `visit(image, rows)` for those of one.
template <typename Visit>
void ForEachImageOf(const Planes& planes, int part, int parts, const Visit& visit) {
  const Range lines = Range{0, planes.batch * planes.height}.Part(part, parts);
  for (int image = lines.begin / planes.height; image * planes.height < lines.end; ++image) {
    const int top = image * planes.height;
    visit(image, Range{std::max(lines.begin - top, 0), std::min(lines.end - top, planes.height)});
  }
}

/// How threads share a convolution: its positions are cut into `parts`, and the vectors of its
/// result into `shares`. Each pair of those is a task.
struct TaskGrid {
  int parts = 1, shares = 1;

  int tasks() const { return parts * shares; }
  int part(int64_t task) const { return static_cast<int>(task / shares); }
  int share(int64_t task) const { return static_cast<int>(task % shares); }
};

/// The grid of at most `threads` tasks, none empty, for which `cycles` is least.
TaskGrid CheapestGrid(int threads, int positions, int vectors,
                      const std::function<double(TaskGrid)>& cycles);

/// Returns `floats` of scratch memory for each task, valid until this thread calls again. A task
/// gets the same memory in every kernel, so it stays in that core's cache, which pieces of one
/// workspace would not.
std::span<const Buffer> TaskScratch(int tasks, int64_t floats);

/// Cuts a task's scratch memory into pieces that start on cache lines.
class ScratchLayout {
 public:
  /// Returns the offset of a new piece.
  int64_t Add(int64_t floats) { return std::exchange(floats_, floats_ + RoundUp(floats, 16)); }
  int64_t floats() const { return floats_; }

 private:
  int64_t floats_ = 0;
};

/// The partial weight gradients of a TaskGrid's parts. The first part writes to the result and the
/// others to the workspace, and AddUp adds them into the result.
class PartialSums {
 public:
  PartialSums(const TensorDesc& weights, TaskGrid grid)
      : count_(static_cast<int64_t>(weights.bytes() / sizeof(float))), parts_(grid.parts) {}

  size_t workspace_bytes() const { return (parts_ - 1) * count_ * sizeof(float); }
  float* Of(int part, const Launch& launch) const {
    return part == 0 ? launch.out<float>()
                     : static_cast<float*>(launch.workspace) + (part - 1) * count_;
  }
  void AddUp(const Launch& launch) const;

 private:
  int64_t count_;
  int parts_;
};

/// Copies the bias of some vectors of channels, with zeros for padding and if there is none.
inline void CopyBias(const float* bias, int channels, Range vectors, int lanes, float* to) {
  for (int c = vectors.begin * lanes; c < vectors.end * lanes; ++c) {
    to[c] = bias != nullptr && c < channels ? bias[c] : 0;
  }
}

}  // namespace caffe::core::cpu

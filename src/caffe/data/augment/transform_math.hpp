// The last step of the input pipeline, from decoded images to a net's tensor: the arithmetic that
// the CPU and the GPU share.
#pragma once

#include <cstddef>
#include <cstdint>

#include "caffe/base/tensor_desc.hpp"

namespace caffe::core {

struct ImageShape {
  int channels = 0, height = 0, width = 0;

  CAFFE_HOST_DEVICE int pixels() const { return height * width; }
  int64_t count() const { return int64_t{channels} * height * width; }
  bool operator==(const ImageShape&) const = default;
};

/// In elements. A stride of 0 repeats a value, and a negative one runs backwards.
struct Strides {
  int channel = 0, row = 0, column = 0;

  static Strides Planar(const ImageShape& shape) { return {shape.pixels(), shape.width, 1}; }
  CAFFE_HOST_DEVICE int At(int c, int y, int x) const { return c * channel + y * row + x * column; }
};

/// Where one sample's output comes from. Its crop is in the origins. Unless it has a Warp, its
/// mirror is in the signs of the column strides.
struct Placement {
  /// The byte in TransformJob::images, and the element of the mean, behind output (0, 0, 0).
  int64_t origin;
  int mean_origin;
  Strides strides, mean_strides;
  int label;
  DType dtype;
};

struct Warp;

/// One batch. All pointers are on the device that runs it. `Real` is the type of the net's blobs.
template <typename Real>
struct TransformJob {
  const Placement* placements;
  /// One for each sample, or null if samples are only cropped and mirrored.
  const Warp* warps;
  /// What the Warps' offsets of their Filters count from.
  const std::byte* filters;
  const std::byte* images;
  const Real* mean;
  /// Channel c is multiplied by scales[c * scale_stride].
  const Real* scales;
  int scale_stride;
  int batch;
  /// The shape of one sample's output.
  ImageShape shape;
  /// Layout::block of `out`.
  int block;
  void* out;
  /// Null if they are not wanted.
  Real* labels;
  /// If not 0, each sample has this many labels in `listed_labels`, in place of its Placement's.
  int label_count;
  const float* listed_labels;
  /// If not 0, `listed_labels` holds this many values for the batch as a whole.
  int batch_labels;
  /// Null if there are none. They keep every `mask_step`-th row and column of the output.
  Real* masks;
  int mask_step;
  /// Whether the Warps' angles count.
  bool turns;

  /// The elements that a sample takes in `out`, padding included.
  CAFFE_HOST_DEVICE int64_t stored_per_sample() const {
    const unsigned blocks = (shape.channels - 1U) / block + 1;  // A GPU divides 64 bits slowly.
    return int64_t{blocks} * block * shape.pixels();
  }
};

/// Writes the labels of sample `n`, or the share of them that falls to one of several threads.
template <typename Real>
CAFFE_HOST_DEVICE void WriteLabels(const TransformJob<Real>& job, int n, int thread = 0,
                                   int threads = 1) {
  if (job.labels == nullptr) return;
  if (job.batch_labels > 0) {
    const int64_t all_threads = int64_t{job.batch} * threads;
    for (int64_t i = int64_t{n} * threads + thread; i < job.batch_labels; i += all_threads) {
      job.labels[i] = job.listed_labels[i];
    }
    return;
  }
  if (job.label_count == 0 && thread == 0)
    job.labels[n] = static_cast<Real>(job.placements[n].label);
  for (int i = thread; i < job.label_count; i += threads) {
    job.labels[n * job.label_count + i] = job.listed_labels[n * job.label_count + i];
  }
}

/// The output values of one sample, whose image has elements of type `In`.
template <typename Real, typename In>
class SampleValues {
 public:
  CAFFE_HOST_DEVICE SampleValues(const TransformJob<Real>& job, const Placement& placement)
      : image_(reinterpret_cast<const In*>(job.images + placement.origin)),
        mean_(job.mean + placement.mean_origin),
        strides_(placement.strides),
        mean_strides_(placement.mean_strides),
        scales_(job.scales),
        scale_stride_(job.scale_stride) {}

  CAFFE_HOST_DEVICE Real operator()(int c, int y, int x) const {
    const auto value = static_cast<Real>(image_[strides_.At(c, y, x)]);
    return (value - mean_[mean_strides_.At(c, y, x)]) * scales_[c * scale_stride_];
  }

 private:
  const In* image_;
  const Real* mean_;
  Strides strides_, mean_strides_;
  const Real* scales_;
  int scale_stride_;
};

/// Yields a sample's values in the order of the output's memory, with zeros for padded channels.
/// Only its constructor divides.
template <typename Real, typename In>
class StoredOrder {
 public:
  CAFFE_HOST_DEVICE StoredOrder(const TransformJob<Real>& job, const Placement& placement,
                                unsigned start)
      : values_(job, placement), shape_(job.shape), block_(job.block) {
    const unsigned pixel = start / block_;
    const unsigned row = pixel / shape_.width;
    lane_ = static_cast<int>(start % block_);
    x_ = static_cast<int>(pixel % shape_.width);
    y_ = static_cast<int>(row % shape_.height);
    first_channel_ = static_cast<int>(row / shape_.height) * block_;
  }

  CAFFE_HOST_DEVICE Real Next() {
    const int channel = first_channel_ + lane_;
    const Real value = channel < shape_.channels ? values_(channel, y_, x_) : Real(0);
    if (Wraps(lane_, block_) && Wraps(x_, shape_.width) && Wraps(y_, shape_.height)) {
      first_channel_ += block_;
    }
    return value;
  }

 private:
  CAFFE_HOST_DEVICE static bool Wraps(int& counter, int limit) {
    if (++counter == limit) counter = 0;
    return counter == 0;
  }

  SampleValues<Real, In> values_;
  ImageShape shape_;
  int block_;
  int first_channel_, y_, x_, lane_;
};

inline constexpr int kChunkBytes = 16;

/// How many chunks cover a sample, wherever it starts.
template <typename Out>
CAFFE_HOST_DEVICE int64_t ChunksPerSample(int64_t stored_per_sample) {
  return CeilDiv(stored_per_sample * sizeof(Out), kChunkBytes) + 1;
}

/// Writes what sample `n` owns of its `chunk`-th aligned 16 bytes of output: with one store, except
/// at the sample's two ends.
template <typename Out, typename In, typename Real>
CAFFE_HOST_DEVICE void WriteChunk(const TransformJob<Real>& job, const Placement& placement, int n,
                                  int64_t chunk) {
  constexpr int kWidth = kChunkBytes / sizeof(Out);
  struct alignas(kChunkBytes) Chunk {
    Out at[kWidth];
  };
  const int64_t size = job.stored_per_sample();
  Out* const out = static_cast<Out*>(job.out) + n * size;
  const auto skew = static_cast<int>(reinterpret_cast<uintptr_t>(out) % kChunkBytes / sizeof(Out));
  const int64_t from = chunk * kWidth - skew;
  const int64_t start = from < 0 ? 0 : from;
  const int64_t end = from + kWidth < size ? from + kWidth : size;
  if (start >= end) return;
  StoredOrder<Real, In> values(job, placement, static_cast<unsigned>(start));
  if (end - start < kWidth) {
    for (int64_t i = start; i < end; ++i) out[i] = static_cast<Out>(values.Next());
    return;
  }
  Chunk whole;
#ifdef __CUDA_ARCH__
#pragma unroll
#endif
  for (int i = 0; i < kWidth; ++i) whole.at[i] = static_cast<Out>(values.Next());
#ifdef __CUDA_ARCH__
  // Without a built-in vector type, nvcc may store the members one by one.
  *reinterpret_cast<uint4*>(out + start) = *reinterpret_cast<const uint4*>(&whole);
#else
  *reinterpret_cast<Chunk*>(out + start) = whole;
#endif
}

/// Calls `work` with a zero of the type that a Placement's `dtype` names.
template <typename Work>
CAFFE_HOST_DEVICE void WithInputType(DType dtype, Work work) {
  if (dtype == DType::kU8) return work(uint8_t{});
  if (dtype == DType::kF32) return work(float{});
  work(double{});
}

/// `job.out` holds elements of type `Real`.
template <typename Real>
void TransformOnCpu(const TransformJob<Real>& job);
/// Enqueues one kernel on the main stream. Absent from a build without CUDA.
template <typename Real>
void TransformOnGpu(const TransformJob<Real>& job, DType out_type);

}  // namespace caffe::core

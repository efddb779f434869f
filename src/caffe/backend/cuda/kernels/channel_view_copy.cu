#include "caffe/backend/cuda/kernels/channel_view_copy.hpp"
#include "caffe/backend/cuda/packs.cuh"

namespace caffe::core::cuda {
namespace {

__global__ void CopyRowsKernel(DependentLaunch dependency, Divisor width, unsigned count,
                               const uint4* from, int from_pitch, uint4* to, int to_pitch) {
  dependency.Wait();
  if (ThreadIndex() >= count) return;
  int row = ThreadIndex();
  const int column = width.DivMod(row);
  to[row * to_pitch + column] = from[row * from_pitch + column];
}

void CopyRows(const TensorDesc& desc, const void* from, int64_t from_pitch, void* to,
              int64_t to_pitch, Stream stream) {
  const auto words = [&](int64_t elements) {
    return static_cast<int>(elements * SizeOf(desc.dtype) / sizeof(uint4));
  };
  const auto count = static_cast<unsigned>(words(desc.shape.count()));
  LaunchEach(CopyRowsKernel, count, stream, Divisor(words(desc.shape.channels())), count,
             static_cast<const uint4*>(from), words(from_pitch), static_cast<uint4*>(to),
             words(to_pitch));
}

}  // namespace

void CopyIntoChannelView(const TensorDesc& desc, void* view, const void* dense, Stream stream) {
  CopyRows(desc, dense, desc.shape.channels(), view, desc.pitch(), stream);
}

void CopyOutOfChannelView(const TensorDesc& desc, const void* view, void* dense, Stream stream) {
  CopyRows(desc, view, desc.pitch(), dense, desc.shape.channels(), stream);
}

}  // namespace caffe::core::cuda

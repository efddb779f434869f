// How a block of threads walks an UpdateChunk, for the kernels that work on all parameters at once.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "caffe/backend/update.hpp"
#include "caffe/device/cuda_check.hpp"

namespace caffe::core {

inline constexpr uint32_t kUpdateThreads = 256;

template <typename T, int kWidth>
struct alignas(sizeof(T) * kWidth) UpdateLanes {
  T at[kWidth];
};

template <typename T, int kWidth>
__device__ UpdateLanes<T, kWidth>& LanesAt(void* array, uint32_t index) {
  return *reinterpret_cast<UpdateLanes<T, kWidth>*>(static_cast<T*>(array) + index);
}

/// The compiler cannot tell that a pointer from the table is not to shared memory, and would keep
/// every load behind the store to shared memory before it.
__device__ inline void* InGlobal(void* pointer) {
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

/// Calls `use` with the tensor's data, as a pointer to its own type.
template <typename T, typename Use>
__device__ void WithElements(const PackedTensor& tensor, Use use) {
  void* data = InGlobal(tensor.data);
  if constexpr (std::is_same_v<T, float>) {
    if (tensor.dtype == DType::kBF16) return use(static_cast<__nv_bfloat16*>(data));
    if (tensor.dtype == DType::kF16) return use(static_cast<__half*>(data));
  }
  use(static_cast<T*>(data));
}

template <typename T, int kWidth>
__device__ UpdateLanes<T, kWidth> LoadWidened(const PackedTensor& tensor, uint32_t index) {
  UpdateLanes<T, kWidth> result;
  WithElements<T>(tensor, [&]<typename Stored>(Stored* data) {
    const auto stored = LanesAt<Stored, kWidth>(data, index);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) result.at[i] = static_cast<T>(stored.at[i]);
  });
  return result;
}

template <typename T, int kWidth>
__device__ void StoreNarrowed(const PackedTensor& tensor, uint32_t index,
                              const UpdateLanes<T, kWidth>& values) {
  WithElements<T>(tensor, [&]<typename Stored>(Stored* data) {
    UpdateLanes<Stored, kWidth> stored;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) stored.at[i] = static_cast<Stored>(values.at[i]);
    LanesAt<Stored, kWidth>(data, index) = stored;
  });
}

/// Shares Caffe's elements [begin, end) among the block's threads so that neighbours get
/// neighbouring channels, and calls `visit(offset from begin, index in the packed tensor)`.
/// A column is all the pixels of one channel; a thread divides only once for each of its columns.
template <typename Visit>
__device__ void ForEachPacked(const PackedTensor& tensor, uint32_t begin, uint32_t end,
                              Visit visit) {
  const uint32_t pixels = tensor.pixels;
  const uint32_t block = tensor.block;
  const uint32_t first = begin / pixels;
  const uint32_t last = (end - 1) / pixels;
  const uint32_t across = min(last - first + 1, kUpdateThreads);
  const uint32_t rows = kUpdateThreads / across;
  const uint32_t row = threadIdx.x / across;
  if (row >= rows) return;
  for (uint32_t column = first + threadIdx.x % across; column <= last; column += across) {
    const uint32_t item = column / tensor.channels;
    const uint32_t channel = column % tensor.channels;
    const uint32_t base =
        (item * tensor.blocks + channel / block) * pixels * block + channel % block;
    const uint32_t start = column * pixels;
    const uint32_t stop = min(pixels, end - start);
#pragma unroll 4
    for (uint32_t pixel = max(start, begin) - start + row; pixel < stop; pixel += rows) {
      visit(start + pixel - begin, base + pixel * block);
    }
  }
}

/// Calls `visit(index, width)` to cover [begin, end), in steps of 16 bytes of T where it can.
template <typename T, typename Visit>
__device__ void ForEachRun(bool aligned, uint32_t begin, uint32_t end, Visit visit) {
  constexpr uint32_t kWide = 16 / sizeof(T);
  const uint32_t tail = aligned ? end - (end - begin) % kWide : begin;
  for (uint32_t i = begin + threadIdx.x * kWide; i < tail; i += kUpdateThreads * kWide) {
    visit(i, std::integral_constant<int, kWide>());
  }
  for (uint32_t i = tail + threadIdx.x; i < end; i += kUpdateThreads) {
    visit(i, std::integral_constant<int, 1>());
  }
}

/// Brings elements [begin, end) into shared memory, in Caffe's order.
template <typename T>
__device__ void StagePacked(const PackedTensor& tensor, uint32_t begin, uint32_t end, T* staged) {
  WithElements<T>(tensor, [&](const auto* data) {
    ForEachPacked(tensor, begin, end, [&](uint32_t offset, uint32_t index) {
      staged[offset] = static_cast<T>(data[index]);
    });
  });
  __syncthreads();
}

}  // namespace caffe::core

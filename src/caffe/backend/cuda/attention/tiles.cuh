// Tokens of one head in shared memory, and a warp's two kinds of product with them.
#pragma once

#include "caffe/backend/cuda/async_copy.cuh"
#include "caffe/backend/cuda/attention/arguments.hpp"
#include "caffe/backend/cuda/hopper/instructions.cuh"

namespace caffe::core::cuda::attention {

/// 16 x 16 results, as AddProduct holds them.
using Square = float[2][4];

/// Rows of kDepth channels, for a block of kWarps. With kSplit, floats are multiplied at their full
/// accuracy.
template <typename T, bool kSplit, int kDepth, int kWarps>
struct Tile {
  static constexpr int kPack = 16 / sizeof(T), kPacks = kDepth / kPack, kSteps = kPacks / 2;
  /// Rows of 128 bytes are swizzled as wgmma reads them, and others are padded. Either keeps a
  /// warp's reads on distinct banks.
  static constexpr bool kSwizzled = kIsHalf<T> && kDepth == 64;
  static constexpr int kPitch = kDepth + (kSwizzled ? 0 : kPack);
#if __CUDA_ARCH__ == 900
  /// Whether four warps multiply together. The results are then ready only after Await.
  static constexpr bool kInGroups = kSwizzled && kWarps % 4 == 0;
#else
  static constexpr bool kInGroups = false;
#endif
  using Factor = MmaFactor<T, kSplit>;

  __device__ T* At(int row, int channel) const {
    return data + row * kPitch + (kSwizzled ? channel ^ (row & 7) * kPack : channel);
  }

  /// `token_of(row)` is negative for a row of zeros.
  template <int kRows, typename TokenOf>
  __device__ void StartLoading(const Tensor& tensor, int head, TokenOf token_of) const {
#pragma unroll
    for (int first = 0; first < kRows * kPacks; first += 32 * kWarps) {
      const unsigned at = first + threadIdx.x;
      if (first + 32 * kWarps > kRows * kPacks && at >= kRows * kPacks) break;
      const int row = at / kPacks, channel = at % kPacks * kPack, token = token_of(row);
      const int offset = token * tensor.pitch + head * tensor.depth + channel;
      StartCopy<kPack, /*kPastL1=*/true>(At(row, channel), static_cast<const T*>(tensor.memory),
                                         token >= 0 && channel < tensor.depth ? offset : -1);
    }
  }

  /// Waits for all of the block's copies.
  __device__ static void AwaitLoads() {
    if constexpr (kInGroups) {
      asm volatile("cp.async.wait_group 0;" ::: "memory");
      hopper::FenceForAsyncReaders();
    }
    AwaitCopies<0>();
  }

  /// These surround each series of products into some sums.
  template <int kCount>
  __device__ static void Hold(Square (&sums)[kCount]) {
    if constexpr (kInGroups) hopper::Pin(reinterpret_cast<float(&)[8 * kCount]>(sums));
  }
  __device__ static void Await() {
    if constexpr (kInGroups) {
      hopper::CommitProducts();
      hopper::AwaitProducts<0>();
    }
  }

  /// Stores a warp's 16 rows, which pass through its own rows of this tile.
  template <typename TokenOf>
  __device__ void Store(const Square (&sums)[kDepth / 16], const float (&factors)[2],
                        const Tensor& tensor, int head, TokenOf token_of) const {
    if (tensor.memory == nullptr) return;
    const int lane = threadIdx.x % 32, top = threadIdx.x / 32 * 16;
    __syncwarp();
#pragma unroll
    for (int at = 0; at < kDepth / 4; ++at) {
      const int h = at % 2, eight = at / 2;
      const float(&four)[4] = sums[eight / 2][eight % 2];
      const float pair[2] = {four[2 * h] * factors[h], four[2 * h + 1] * factors[h]};
      cuda::Store(At(top + 8 * h + lane / 4, 8 * eight + lane % 4 * 2), pair);
    }
    __syncwarp();
#pragma unroll
    for (int first = 0; first < 16 * kPacks; first += 32) {
      const unsigned at = first + lane;
      const int row = top + at / kPacks, channel = at % kPacks * kPack, token = token_of(row);
      if (token < 0 || channel >= tensor.depth) continue;
      T* to = static_cast<T*>(tensor.memory) + token * tensor.pitch + head * tensor.depth + channel;
      *reinterpret_cast<Pack<T, kPack>*>(to) = Load<kPack>(At(row, channel));
    }
  }

  /// 32 bytes of the warp's own 16 rows, as a left factor.
  __device__ void LoadOwn(uint32_t (&to)[4], int step) const {
    const int lane = threadIdx.x % 32;
    LoadMatrices<false>(to, At(threadIdx.x / 32 * 16 + lane % 16, (2 * step + lane / 16) * kPack));
  }

  /// The dot products of the warp's own tokens with those from `top` on. `dots` start as zeros.
  template <int kGroups, typename Own>
  __device__ void TakeDots(Square (&dots)[kGroups], const Own& own, int top) const {
    const int lane = threadIdx.x % 32;
    if constexpr (kInGroups) hopper::BeginProducts();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const Factor left = own.At(step);
      if constexpr (kInGroups) {
        hopper::StartProduct<T, Major::kK>(
            reinterpret_cast<float(&)[8 * kGroups]>(dots), left.high,
            hopper::Factor<Major::kK>(SharedAddress(At(top, 0)), step), step > 0);
      } else {
#pragma unroll
        for (int group = 0; group < kGroups; ++group) {
          uint32_t loaded[4];
          LoadMatrices<false>(loaded,
                              At(lane / 16 * 8 + lane % 8, (2 * step + lane / 8 % 2) * kPack) +
                                  (top + 16 * group) * kPitch);
          AddProduct(dots[group], left, Ready(loaded));
        }
      }
    }
  }

  /// Adds the tokens from `top` on, each times its weight.
  template <int kGroups>
  __device__ void AddWeighted(Square (&sums)[kDepth / 16], const Square (&weights)[kGroups],
                              int top) const {
    if constexpr (kInGroups) {
      uint32_t rounded[kGroups][4];
#pragma unroll
      for (int at = 0; at < 4 * kGroups; ++at) {
        rounded[at / 4][at % 4] = Pair(weights[at / 4], at % 4);
        asm volatile("" : "+r"(rounded[at / 4][at % 4]));  // Before the products' fence.
      }
      Hold(sums);
      hopper::BeginProducts();
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        hopper::StartProduct<T, Major::kMn>(
            reinterpret_cast<float(&)[kDepth / 2]>(sums), rounded[group],
            hopper::Factor<Major::kMn>(SharedAddress(At(top, 0)), group));
      }
    } else {
#pragma unroll
      for (int group = 0; group < kGroups; ++group)
        AddSixteen(sums, weights[group], top + 16 * group);
    }
  }

  __device__ static uint32_t Pair(const Square& weights, int i) {
    return Narrow<T>({weights[i / 2][i % 2 * 2], weights[i / 2][i % 2 * 2 + 1]}).pairs[0];
  }

  __device__ void AddSixteen(Square (&sums)[kDepth / 16], const Square& weights, int top) const {
    const int lane = threadIdx.x % 32;
    if constexpr (kIsHalf<T>) {
      const uint32_t rounded[4] = {Pair(weights, 0), Pair(weights, 1), Pair(weights, 2),
                                   Pair(weights, 3)};
#pragma unroll
      for (int n = 0; n < kDepth / 16; ++n) {
        uint32_t loaded[4];
        LoadMatrices<true>(loaded, At(lane % 16, 16 * n + lane / 16 * 8) + top * kPitch);
        AddProduct<T>(sums[n], rounded, loaded);
      }
    } else {
      // The terms are taken in the order in which the threads hold the weights.
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        uint32_t loaded[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) loaded[i] = __float_as_uint(weights[j][i % 2 * 2 + i / 2]);
        const Factor left = Ready(loaded);
        const T* start = data + (top + 8 * j + lane % 4 * 2) * kPitch + lane / 4;
#pragma unroll
        for (int n = 0; n < kDepth / 16; ++n) {
#pragma unroll
          for (int i = 0; i < 4; ++i)
            loaded[i] = __float_as_uint(start[i % 2 * kPitch + 16 * n + i / 2 * 8]);
          AddProduct(sums[n], left, Ready(loaded));
        }
      }
    }
  }

  __device__ static Factor Ready(const uint32_t (&loaded)[4]) {
    Factor factor;
    factor.Set(loaded);
    return factor;
  }

  T* data;
};

/// A warp's own tokens as left factors. They stay in registers if they are few enough.
template <typename TileT>
class OwnTokens {
 public:
  __device__ explicit OwnTokens(TileT tile) : tile_(tile) {}

  /// Once the tile has been loaded.
  __device__ void Keep() {
#pragma unroll
    for (int step = 0; kKept && step < TileT::kSteps; ++step) tile_.LoadOwn(kept_[step], step);
  }
  __device__ typename TileT::Factor At(int step) const {
    if constexpr (kKept) return TileT::Ready(kept_[step]);
    uint32_t loaded[4];
    tile_.LoadOwn(loaded, step);
    return TileT::Ready(loaded);
  }

 private:
  static constexpr bool kKept = TileT::kSteps <= 4;
  TileT tile_;
  uint32_t kept_[TileT::kSteps][4];
};

}  // namespace caffe::core::cuda::attention

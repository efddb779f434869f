// The tensor cores leave each thread two channels in every eight. A warp passes its rows through
// shared memory, so that each thread keeps the same few channels for a Finisher.
#pragma once

#include "caffe/backend/cuda/convolution/epilogue.cuh"

namespace caffe::core::cuda::hopper {

/// Eight of a warp's rows of kColumns accumulators. They are swizzled so that there are no bank
/// conflicts, whether they are written in wgmma's layout or read eight at a time.
template <int kColumns>
struct StagedRows {
  static constexpr int kFloats = 8 * kColumns;

  __device__ static int At(int row, int column) {
    const int eight = column / 8;
    return row * kColumns + 8 * (eight ^ (row & 3)) +
           (column % 8 ^ ((row * kColumns / 8 + eight) & 4));
  }

  /// Takes the upper or the lower eight rows of a product.
  __device__ void Write(const float (&products)[kColumns / 2], int lower) const {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int j = 0; j < kColumns / 8; ++j) {
      const float pair[2] = {products[4 * j + 2 * lower], products[4 * j + 2 * lower + 1]};
      Store(memory + At(lane / 4, 8 * j + lane % 4 * 2), pair);
    }
    __syncwarp();
  }

  template <int V>
  __device__ void Read(int row, int column, float (&values)[V]) const {
    constexpr int kAtOnce = V < 4 ? V : 4;
#pragma unroll
    for (int first = 0; first < V; first += kAtOnce) {
      const Pack<float, kAtOnce> pack = Load<kAtOnce>(memory + At(row, column + first));
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) values[first + i] = pack[i];
    }
  }

  float* memory;
};

/// Finishes a warp's results. A thread has eight channels of a row, in packs of V.
template <typename T, int kColumns, int V, typename Finish>
class StagedEpilogue {
 public:
  static constexpr int kLanesAcross = kColumns / 8, kPacks = 8 / V;
  /// How many rows a thread has among eight.
  static constexpr int kPasses = kLanesAcross / 4;

  /// The channels from `first` on, of which only `count` exist.
  __device__ StagedEpilogue(const Finish& finisher, int first, int count)
      : finisher_(finisher), first_(first), count_(count) {
#pragma unroll
    for (int p = 0; p < kPacks; ++p)
      states_[p] = finisher.template Bias<V>(first + (Column(p) < count ? Column(p) : 0));
  }

  /// Lane `i` gives the `offset` of the pixel of the warp's row `i`, or -1 if there is none.
  template <int kRows>
  __device__ void Prefetch(int offset) const {
    constexpr int kSectors = kColumns / 16;  // A prefetch may bring only 32 bytes.
    const Finish finisher = finisher_.Specialized();
    if (!finisher.reads()) return;
    const int column = threadIdx.x % kSectors * 16;
#pragma unroll
    for (int start = 0; start < kRows * kSectors; start += 32) {
      const int pixel = __shfl_sync(~0U, offset, (start + threadIdx.x % 32) / kSectors);
      if (pixel >= 0 && column < count_) finisher.Prefetch(pixel + first_ + column);
    }
  }

  template <int kProducts>
  __device__ void Run(const float (&products)[kProducts][kColumns / 2], int offset,
                      StagedRows<kColumns> staged) {
    const Finish finisher = finisher_.Specialized();
    // Each eight rows' operands are loaded while the eight before are finished.
    int offsets[2][kPasses];
    FinisherRow<T, V> operands[2][kPasses][kPacks];
    const auto load = [&](int part) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        const int pixel = offsets[part % 2][pass] = __shfl_sync(~0U, offset, 8 * part + Row(pass));
#pragma unroll
        for (int p = 0; p < kPacks; ++p) {
          operands[part % 2][pass][p] = finisher.template Read<V>(
              pixel >= 0 && Column(p) < count_ ? pixel + first_ + Column(p) : 0);
        }
      }
    };
    load(0);
#pragma unroll
    for (int part = 0; part < 2 * kProducts; ++part) {
      staged.Write(products[part / 2], part % 2);
      if (part + 1 < 2 * kProducts) load(part + 1);
#pragma unroll
      for (int i = 0; i < kPasses * kPacks; ++i) {
        const int pass = i / kPacks, p = i % kPacks, pixel = offsets[part % 2][pass];
        float values[V];
        staged.Read(Row(pass), Column(p), values);
        if (pixel >= 0 && Column(p) < count_) {
          finisher.Finish(values, states_[p], operands[part % 2][pass][p],
                          pixel + first_ + Column(p), sums_[p]);
        }
      }
      __syncwarp();
    }
  }

  __device__ void StageSums(const BlockSums<kColumns>& block) const {
#pragma unroll
    for (int p = 0; p < kPacks; ++p) block.template Stage<kLanesAcross>(sums_[p], Column(p));
  }

 private:
  __device__ static int Column(int pack) {
    return (pack * kLanesAcross + threadIdx.x % kLanesAcross) * V;
  }
  __device__ static int Row(int pass) { return (pass * 32 + threadIdx.x % 32) / kLanesAcross; }

  const Finish& finisher_;
  int first_, count_;
  decltype(static_cast<const Finish*>(nullptr)->template Bias<V>(0)) states_[kPacks];
  Sums<2, V> sums_[kPacks]{};
};

}  // namespace caffe::core::cuda::hopper

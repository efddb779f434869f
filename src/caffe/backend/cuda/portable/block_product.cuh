// The product of a block of four warps, two by two: 128 rows by 64 or 128 columns. Both factors
// come through a ring of stages in shared memory, 64 bytes of the sum at a time.
#pragma once

#include "caffe/backend/cuda/async_copy.cuh"
#include "caffe/backend/cuda/portable/tiled.hpp"

namespace caffe::core::cuda::portable {

inline constexpr int kProductThreads = 128;
inline constexpr int kTileRows = 128, kWarpRows = kTileRows / 2;
inline constexpr int kStages = 3;  // As many as Turing's 64 KiB hold.

template <typename T>
inline constexpr int kStepTerms = 64 / sizeof(T);

/// One factor in one stage. Its padding keeps a warp's reads on distinct banks.
template <typename T, Major kMajor, int kSide>
struct Tile {
  using Element = T;
  static constexpr bool kKMajor = kMajor == Major::kK;
  static constexpr int kChunk = 16 / sizeof(T);
  static constexpr int kRows = kKMajor ? kSide : kStepTerms<T>;
  static constexpr int kWidth = kKMajor ? kStepTerms<T> : kSide;
  static constexpr int kPitch = kWidth + (kKMajor ? kChunk : 8);
  static constexpr int kCount = kRows * kPitch;

  /// `index` is a row of the product for the left factor, and a column for the right one.
  __device__ const T* at(int index, int term) const {
    return data + (kKMajor ? index * kPitch + term : term * kPitch + index);
  }

  /// For AddProduct: 16 rows or columns from `index` on, and 32 bytes of terms.
  template <bool kLeft>
  __device__ void LoadFactor(uint32_t (&to)[4], int index, int term) const {
    const int lane = threadIdx.x % 32;
    const auto down = [&](int matrix) { return index + 8 * (kLeft ? matrix % 2 : matrix / 2); };
    const auto along = [&](int matrix) {
      return term + kChunk * (kLeft ? matrix / 2 : matrix % 2);
    };
    if constexpr (kKMajor) {
      LoadMatrices<false>(to, at(down(lane / 8) + lane % 8, along(lane / 8)));
    } else if constexpr (kIsHalf<T>) {
      LoadMatrices<true>(to, at(down(lane / 8), along(lane / 8) + lane % 8));
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        to[i] = __float_as_uint(*at(down(i) + lane / 4, along(i) + lane % 4));
    }
  }

  T* data;
};

/// Fills tiles from a matrix of implicit_gemm.cuh. Each thread loads one chunk of a tile's width.
template <typename TileT, typename Matrix>
class TileLoader {
 public:
  using T = typename TileT::Element;

  /// `first` is the tiles' first row or column of the product.
  __device__ TileLoader(const Matrix& matrix, const T* data, int first)
      : matrix_(matrix), data_(data), first_(first) {
    if (TileT::kKMajor) FindRows(first);
  }

  __device__ void Fill(TileT tile, int step) {
    const int first_term = step * kStepTerms<T>;
    if (!TileT::kKMajor) FindRows(first_term);
    const int within = threadIdx.x % kAcross * kChunk;
    const int column = (TileT::kKMajor ? first_term : first_) + within;
    T* to = tile.data + threadIdx.x / kAcross * TileT::kPitch + within;
    constexpr int kWord = 4 / sizeof(T);
    if (matrix_.run() % kChunk == 0) {
      Copy<kChunk>(to, column);
    } else if (matrix_.run() % kWord == 0) {
#pragma unroll 1
      for (int i = 0; i < kChunk; i += kWord) Copy<kWord>(to + i, column + i);
    } else {
#pragma unroll 2
      for (int i = 0; i < kChunk; ++i) Copy<1>(to + i, column + i);
    }
  }

 private:
  static constexpr int kChunk = TileT::kChunk;
  static constexpr int kAcross = TileT::kWidth / kChunk, kDown = kProductThreads / kAcross;
  static constexpr int kOwnRows = TileT::kRows / kDown;

  __device__ void FindRows(int first) {
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i)
      rows_[i] = matrix_.RowAt(first + threadIdx.x / kAcross + i * kDown);
  }

  template <int V>
  __device__ void Copy(T* to, int number) const {
    const typename Matrix::Column column = matrix_.ColumnAt(number);
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i)
      StartCopy<V>(to + i * kDown * TileT::kPitch, data_, matrix_.Offset(rows_[i], column));
  }

  const Matrix& matrix_;
  const T* data_;
  int first_;
  typename Matrix::Row rows_[kOwnRows];
};

template <typename T, Arithmetic kArithmetic, Major kLeftMajor, Major kRightMajor, int kColumns>
class BlockProduct {
 public:
  using Left = Tile<T, kLeftMajor, kTileRows>;
  using Right = Tile<T, kRightMajor, kColumns>;
  static constexpr int kSharedBytes = kStages * (Left::kCount + Right::kCount) * sizeof(T);
  static constexpr int kWarpColumns = kColumns / 2;
  /// The size of a warp's part of the tile, in squares of 16 x 16.
  static constexpr int kDown = kWarpRows / 16, kAcross = kWarpColumns / 16;

  __device__ static int warp_row() { return threadIdx.x / 64 * kWarpRows; }
  __device__ static int warp_column() { return threadIdx.x / 32 % 2 * kWarpColumns; }

  /// The block's shared memory, which is free for other uses after Multiply.
  __device__ static void* memory() {
    extern __shared__ __align__(16) unsigned char product_memory[];
    return product_memory;
  }

  /// Sums the steps [begin, end).
  template <typename LeftMatrix, typename RightMatrix>
  __device__ void Multiply(TileLoader<Left, LeftMatrix> left, TileLoader<Right, RightMatrix> right,
                           int begin, int end) {
    int filled = 0;  // The stage; the one after it is multiplied.
#pragma unroll 1
    for (int step = begin; step < end + kStages - 1; ++step) {
      AwaitCopies<kStages - 2>();
      if (step < end) {
        left.Fill(LeftOf(filled), step);
        right.Fill(RightOf(filled), step);
      }
      CommitCopies();
      filled = filled + 1 == kStages ? 0 : filled + 1;
      if (step < begin + kStages - 1) continue;
      if constexpr (kArithmetic != Arithmetic::kFma && kHasTensorCores<T>) {
        AddOnTensorCores(LeftOf(filled), RightOf(filled));
      } else {
        AddOneByOne(LeftOf(filled), RightOf(filled));
      }
    }
    __syncthreads();
  }

  /// Calls `use(row, column, pair)` for this thread's pairs of neighbours in the `down`-th 16 rows
  /// of its warp, counting from their corner.
  template <typename Use>
  __device__ void ForEachPair(int down, Use use) const {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int j = 0; j < 2 * kAcross; ++j) {
#pragma unroll
      for (int row_group = 0; row_group < 2; ++row_group) {
        const float(&four)[4] = sums_[down][j / 2][j % 2];
        const float pair[2] = {four[2 * row_group], four[2 * row_group + 1]};
        use(8 * row_group + lane / 4, 8 * j + lane % 4 * 2, pair);
      }
    }
  }

 private:
  __device__ static Left LeftOf(int stage) {
    return {static_cast<T*>(memory()) + stage * (Left::kCount + Right::kCount)};
  }
  __device__ static Right RightOf(int stage) { return {LeftOf(stage).data + Left::kCount}; }

  __device__ void AddOnTensorCores(Left left, Right right) {
#pragma unroll
    for (int term = 0; term < kStepTerms<T>; term += kStepTerms<T> / 2) {
      MmaFactor<T, kArithmetic == Arithmetic::kSplit> columns[kAcross], rows;
      uint32_t loaded[4];
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        right.template LoadFactor<false>(loaded, warp_column() + 16 * j, term);
        columns[j].Set(loaded);
      }
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        left.template LoadFactor<true>(loaded, warp_row() + 16 * i, term);
        rows.Set(loaded);
#pragma unroll
        for (int j = 0; j < kAcross; ++j) AddProduct(sums_[i][j], rows, columns[j]);
      }
    }
  }

  /// Each thread has the same sums as on tensor cores.
  __device__ void AddOneByOne(Left left, Right right) {
    const int lane = threadIdx.x % 32;
#pragma unroll 2
    for (int term = 0; term < kStepTerms<T>; ++term) {
      float rows[2 * kDown];
#pragma unroll
      for (int i = 0; i < 2 * kDown; ++i)
        rows[i] = static_cast<float>(*left.at(warp_row() + 8 * i + lane / 4, term));
#pragma unroll
      for (int j = 0; j < 4 * kAcross; ++j) {
        const auto column =
            static_cast<float>(*right.at(warp_column() + j / 2 * 8 + lane % 4 * 2 + j % 2, term));
#pragma unroll
        for (int i = 0; i < 2 * kDown; ++i) {
          float& sum = sums_[i / 2][j / 4][j / 2 % 2][i % 2 * 2 + j % 2];
          sum = fmaf(rows[i], column, sum);
        }
      }
    }
  }

  float sums_[kDown][kAcross][2][4] = {};
};

/// How many blocks are to fit on a multiprocessor.
constexpr int BlocksAtOnce(int columns) { return columns > 64 ? 2 : 3; }

/// Calls `use(T{}, arithmetic, columns)`, with constants for the last two.
template <typename Use>
Kernel WithProduct(const Target& target, Variant variant, Use use) {
  const auto sized = [&]<Arithmetic kArithmetic>(auto element) {
    constexpr std::integral_constant<Arithmetic, kArithmetic> kConstant;
    return variant.wide ? use(element, kConstant, std::integral_constant<int, 128>{})
                        : use(element, kConstant, std::integral_constant<int, 64>{});
  };
  if (variant.arithmetic == Arithmetic::kFma)
    return sized.template operator()<Arithmetic::kFma>(float{});
  if (variant.arithmetic == Arithmetic::kSplit)
    return sized.template operator()<Arithmetic::kSplit>(float{});
  return WithType(target.compute(), [&](auto element) {
    return sized.template operator()<Arithmetic::kRounded>(element);
  });
}

}  // namespace caffe::core::cuda::portable

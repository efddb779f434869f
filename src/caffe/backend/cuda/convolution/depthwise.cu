// A depthwise convolution only moves memory. A thread keeps the filters (or their gradients) of
// four channels in registers, and works on strips of one column and a few rows, so that it loads
// each pixel once for all the rows that need it. Neighbouring columns meet in the L1 cache.

#include "caffe/backend/cuda/convolution/depthwise.hpp"
#include "caffe/backend/cuda/convolution/epilogue.cuh"

namespace caffe::core::cuda {
namespace {

constexpr int kV = 4;
constexpr int kSide = 3;
constexpr int kTaps = kSide * kSide;

/// The rows in a strip. The sizes of image nets are multiples of 7.
template <int kStride>
constexpr int kStripRows = kStride == 1 ? 7 : 4;

struct Plane {
  int height, width;
};

/// A strip, and the thread's channels of the image that it lies in.
struct Strip {
  __device__ bool Holds(Plane plane, unsigned r, unsigned c) const {
    return r < plane.height && c < plane.width;
  }
  __device__ int Offset(Plane plane, int r, int c) const {
    return ((n * plane.height + r) * plane.width + c) * channels + channel;
  }
  /// Zeros beyond the edges.
  template <typename T>
  __device__ Pack<T, kV> Pixel(const T* image, Plane plane, int r, int c) const {
    return LoadIf<kV>(Holds(plane, r, c), image + Offset(plane, r, c));
  }
  int n, row, column, channel, channels;
};

/// The rows of a column pass are the strips.
struct StripPass {
  static constexpr int kUnroll = 1;
  Divisor channels, columns, strips;
  Plane in, out;
  int pad_rows, pad_columns;

  __device__ int Read(int) const { return 0; }
  __device__ Strip Locate(int offset, int rows) const {
    const int channel = channels.Peel(offset);
    const int column = columns.Peel(offset);
    const int row = strips.Peel(offset) * rows;
    return {offset, row, column, channel, channels.value()};
  }
};

template <typename T>
struct Filters {
  __device__ Filters(const T* weights, const T* biases, int channel, bool flipped)
      : bias(LoadIf<kV>(biases != nullptr, biases + channel)) {
#pragma unroll
    for (int i = 0; i < kV; ++i) {
#pragma unroll
      for (int tap = 0; tap < kTaps; ++tap) {
        at[tap][i] =
            static_cast<float>(weights[(channel + i) * kTaps + (flipped ? kTaps - 1 - tap : tap)]);
      }
    }
  }
  float at[kTaps][kV];
  Pack<T, kV> bias;
};

/// Calls `use(row within the strip, tap, pixel)` for every product of a strip's results.
template <int kStride, typename T, typename Use>
__device__ void ForEachTap(const StripPass& pass, const Strip& strip, const T* x, Use use) {
  constexpr int kRows = kStripRows<kStride>;
#pragma unroll
  for (int r = 0; r < (kRows - 1) * kStride + kSide; ++r) {
#pragma unroll
    for (int c = 0; c < kSide; ++c) {
      const Pack<T, kV> pixel = strip.Pixel(x, pass.in, strip.row * kStride - pass.pad_rows + r,
                                            strip.column * kStride - pass.pad_columns + c);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const int tap_row = r - row * kStride;
        if (tap_row >= 0 && tap_row < kSide) use(row, tap_row * kSide + c, pixel);
      }
    }
  }
}

/// The forward direction and, with flipped filters, the data gradient at a stride of 1.
template <typename T, int kStride, bool kForward>
struct Correlate : StripPass {
  static constexpr int kSums = 2;
  const T *x, *weights;
  Finisher<T, kForward> finisher;

  __device__ Filters<T> Begin(int channel) const {
    return {weights, finisher.bias, channel, !kForward};
  }
  __device__ void Use(const Filters<T>& filters, int, int offset, Sums<2, kV>& sums) const {
    constexpr int kRows = kStripRows<kStride>;
    const Strip strip = Locate(offset, kRows);
    const auto at = [&](int row) {
      return strip.Offset(out, min(strip.row + row, out.height - 1), strip.column);
    };
#pragma unroll
    for (int row = 0; row < kRows; ++row) finisher.Prefetch(at(row));
    float results[kRows][kV];
    ForEachTap<kStride>(*this, strip, x, [&](int row, int tap, const Pack<T, kV>& pixel) {
#pragma unroll
      for (int i = 0; i < kV; ++i)
        results[row][i] = (tap == 0 ? 0 : results[row][i]) + filters.at[tap][i] * pixel[i];
    });

    FinisherRow<T, kV> operands[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row) operands[row] = finisher.template Read<kV>(at(row));
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if (strip.row + row < out.height)
        finisher.Finish(results[row], filters.bias, operands[row], at(row), sums);
    }
  }
};

/// The data gradient at a stride of 2. Strips are made of 2x2 blocks of the padded image, and block
/// (r, c) gets its gradient from rows r - 1 and r, and columns c - 1 and c, of dy.
template <typename T>
struct Spread : StripPass {
  static constexpr int kSums = 2, kRows = kStripRows<2>;
  const T *dy, *weights;
  Finisher<T, false> finisher;

  __device__ Filters<T> Begin(int channel) const { return {weights, nullptr, channel, false}; }
  __device__ void Use(const Filters<T>& filters, int, int offset, Sums<2, kV>& sums) const {
    const Strip strip = Locate(offset, kRows);
    Pack<T, kV> near[kRows + 1][2];
#pragma unroll
    for (int k = 0; k < (kRows + 1) * 2; ++k) {
      near[k / 2][k % 2] = strip.Pixel(dy, in, strip.row + k / 2 - 1, strip.column + k % 2 - 1);
    }
    // Pixel k is in column k % 2 and row k / 2 of the strip. Eight are read, then written.
    const auto at = [&](int k) {
      const int row = 2 * strip.row + k / 2 - pad_rows;
      const int column = 2 * strip.column + k % 2 - pad_columns;
      return strip.Holds(out, row, column) ? strip.Offset(out, row, column) : -1;
    };
#pragma unroll
    for (int first = 0; first < kRows * 4; first += 8) {
      FinisherRow<T, kV> operands[8];
#pragma unroll
      for (int k = 0; k < 8; ++k) operands[k] = finisher.template Read<kV>(max(at(first + k), 0));
#pragma unroll
      for (int k = first; k < first + 8; ++k) {
        float result[kV] = {};
#pragma unroll
        for (int tap = 0; tap < kTaps; ++tap) {
          const int r = tap / kSide, c = tap % kSide;
          if (r % 2 != k / 2 % 2 || c % 2 != k % 2) continue;
#pragma unroll
          for (int i = 0; i < kV; ++i)
            result[i] += filters.at[tap][i] * near[k / 4 + 1 - r / 2][1 - c / 2][i];
        }
        if (at(k) >= 0) finisher.Finish(result, filters.bias, operands[k - first], at(k), sums);
      }
    }
  }
};

template <typename T, int kStride>
struct FilterSums : StripPass {
  static constexpr int kSums = kTaps;
  const T *x, *dy;

  __device__ int Begin(int) const { return 0; }
  __device__ void Use(int, int, int offset, Sums<kTaps, kV>& sums) const {
    constexpr int kRows = kStripRows<kStride>;
    const Strip strip = Locate(offset, kRows);
    Pack<T, kV> gradients[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row)
      gradients[row] = strip.Pixel(dy, out, strip.row + row, strip.column);
    ForEachTap<kStride>(*this, strip, x, [&](int row, int tap, const Pack<T, kV>& pixel) {
#pragma unroll
      for (int i = 0; i < kV; ++i) sums.at[tap][i] += gradients[row][i] * pixel[i];
    });
  }
};

/// Two blocks leave each thread the registers for its filters and a strip's loads.
constexpr int kStripBlocks = 2;

template <typename T, int kStride>
Kernel MakeDepthwise(const ConvolutionProblem& p) {
  const auto plane = [](const TensorDesc& image) {
    return Plane{static_cast<int>(image.shape[2]), static_cast<int>(image.shape[3])};
  };
  StripPass pass{.in = plane(p.x),
                 .out = plane(p.y),
                 .pad_rows = static_cast<int>(p.geometry.pad[0]),
                 .pad_columns = static_cast<int>(p.geometry.pad[1])};
  const Direction direction = p.direction;
  if (direction == Direction::kDataGrad) std::swap(pass.in, pass.out);
  Plane covered = pass.out;
  if (direction == Direction::kDataGrad && kStride == 2) {
    covered = {(covered.height + pass.pad_rows + 1) / 2,
               (covered.width + pass.pad_columns + 1) / 2};
  } else if (direction == Direction::kDataGrad) {
    pass.pad_rows = kSide - 1 - pass.pad_rows;
    pass.pad_columns = kSide - 1 - pass.pad_columns;
  }
  pass.channels = Divisor(p.x.shape[1]);
  pass.columns = Divisor(covered.width);
  pass.strips = Divisor(CeilDiv(covered.height, kStripRows<kStride>));
  const ColumnTiling tiling({p.x.shape[0], p.x.shape[1], pass.strips.value(), covered.width}, kV,
                            kStripBlocks);

  const Epilogue epilogue = p.epilogue;
  const DType dtype = p.x.dtype;
  const auto run = [=](const Launch& launch) {
    const T* first = launch.in<T>(0);
    const T* second = launch.in<T>(1);
    auto* partials = static_cast<float*>(launch.workspace);
    const auto sweep = [&](const auto& strips) {
      RunColumns<kV, Sweep::kDown, kStripBlocks>(tiling, strips, partials, launch.stream);
    };
    if (direction == Direction::kWeightGrad) {
      sweep(FilterSums<T, kStride>{pass, first, second});
      return SumPartials({.values = partials,
                          .count = tiling.row_blocks,
                          .size = kTaps * tiling.channels,
                          .transposed_rows = kTaps},
                         launch.out(), dtype, launch.stream);
    }
    if (direction == Direction::kForward) {
      sweep(Correlate<T, kStride, true>{pass, first, second, {epilogue, launch}});
    } else if constexpr (kStride == 1) {
      sweep(Correlate<T, 1, false>{pass, first, second, {epilogue, launch}});
    } else {
      sweep(Spread<T>{pass, first, second, {epilogue, launch}});
    }
    FinishSums(epilogue, tiling.row_blocks, tiling.channels, launch);
  };
  return {run, tiling.partials(direction == Direction::kWeightGrad ? kTaps : 2) * sizeof(float)};
}

}  // namespace

std::optional<Kernel> Depthwise3x3(const ConvolutionProblem& p) {
  using Pair = std::vector<int64_t>;
  const ConvGeometry& g = p.geometry;
  if (g.kernel != Pair{kSide, kSide} || g.dilation != Pair{1, 1} || g.groups % kV != 0 ||
      (g.stride != Pair{1, 1} && g.stride != Pair{2, 2}) || p.x.shape[1] != g.groups ||
      p.y.shape[1] != g.groups || p.epilogue.mask || p.weights.dtype != p.x.dtype) {
    return std::nullopt;
  }
  return WithType(p.x.dtype, [&](auto element) {
    using T = decltype(element);
    return g.stride[0] == 1 ? MakeDepthwise<T, 1>(p) : MakeDepthwise<T, 2>(p);
  });
}

}  // namespace caffe::core::cuda

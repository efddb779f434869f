// Interpolation is a product with a banded matrix, which each run first writes into its workspace.
#include "caffe/backend/reference/pooling/interpolate.hpp"

#include <cmath>

#include "caffe/backend/reference/long_loops.hpp"
#include "caffe/device/memory.hpp"

namespace caffe::core::reference {

/// The matrix has a row for each pixel of y, and a column for each pixel of x.
struct InterpolationBand {
  /// How many neighbouring columns of a row may hold a weight.
  int64_t taps;
  /// For each row, the first of those columns. It never falls from one row to the next.
  int64_t* starts;
  /// rows x taps
  double* weights;

  CAFFE_HOST_DEVICE int64_t Begin(int64_t row) const { return starts[row]; }
  CAFFE_HOST_DEVICE int64_t End(int64_t row) const { return starts[row] + taps; }
  CAFFE_HOST_DEVICE double At(int64_t row, int64_t column) const {
    return weights[row * taps + column - starts[row]];
  }
};

struct TransposedInterpolationBand {
  InterpolationBand band;
  /// For each column of `band`, how many rows start at it or before it.
  int64_t* ends;

  CAFFE_HOST_DEVICE int64_t Begin(int64_t row) const {
    return row < band.taps ? 0 : ends[row - band.taps];
  }
  CAFFE_HOST_DEVICE int64_t End(int64_t row) const { return ends[row]; }
  CAFFE_HOST_DEVICE double At(int64_t row, int64_t column) const { return band.At(column, row); }
};

/// How far from a position the filter reaches.
static double FilterRadius(const Interpolate& op) {
  if (op.filter == Interpolate::Filter::kNearest) return 0.5;
  return (op.filter == Interpolate::Filter::kCubic ? 2 : 1) * op.stretch;
}

static int64_t FilterTaps(const Interpolate& op) {
  return static_cast<int64_t>(std::min<double>(std::ceil(2 * FilterRadius(op)), op.sources));
}

CAFFE_HOST_DEVICE inline double FilterWeight(const Interpolate& op, double distance) {
  const double t = std::abs(distance) / op.stretch, a = op.cubic_coefficient;
  if (op.filter != Interpolate::Filter::kCubic) return t < 1 ? 1 - t : 0;
  if (t < 1) return (t - 1) * ((a + 2) * t * t - t - 1);
  return t < 2 ? a * (t - 1) * (t - 2) * (t - 2) : 0;
}

CAFFE_HOST_DEVICE inline double SourcePosition(const Interpolate& op, int64_t row) {
  const Interpolate::Positions& p = op.positions;
  const double scaled = (static_cast<double>(row) + p.shift) * p.numerator / p.denominator;
  if (op.filter != Interpolate::Filter::kNearest) return scaled + p.offset;
  // PyTorch and ONNX Runtime round to fp32 here, which decides between two equally near pixels.
  constexpr double kLargestWithFraction = 1 << 20;
  return std::floor((scaled < kLargestWithFraction ? static_cast<float>(scaled) : scaled) +
                    p.offset);
}

CAFFE_HOST_DEVICE inline int64_t ClampPixel(int64_t pixel, int64_t last) {
  return pixel < 0 ? 0 : pixel > last ? last : pixel;
}

/// Takes rows * (taps + 1) doubles of the workspace.
inline InterpolationBand MakeInterpolationBand(const Launch& launch, const Interpolate& op,
                                               int64_t rows) {
  const InterpolationBand band{FilterTaps(op), static_cast<int64_t*>(launch.workspace),
                               static_cast<double*>(launch.workspace) + rows};
  const double radius = FilterRadius(op);
  const auto span = static_cast<int64_t>(std::ceil(2 * radius));
  ForEach(launch, rows, [=] CAFFE_HOST_DEVICE(int64_t row) {
    const double position = SourcePosition(op, row);
    const int64_t low = static_cast<int64_t>(std::floor(position - radius)) + 1;
    const int64_t start = ClampPixel(low, op.sources - band.taps);
    band.starts[row] = op.first + start;
    double* weights = band.weights + row * band.taps;
    for (int64_t tap = 0; tap < band.taps; ++tap) weights[tap] = 0;
    double total = 0;
    for (int64_t pixel = low; pixel < low + span; ++pixel) {
      const int64_t inside = ClampPixel(pixel, op.sources - 1);
      if (op.exclude_outside && inside != pixel) continue;
      const double weight = FilterWeight(op, static_cast<double>(pixel) - position);
      weights[inside - start] += weight;
      total += weight;
    }
    for (int64_t tap = 0; tap < band.taps; ++tap) weights[tap] /= total;
  });
  return band;
}

std::vector<InterpolationWeight> InterpolationWeights(const Interpolate& op, int64_t results) {
  const Buffer memory(Device::kCpu, results * (FilterTaps(op) + 1) * sizeof(double));
  const InterpolationBand band =
      MakeInterpolationBand({.device = Device::kCpu, .workspace = memory.data()}, op, results);
  std::vector<InterpolationWeight> weights;
  for (int row = 0; row < results; ++row) {
    for (auto column = static_cast<int>(band.Begin(row)); column < band.End(row); ++column) {
      if (band.At(row, column) != 0) weights.push_back({row, column, band.At(row, column)});
    }
  }
  return weights;
}

/// Computes one row's results for kCount neighbouring elements, which the CPU does in vectors.
/// The pixels of `x` lie `stride` apart. A weight of 0 passes on no NaN.
template <int kCount, typename T, typename Band>
CAFFE_HOST_DEVICE void MultiplyRow(const Band& band, int64_t row, const T* x, int64_t stride,
                                   T* y) {
  double sums[kCount] = {};
  for (int64_t column = band.Begin(row); column < band.End(row); ++column) {
    const double weight = band.At(row, column);
    if (weight == 0) continue;
    for (int k = 0; k < kCount; ++k) sums[k] += weight * x[column * stride + k];
  }
  for (int k = 0; k < kCount; ++k) y[k] = static_cast<T>(sums[k]);
}

/// Multiplies input 0 by the matrix along `axis`.
template <typename T, typename Band>
void MultiplyByBand(const Launch& launch, const Signature& operands, int axis, Band band) {
  const Shape &from = operands.in[0].shape, &to = operands.out[0].shape;
  const int64_t inner = to.count(axis + 1), in_item = from.count(axis), out_item = to.count(axis);
  const T* x = launch.in<T>(0);
  T* y = launch.out<T>();
  ForEachRun(launch, to.count(0, axis), out_item,
             [=] CAFFE_HOST_DEVICE(int64_t item, int64_t begin, int64_t end) {
               constexpr int kBlock = 8;
               const T* source = x + item * in_item;
               T* target = y + item * out_item;
               if (inner == 1) {
                 for (int64_t i = begin; i < end; ++i)
                   MultiplyRow<1>(band, i, source, 1, target + i);
                 return;
               }
               for (int64_t i = begin, row = begin / inner; i < end; ++row) {
                 const int64_t first = row * inner,
                               stop = first + inner < end ? first + inner : end;
                 for (; i + kBlock <= stop; i += kBlock)
                   MultiplyRow<kBlock>(band, row, source + (i - first), inner, target + i);
                 for (; i < stop; ++i)
                   MultiplyRow<1>(band, row, source + (i - first), inner, target + i);
               }
             });
}

template <typename T>
void RunInterpolate(const Interpolate& op, const Signature& operands, const Launch& launch) {
  const int64_t rows = operands.out[0].shape[op.axis];
  MultiplyByBand<T>(launch, operands, op.axis, MakeInterpolationBand(launch, op, rows));
}

template <typename T>
void RunInterpolateGrad(const Grad<Interpolate>& grad, const Signature& operands,
                        const Launch& launch) {
  const int axis = grad.forward.axis;
  const int64_t rows = operands.in[0].shape[axis];
  const InterpolationBand band = MakeInterpolationBand(launch, grad.forward, rows);
  int64_t* ends = band.starts + rows * (band.taps + 1);
  ForEach(launch, operands.out[0].shape[axis], [=] CAFFE_HOST_DEVICE(int64_t column) {
    int64_t low = 0, high = rows;
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      if (band.starts[middle] <= column) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    ends[column] = low;
  });
  MultiplyByBand<T>(launch, operands, axis, TransposedInterpolationBand{band, ends});
}

static int64_t InterpolateScratch(const Interpolate& op, const Signature& operands) {
  return operands.out[0].shape[op.axis] * (FilterTaps(op) + 1);
}

static int64_t InterpolateGradScratch(const Grad<Interpolate>& grad, const Signature& operands) {
  const int axis = grad.forward.axis;
  return operands.in[0].shape[axis] * (FilterTaps(grad.forward) + 1) + operands.out[0].shape[axis];
}

[[maybe_unused]] static const bool kInterpolateKernels[] = {
    Register<Interpolate>(RunInterpolate<float>, RunInterpolate<double>, InterpolateScratch),
    Register<Grad<Interpolate>>(RunInterpolateGrad<float>, RunInterpolateGrad<double>,
                                InterpolateGradScratch),
};

}  // namespace caffe::core::reference

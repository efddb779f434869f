#include "caffe/ops/product/convolution.hpp"

#include "caffe/backend/reference/channels.hpp"
#include "caffe/backend/reference/loops.hpp"
#include "caffe/ops/elementwise.hpp"

namespace caffe::core::reference {
namespace {

/// A convolution's sizes. Pixels and the kernel's taps are numbered in row-major order.
struct ConvSizes {
  struct Axis {
    int in, out, kernel;
    int64_t stride, pad, dilation;
  };

  ConvSizes(const ConvGeometry& geometry, const Shape& x, const Shape& y)
      : rank(geometry.rank()),
        batch(x.batch()),
        inputs(x.channels()),
        outputs(y.channels()),
        group_inputs(inputs / geometry.groups),
        group_outputs(outputs / geometry.groups),
        in_pixels(x.pixels()),
        out_pixels(y.pixels()) {
    for (int a = 0; a < rank; ++a) {
      axes[a] = {static_cast<int>(x[a + 2]),
                 static_cast<int>(y[a + 2]),
                 static_cast<int>(geometry.kernel[a]),
                 geometry.stride[a],
                 geometry.pad[a],
                 geometry.dilation[a]};
      taps *= axes[a].kernel;
    }
  }

  /// The input pixel that `tap` reads for an output pixel, or -1 if it lies in the padding.
  CAFFE_HOST_DEVICE int64_t Source(int pixel, int tap) const {
    int64_t source = 0;
    int64_t step = 1;
    for (int a = rank - 1; a >= 0; --a) {
      const Axis& axis = axes[a];
      const int64_t at =
          pixel % axis.out * axis.stride + tap % axis.kernel * axis.dilation - axis.pad;
      if (at < 0 || at >= axis.in) return -1;
      source += at * step;
      step *= axis.in;
      pixel /= axis.out;
      tap /= axis.kernel;
    }
    return source;
  }

  /// The output pixel for which `tap` reads an input pixel, or -1 if there is none.
  CAFFE_HOST_DEVICE int64_t Reader(int pixel, int tap) const {
    int64_t reader = 0;
    int64_t step = 1;
    for (int a = rank - 1; a >= 0; --a) {
      const Axis& axis = axes[a];
      const int64_t start = pixel % axis.in + axis.pad - tap % axis.kernel * axis.dilation;
      if (start < 0 || start % axis.stride != 0 || start / axis.stride >= axis.out) return -1;
      reader += start / axis.stride * step;
      step *= axis.out;
      pixel /= axis.in;
      tap /= axis.kernel;
    }
    return reader;
  }

  int rank;
  int taps = 1;
  int64_t batch, inputs, outputs, group_inputs, group_outputs, in_pixels, out_pixels;
  Axis axes[ConvGeometry::kMaxRank] = {};
};

template <typename T>
CAFFE_HOST_DEVICE double StridedDot(int64_t count, const T* a, int64_t a_step, const T* b,
                                    int64_t b_step) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += static_cast<double>(a[i * a_step]) * b[i * b_step];
  return sum;
}

/// For each channel, the sum of `values`, times `factors` if there are any.
template <typename T>
void SumOverPixels(const Launch& launch, const Shape& shape, const T* values, const T* factors,
                   T* sums) {
  const Channels s = Channels::Of(shape);
  SumEach(
      launch, s.channels, s.members(),
      [=] CAFFE_HOST_DEVICE(int64_t c, int64_t member) -> double {
        const int64_t i = s.Member(c, member);
        return static_cast<double>(values[i]) * (factors != nullptr ? factors[i] : 1);
      },
      [=] CAFFE_HOST_DEVICE(int64_t c, double sum) { sums[c] = static_cast<T>(sum); });
}

template <typename T>
void RunConvolution(const Convolution& op, const Signature& operands, const Launch& launch) {
  const ConvSizes s(op.geometry, operands.in[Convolution::kX].shape, operands.out[0].shape);
  const T* x = launch.in<T>(Convolution::kX);
  const T* weights = launch.in<T>(Convolution::kWeights);
  const T* bias = launch.in<T>(Convolution::kBias);
  const T* addend = launch.in<T>(Convolution::kAddend);
  T* y = launch.out<T>();
  auto* mask = launch.out<uint8_t>(Convolution::kMask);
  const bool relu = op.relu;
  ForEach(launch, s.batch * s.outputs * s.out_pixels, [=] CAFFE_HOST_DEVICE(int64_t i) {
    const int pixel = static_cast<int>(i % s.out_pixels);
    const int64_t output = i / s.out_pixels % s.outputs;
    const int64_t n = i / s.out_pixels / s.outputs;
    const T* image = x + (n * s.inputs + output / s.group_outputs * s.group_inputs) * s.in_pixels;
    const T* filter = weights + output * s.group_inputs * s.taps;
    double sum = bias != nullptr ? bias[output] : 0;
    for (int tap = 0; tap < s.taps; ++tap) {
      const int64_t source = s.Source(pixel, tap);
      if (source < 0) continue;
      sum += StridedDot(s.group_inputs, image + source, s.in_pixels, filter + tap, s.taps);
    }
    if (addend != nullptr) sum += addend[i];
    y[i] = static_cast<T>(relu ? Rectify(sum) : sum);
    if (mask != nullptr) mask[i] = sum > 0;
  });
  if (T* sums = launch.out<T>(Convolution::kSums)) {
    SumOverPixels<T>(launch, operands.out[0].shape, y, nullptr, sums);
    SumOverPixels<T>(launch, operands.out[0].shape, y, y, sums + s.outputs);
  }
}

template <typename T>
void RunConvolutionDataGrad(const ConvolutionDataGrad& op, const Signature& operands,
                            const Launch& launch) {
  const ConvSizes s(op.geometry, operands.out[0].shape,
                    operands.in[ConvolutionDataGrad::kDy].shape);
  const T* dy = launch.in<T>(ConvolutionDataGrad::kDy);
  const T* weights = launch.in<T>(ConvolutionDataGrad::kWeights);
  const T* addend = launch.in<T>(ConvolutionDataGrad::kAddend);
  const void* gate = launch.in(ConvolutionDataGrad::kGate);
  const bool masked =
      gate != nullptr && operands.in[ConvolutionDataGrad::kGate].dtype == DType::kU8;
  T* dx = launch.out<T>();
  ForEach(launch, s.batch * s.inputs * s.in_pixels, [=] CAFFE_HOST_DEVICE(int64_t i) {
    const int pixel = static_cast<int>(i % s.in_pixels);
    const int64_t input = i / s.in_pixels % s.inputs;
    const int64_t n = i / s.in_pixels / s.inputs;
    const int64_t first_output = input / s.group_inputs * s.group_outputs;
    const T* image = dy + (n * s.outputs + first_output) * s.out_pixels;
    const T* filter = weights + (first_output * s.group_inputs + input % s.group_inputs) * s.taps;
    double sum = 0;
    for (int tap = 0; tap < s.taps; ++tap) {
      const int64_t reader = s.Reader(pixel, tap);
      if (reader < 0) continue;
      sum += StridedDot(s.group_outputs, image + reader, s.out_pixels, filter + tap,
                        s.group_inputs * s.taps);
    }
    if (addend != nullptr) sum += addend[i];
    const bool passes = gate == nullptr || (masked ? static_cast<const uint8_t*>(gate)[i] != 0
                                                   : static_cast<const T*>(gate)[i] > 0);
    dx[i] = passes ? static_cast<T>(sum) : 0;
  });
  if (T* sums = launch.out<T>(ConvolutionDataGrad::kSums)) {
    SumOverPixels<T>(launch, operands.out[0].shape, dx, nullptr, sums);
    if (const T* partner = launch.in<T>(ConvolutionDataGrad::kPartner))
      SumOverPixels<T>(launch, operands.out[0].shape, dx, partner, sums + s.inputs);
  }
}

template <typename T>
void RunConvolutionWeightGrad(const ConvolutionWeightGrad& op, const Signature& operands,
                              const Launch& launch) {
  const ConvSizes s(op.geometry, operands.in[ConvolutionWeightGrad::kX].shape,
                    operands.in[ConvolutionWeightGrad::kDy].shape);
  const T* x = launch.in<T>(ConvolutionWeightGrad::kX);
  const T* dy = launch.in<T>(ConvolutionWeightGrad::kDy);
  T* dweights = launch.out<T>();
  SumEach(
      launch, s.outputs * s.group_inputs * s.taps, s.out_pixels,
      [=] CAFFE_HOST_DEVICE(int64_t i, int64_t pixel) -> double {
        const int64_t source = s.Source(static_cast<int>(pixel), static_cast<int>(i % s.taps));
        if (source < 0) return 0;
        const int64_t output = i / s.taps / s.group_inputs;
        const int64_t input =
            output / s.group_outputs * s.group_inputs + i / s.taps % s.group_inputs;
        return StridedDot(s.batch, x + input * s.in_pixels + source, s.inputs * s.in_pixels,
                          dy + output * s.out_pixels + pixel, s.outputs * s.out_pixels);
      },
      [=] CAFFE_HOST_DEVICE(int64_t i, double sum) { dweights[i] = static_cast<T>(sum); });
}

/// A row-major tensor of two axes, or its transpose.
template <typename T>
struct Matrix {
  const T* values;
  int64_t rows, columns, row_step, column_step;

  Matrix Transposed(bool transpose = true) const {
    return transpose ? Matrix{values, columns, rows, column_step, row_step} : *this;
  }
};

template <typename T>
Matrix<T> MatrixInput(const Signature& operands, const Launch& launch, int index) {
  const Shape& shape = operands.in[index].shape;
  return {launch.in<T>(index), shape[0], shape.count(1), shape.count(1), 1};
}

/// Output 0 becomes a times b, plus `bias` in every row.
template <typename T>
void MultiplyMatrices(const Launch& launch, Matrix<T> a, Matrix<T> b, const T* bias = nullptr,
                      bool relu = false) {
  T* product = launch.out<T>();
  ForEach(launch, a.rows * b.columns, [=] CAFFE_HOST_DEVICE(int64_t i) {
    const int64_t column = i % b.columns;
    double sum = StridedDot(a.columns, a.values + i / b.columns * a.row_step, a.column_step,
                            b.values + column * b.column_step, b.row_step);
    if (bias != nullptr) sum += bias[column];
    product[i] = static_cast<T>(relu ? Rectify(sum) : sum);
  });
}

template <typename T>
void RunInnerProduct(const InnerProduct& op, const Signature& operands, const Launch& launch) {
  const auto weights = MatrixInput<T>(operands, launch, InnerProduct::kWeights);
  MultiplyMatrices(launch, MatrixInput<T>(operands, launch, InnerProduct::kX),
                   weights.Transposed(!op.transposed), launch.in<T>(InnerProduct::kBias), op.relu);
}

template <typename T>
void RunInnerProductDataGrad(const InnerProductDataGrad& op, const Signature& operands,
                             const Launch& launch) {
  const auto weights = MatrixInput<T>(operands, launch, InnerProductDataGrad::kWeights);
  MultiplyMatrices(launch, MatrixInput<T>(operands, launch, InnerProductDataGrad::kDy),
                   weights.Transposed(op.transposed));
}

template <typename T>
void RunInnerProductWeightGrad(const InnerProductWeightGrad& op, const Signature& operands,
                               const Launch& launch) {
  const auto x = MatrixInput<T>(operands, launch, InnerProductWeightGrad::kX);
  const auto dy = MatrixInput<T>(operands, launch, InnerProductWeightGrad::kDy);
  if (op.transposed) return MultiplyMatrices(launch, x.Transposed(), dy);
  MultiplyMatrices(launch, dy.Transposed(), x);
}

template <typename T>
void RunBiasGrad(const BiasGrad& /*op*/, const Signature& operands, const Launch& launch) {
  const Channels s = Channels::Of(operands.in[BiasGrad::kDy].shape);
  const T* dy = launch.in<T>(BiasGrad::kDy);
  const T* y = launch.in<T>(BiasGrad::kY);
  T* dbias = launch.out<T>(BiasGrad::kDBias);
  T* dz = y != nullptr ? launch.out<T>(BiasGrad::kDz) : nullptr;
  SumEach(
      launch, s.channels, s.members(),
      [=] CAFFE_HOST_DEVICE(int64_t c, int64_t member) -> double {
        const int64_t i = s.Member(c, member);
        const T passed = y == nullptr || y[i] > 0 ? dy[i] : T(0);
        if (dz != nullptr) dz[i] = passed;
        return passed;
      },
      [=] CAFFE_HOST_DEVICE(int64_t c, double sum) {
        if (dbias != nullptr) dbias[c] = static_cast<T>(sum);
      });
}

const bool kProducts[] = {
    Register<Convolution>(RunConvolution<float>, RunConvolution<double>),
    Register<ConvolutionDataGrad>(RunConvolutionDataGrad<float>, RunConvolutionDataGrad<double>),
    Register<ConvolutionWeightGrad>(RunConvolutionWeightGrad<float>,
                                    RunConvolutionWeightGrad<double>),
    Register<InnerProduct>(RunInnerProduct<float>, RunInnerProduct<double>),
    Register<InnerProductDataGrad>(RunInnerProductDataGrad<float>, RunInnerProductDataGrad<double>),
    Register<InnerProductWeightGrad>(RunInnerProductWeightGrad<float>,
                                     RunInnerProductWeightGrad<double>),
    Register<BiasGrad>(RunBiasGrad<float>, RunBiasGrad<double>),
};

}  // namespace
}  // namespace caffe::core::reference

#include "caffe/backend/reference/product/im2col.hpp"

#include "caffe/backend/reference/long_loops.hpp"

namespace caffe::core::reference {

// Both directions work on lines along the last spatial axis, and find their place on the other
// axes once for each line. An image with no spatial axis is one line of one pixel.

static Im2col WithALastAxis(Im2col op) {
  if (op.rank == 0) op.AddAxis(1, 1, 1, 0, 1);
  return op;
}

template <typename T>
void Im2colArray(const Im2col& given, const T* images, T* columns, Device device, Stream stream) {
  const Im2col op = WithALastAxis(given);
  const Im2col::Axis last = op.axes[op.rank - 1];
  const int64_t pixels = op.Count(&Im2col::Axis::size);
  const int64_t taps = op.Count(&Im2col::Axis::kernel);
  const int64_t lines = op.Count(&Im2col::Axis::windows) / last.windows;
  const Launch launch{device, stream, {}, {}, nullptr, nullptr};
  ForEachRun(launch, op.planes * taps * lines, last.windows,
             [=] CAFFE_HOST_DEVICE(int64_t line, int64_t from, int64_t to) {
               auto window = static_cast<int>(line % lines);
               auto tap = static_cast<int>(line / lines % taps);
               const int shift = tap % last.kernel * last.dilation - last.pad;
               tap /= last.kernel;
               int64_t source = line / lines / taps * pixels;
               int64_t pitch = last.size;
               bool inside = true;
               for (int index = op.rank - 2; index >= 0; --index) {
                 const Im2col::Axis axis = op.axes[index];
                 const int at = window % axis.windows * axis.stride +
                                tap % axis.kernel * axis.dilation - axis.pad;
                 inside = inside && at >= 0 && at < axis.size;
                 source += at * pitch;
                 pitch *= axis.size;
                 window /= axis.windows;
                 tap /= axis.kernel;
               }
               for (int64_t j = from; j < to; ++j) {
                 const int64_t at = j * last.stride + shift;
                 const bool real = inside && at >= 0 && at < last.size;
                 columns[line * last.windows + j] = real ? images[source + at] : T(0);
               }
             });
}

/// Which line of a tap's windows reads the image line `line`, or -1. `tap` counts over all the
/// axes but the last.
CAFFE_HOST_DEVICE inline int64_t LineThatReads(const Im2col& op, int line, int tap) {
  int64_t found = 0;
  int64_t pitch = 1;
  for (int index = op.rank - 2; index >= 0; --index) {
    const Im2col::Axis axis = op.axes[index];
    const int start = line % axis.size + axis.pad - tap % axis.kernel * axis.dilation;
    if (start < 0 || start % axis.stride != 0 || start / axis.stride >= axis.windows) return -1;
    found += start / axis.stride * pitch;
    pitch *= axis.windows;
    line /= axis.size;
    tap /= axis.kernel;
  }
  return found;
}

template <typename T>
void Col2imArray(const Im2col& given, const T* columns, T* images, Device device, Stream stream) {
  const Im2col op = WithALastAxis(given);
  const Im2col::Axis last = op.axes[op.rank - 1];
  if (last.size == 0) return;
  const int64_t lines = op.Count(&Im2col::Axis::size) / last.size;
  const int64_t taps = op.Count(&Im2col::Axis::kernel);
  const int64_t windows = op.Count(&Im2col::Axis::windows);
  const Launch launch{device, stream, {}, {}, nullptr, nullptr};
  ForEachRun(launch, op.planes * lines, last.size,
             [=] CAFFE_HOST_DEVICE(int64_t line, int64_t from, int64_t to) {
               T* sums = images + line * last.size;
               for (int64_t j = from; j < to; ++j) sums[j] = 0;
               for (int outer = 0; outer < taps / last.kernel; ++outer) {
                 const int64_t reader = LineThatReads(op, static_cast<int>(line % lines), outer);
                 if (reader < 0) continue;
                 for (int inner = 0; inner < last.kernel; ++inner) {
                   const int64_t tap = line / lines * taps + outer * last.kernel + inner;
                   const T* copies = columns + tap * windows + reader * last.windows;
                   const int64_t shift = inner * last.dilation - last.pad;
                   for (int64_t window = from > shift ? CeilDiv(from - shift, last.stride) : 0;
                        window < last.windows && window * last.stride + shift < to; ++window) {
                     sums[window * last.stride + shift] += copies[window];
                   }
                 }
               }
             });
}

template void Im2colArray(const Im2col&, const float*, float*, Device, Stream);
template void Im2colArray(const Im2col&, const double*, double*, Device, Stream);
template void Col2imArray(const Im2col&, const float*, float*, Device, Stream);
template void Col2imArray(const Im2col&, const double*, double*, Device, Stream);

template <typename T>
void RunIm2col(const Im2col& op, const Signature&, const Launch& launch) {
  Im2colArray(op, launch.in<T>(0), launch.out<T>(), launch.device, launch.stream);
}

template <typename T>
void RunIm2colGrad(const Grad<Im2col>& op, const Signature&, const Launch& launch) {
  Col2imArray(op.forward, launch.in<T>(0), launch.out<T>(), launch.device, launch.stream);
}

[[maybe_unused]] static const bool kIm2colKernels[] = {
    Register<Im2col>(RunIm2col<float>, RunIm2col<double>),
    Register<Grad<Im2col>>(RunIm2colGrad<float>, RunIm2colGrad<double>),
};

}  // namespace caffe::core::reference

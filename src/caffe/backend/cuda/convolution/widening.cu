#include <numeric>

#include "caffe/backend/cuda/convolution/nested_launch.hpp"
#include "caffe/backend/cuda/convolution/widening.hpp"
#include "caffe/backend/cuda/packs.cuh"
#include "caffe/error.hpp"

namespace caffe::core::cuda {
namespace {

/// A wide group's outputs are (pixel, group, output), and its inputs (pixel, group, input).
struct WideningMap {
  Divisor inputs, outputs, groups;  // Of a narrow group; how many groups a wide one has.
  Divisor rows, taps, wide_taps;    // Of the kernel; those along a row.
  Divisor x_pixels, y_pixels;
  int stride, dilation, pad, wide_pad;
  int narrow_count, wide_count;
};

/// Threads beyond the weights repeat the bias, if there is one, for each pixel.
template <typename T>
__global__ void WidenKernel(DependentLaunch dependency, WideningMap m, const T* weights, T* wide,
                            const T* bias, T* wide_bias) {
  dependency.Wait();
  int rest = static_cast<int>(ThreadIndex());
  if (rest >= m.wide_count) {
    rest -= m.wide_count;
    const int channels = m.groups.value() * m.outputs.value();
    if (bias != nullptr && rest < channels * m.y_pixels.value())
      wide_bias[rest] = bias[rest % channels];
    return;
  }
  const int input = m.inputs.DivMod(rest), input_group = m.groups.DivMod(rest);
  const int x_pixel = m.x_pixels.DivMod(rest), wide_tap = m.wide_taps.DivMod(rest),
            row = m.rows.DivMod(rest);
  const int output = m.outputs.DivMod(rest), group = m.groups.DivMod(rest),
            y_pixel = m.y_pixels.DivMod(rest);
  const int reach =
      (wide_tap - m.wide_pad) * m.x_pixels.value() + x_pixel - y_pixel * m.stride + m.pad;
  const int tap = reach / m.dilation;
  const bool real =
      group == input_group && reach >= 0 && reach % m.dilation == 0 && tap < m.taps.value();
  const int filter = (rest * m.groups.value() + group) * m.outputs.value() + output;
  wide[ThreadIndex()] =
      real ? weights[((filter * m.rows.value() + row) * m.taps.value() + tap) * m.inputs.value() +
                     input]
           : T(0.F);
}

/// A weight's gradient is the sum of those of its copies.
template <typename T>
__global__ void NarrowKernel(DependentLaunch dependency, WideningMap m, const T* wide,
                             T* gradient) {
  dependency.Wait();
  int rest = static_cast<int>(ThreadIndex());
  if (rest >= m.narrow_count) return;
  const int input = m.inputs.DivMod(rest), tap = m.taps.DivMod(rest), row = m.rows.DivMod(rest);
  const int output = m.outputs.DivMod(rest), group = m.groups.DivMod(rest);
  float sum = 0;
  for (int y_pixel = 0; y_pixel < m.y_pixels.value(); ++y_pixel) {
    // The wide tap times the pixels that are joined, plus the pixel among those.
    const int place =
        tap * m.dilation + y_pixel * m.stride - m.pad + m.wide_pad * m.x_pixels.value();
    const int filter =
        ((rest * m.y_pixels.value() + y_pixel) * m.groups.value() + group) * m.outputs.value() +
        output;
    const int pixel =
        (filter * m.rows.value() + row) * m.wide_taps.value() * m.x_pixels.value() + place;
    sum += static_cast<float>(wide[(pixel * m.groups.value() + group) * m.inputs.value() + input]);
  }
  gradient[ThreadIndex()] = static_cast<T>(sum);
}

}  // namespace

std::vector<Widening> Widening::Of(const ConvolutionProblem& p) {
  constexpr int64_t kWideEnough = 64, kMostDepth = 1024;
  const ConvGeometry& g = p.geometry;
  const int64_t inputs = p.weights.shape[1], outputs = p.weights.shape[0] / g.groups;
  if (g.rank() != 2 || !IsHalf(p.x.dtype) || p.weights.dtype != p.x.dtype || p.HasView() ||
      p.prologue || (p.direction == Direction::kWeightGrad && !p.epilogue.empty())) {
    return {};
  }
  std::vector<Widening> found;
  if (g.groups > 1) {
    for (const int64_t channels : {kWideEnough, kWideEnough / 2}) {
      int64_t groups = std::min(g.groups, channels / std::max(inputs, outputs));
      while (groups > 1 && (g.groups % groups != 0 || std::gcd(inputs, outputs) * groups % 8 != 0))
        --groups;
      if (groups > 1 && inputs > 1 && (found.empty() || found.back().groups_ != groups))
        found.push_back(Widening(p, groups, 1));
    }
    return found;
  }
  const int64_t row = g.is_product() ? p.y.shape.batch() * p.y.shape.pixels() : p.y.shape[3];
  if (!g.is_product() && p.x.shape[3] != row * g.stride[1]) return {};
  // An epilogue's eight channels must be of one pixel, and its sums would be those of each pixel.
  if (p.fused_region &&
      (p.finished().shape[1] % 8 != 0 || p.fused_region->op.region.outputs.back().summed))
    return {};
  for (int64_t pixels = 2; pixels <= 16 && row % pixels == 0 && found.size() < 2; pixels *= 2) {
    const int64_t depth = inputs * g.stride[1] * pixels, width = outputs * pixels;
    if (depth % 8 != 0 || width % 8 != 0 || std::max(depth, width) > kMostDepth) continue;
    const bool odd = inputs % 8 != 0 || outputs % 8 != 0;
    if ((odd && found.empty()) || std::min(depth, width) <= kWideEnough)
      found.push_back(Widening(p, 1, pixels));
  }
  return found;
}

Widening::Widening(const ConvolutionProblem& p, int64_t groups, int64_t pixels)
    : narrow_(p), wide_(p), groups_(groups), pixels_(pixels) {
  ConvGeometry& g = wide_.geometry;
  g.groups /= groups;
  Shape x = p.x.shape, y = p.y.shape;
  if (joins_pixels()) {
    if (g.is_product()) {
      x = {1, x[1], 1, x.batch() * x.pixels()};
      y = {1, y[1], 1, x[3]};
    }
    const int64_t x_pixels = pixels * g.stride[1];
    const int64_t beyond = std::max(g.pad[1], g.extent(1) - g.pad[1] - g.stride[1]);
    g.pad[1] = CeilDiv(beyond, x_pixels);
    g.kernel[1] = 2 * g.pad[1] + 1;
    g.stride[1] = g.dilation[1] = 1;
    x = {x[0], x[1] * x_pixels, x[2], x[3] / x_pixels};
    y = {y[0], y[1] * pixels, y[2], y[3] / pixels};
    wide_.epilogue = p.epilogue.Head();
  }
  const auto native = [&](const Shape& shape) {
    return TensorDesc{shape, p.x.dtype}.ChannelsLast(p.x.dtype);
  };
  wide_.x = native(x);
  wide_.y = native(y);
  wide_.weights = native({y[1], x[1] / g.groups, g.kernel[0], g.kernel[1]});
}

std::string Widening::name() const {
  return joins_pixels() ? Text(pixels_, " pixels as one, ") : Text(groups_, " groups as one, ");
}

Kernel Widening::WrapKernel(const Kernel& inner) const {
  const ConvGeometry& g = narrow_.geometry;
  // Where only groups are joined, the taps stay as they are, as if there were no stride or padding.
  const auto along_row = [&](int64_t value, int otherwise) {
    return joins_pixels() ? static_cast<int>(value) : otherwise;
  };
  const WideningMap map{Divisor(narrow_.weights.shape[1]),
                        Divisor(narrow_.weights.shape[0] / g.groups),
                        Divisor(groups_),
                        Divisor(g.kernel[0]),
                        Divisor(g.kernel[1]),
                        Divisor(wide_.geometry.kernel[1]),
                        Divisor(along_row(pixels_ * g.stride[1], 1)),
                        Divisor(pixels_),
                        along_row(g.stride[1], 1),
                        along_row(g.dilation[1], 1),
                        along_row(g.pad[1], 0),
                        along_row(wide_.geometry.pad[1], 0),
                        static_cast<int>(narrow_.weights.shape.count()),
                        static_cast<int>(wide_.weights.shape.count())};
  const bool repeats_bias = joins_pixels() && wide_.epilogue.bias;
  const int64_t channels = wide_.y.shape[1];
  const bool of_weights = narrow_.direction == Direction::kWeightGrad;
  return WithType(narrow_.x.dtype, [&]<typename T>(T) {
    return cuda::WrapKernel(
        inner, {wide_.weights.bytes(), channels * sizeof(T)}, [=](NestedLaunch& nested) {
          const Launch& launch = nested.launch;
          T* const wide = static_cast<T*>(nested.scratch[0]);
          if (of_weights) {
            nested.outputs[0] = wide;
            nested.run_inner();
            return LaunchEach(NarrowKernel<T>, map.narrow_count, launch.stream, map, wide,
                              launch.out<T>());
          }
          LaunchEach(WidenKernel<T>, map.wide_count + channels, launch.stream, map, launch.in<T>(1),
                     wide, repeats_bias ? launch.in<T>(Convolution::kBias) : nullptr,
                     static_cast<T*>(nested.scratch[1]));
          nested.inputs[1] = wide;
          if (repeats_bias) nested.inputs[Convolution::kBias] = nested.scratch[1];
          nested.run_inner();
        });
  });
}

}  // namespace caffe::core::cuda

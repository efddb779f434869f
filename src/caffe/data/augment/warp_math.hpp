// The arithmetic, shared by the CPU and the GPU, for samples that are resized, padded, recoloured
// or partly erased.
#pragma once

#include <cmath>

#include "caffe/data/augment/transform_math.hpp"

namespace caffe::core {

struct Interval {
  int first = 0, end = 0;

  CAFFE_HOST_DEVICE bool Holds(int i) const { return i >= first && i < end; }
};

/// How one axis of the output lies over the window of the image that is read.
struct WarpAxis {
  /// Output pixel i is centred at origin + (i + 0.5) * step, and the window's pixel j at j + 0.5.
  float origin = 0, step = 1;
  int window_size = 0;
  /// The output pixels that are not padding.
  Interval shown;
};

struct Warp {
  /// Before mirroring.
  WarpAxis rows, columns;
  bool mirror = false;
  /// If set, a pixel p becomes color * p + color_offset, kept within 0 to 255.
  bool recolors = false;
  /// Without this, padding comes out as 0.
  bool has_pad_value = false;
  float pad_value = 0;
  float color[3][3] = {}, color_offset = 0;
  /// After mirroring.
  Interval erased_rows, erased_columns;
  /// The byte in TransformJob::scenes, if there are any, at which the sample's Scene starts.
  size_t scene = 0;
};

/// The pixels along one axis that make an output pixel. Their weights form a triangle that widens
/// as the image shrinks, so this is bilinear interpolation that does not alias.
class Taps : public Interval {
 public:
  CAFFE_HOST_DEVICE Taps(const WarpAxis& axis, int i)
      : centre_(axis.origin + (static_cast<float>(i) + 0.5F) * axis.step - 0.5F),
        slope_(axis.step > 1 ? 1 / axis.step : 1) {
    const float reach = axis.step > 1 ? axis.step : 1;
    // Conversions round towards 0, which is down wherever the window does not cut the triangle off.
    first = centre_ < reach ? 0 : static_cast<int>(centre_ - reach) + 1;
    end = static_cast<int>(centre_ + reach);
    if (static_cast<float>(end) < centre_ + reach) ++end;
    if (end > axis.window_size) end = axis.window_size;
  }

  CAFFE_HOST_DEVICE float Weight(int j) const {
    return 1 - fabsf(static_cast<float>(j) - centre_) * slope_;
  }

 private:
  float centre_, slope_;
};

/// Channels are worked on in groups of this many, so that colours can mix.
inline constexpr int kChannelGroup = 3;

struct PixelGroup {
  float at[kChannelGroup] = {};
};

CAFFE_HOST_DEVICE inline PixelGroup Recolor(const PixelGroup& pixel, const Warp& warp) {
  constexpr float kWhite = 255;
  PixelGroup result;
  for (int c = 0; c < kChannelGroup; ++c) {
    float value = warp.color_offset;
    for (int from = 0; from < kChannelGroup; ++from) value += warp.color[c][from] * pixel.at[from];
    result.at[c] = value < 0 ? 0 : value > kWhite ? kWhite : value;
  }
  return result;
}

/// Writes the output of one sample, pixel by pixel.
template <typename Out, typename Real>
class PixelWriter {
 public:
  CAFFE_HOST_DEVICE PixelWriter(const TransformJob<Real>& job, const Placement& placement,
                                const Warp& warp, int n)
      : job_(job),
        placement_(placement),
        warp_(warp),
        out_(static_cast<Out*>(job.out) + n * job.stored_per_sample()) {}

  /// Writes every channel of pixel (y, x), and the layout's padding. `resample(c, column)` gives
  /// the channels from `c` on of that row's pixel `column` before mirroring.
  template <typename Resampler>
  CAFFE_HOST_DEVICE void Write(int y, int x, const Resampler& resample) const {
    const ImageShape& shape = job_.shape;
    Out* out = out_ + (y * shape.width + x) * job_.block;
    int lane = 0;
    const auto write = [&](Real value) {
      out[lane] = static_cast<Out>(value);
      if (++lane < job_.block) return;
      lane = 0;
      out += shape.pixels() * job_.block;
    };

    const int column = warp_.mirror ? shape.width - 1 - x : x;
    const bool shown = warp_.rows.shown.Holds(y) && warp_.columns.shown.Holds(column);
    const bool blank = (!shown && !warp_.has_pad_value) ||
                       (warp_.erased_rows.Holds(y) && warp_.erased_columns.Holds(x));
    for (int first = 0; first < shape.channels; first += kChannelGroup) {
      PixelGroup pixel{{warp_.pad_value, warp_.pad_value, warp_.pad_value}};
      if (shown && !blank) {
        pixel = resample(first, column);
        if (warp_.recolors) pixel = Recolor(pixel, warp_);
      }
      for (int i = 0; i < kChannelGroup; ++i) {
        const int c = first + i;
        if (c >= shape.channels) break;
        const int mean = placement_.mean_origin + placement_.mean_strides.At(c, y, column);
        write(blank ? Real(0)
                    : (pixel.at[i] - job_.mean[mean]) * job_.scales[c * job_.scale_stride]);
      }
    }
    for (int i = lane; lane != 0 && i < job_.block; ++i) out[i] = static_cast<Out>(Real(0));
  }

 private:
  const TransformJob<Real>& job_;
  const Placement& placement_;
  const Warp& warp_;
  Out* out_;
};

}  // namespace caffe::core

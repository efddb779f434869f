// The arithmetic, shared by the CPU and the GPU, for samples that are resized, padded, recoloured
// or partly erased. The host works out which pixels make each row and column, and their weights.
#pragma once

#include "caffe/data/augment/color_math.hpp"
#include "caffe/data/augment/transform_math.hpp"

namespace caffe::core {

struct Interval {
  int first = 0, end = 0;

  int size() const { return end - first; }
  CAFFE_HOST_DEVICE bool Holds(int i) const { return i >= first && i < end; }
};

/// The rows of the image that make one row of the output, or likewise for a column.
struct FilterLine {
  /// They count from the corner of the region that is read.
  int first = 0, count = 0;
  /// Where their weights start in Filters::weights.
  int weights = 0;
  /// The sum of the weights. The rest of 1 falls on the canvas around the image.
  float cover = 0;
  bool padding = false;
};

struct Warp {
  static constexpr int kPadValues = 4;

  /// The byte in TransformJob::filters at which the sample's Filters start.
  size_t filters = 0;
  /// The width of the region that is read.
  int region_width = 0;
  bool mirror = false;
  /// Whether the SSD fork's steps apply: the distortion, the canvas, and clamping bytes, which its
  /// filters can take beyond 0 to 255.
  bool like_ssd = false;
  /// Without this, padding comes out as 0.
  bool has_pad_value = false;
  /// The last also serves any further channels.
  float pad_value[kPadValues] = {};
  ColorJitter jitter;
  Distortion distortion;
  /// These count after mirroring.
  Interval erased_rows, erased_columns;
};

/// A view of one sample's tables, which follow each other in this order. The columns are not
/// mirrored.
struct Filters {
  template <typename Real>
  CAFFE_HOST_DEVICE Filters(const TransformJob<Real>& job, const Warp& warp)
      : rows(reinterpret_cast<const FilterLine*>(job.filters + warp.filters)),
        columns(rows + job.shape.height),
        weights(reinterpret_cast<const float*>(columns + job.shape.width)) {}

  const FilterLine* rows;
  const FilterLine* columns;
  const float* weights;
};

/// Writes the output of one sample, pixel by pixel.
template <typename Out, typename Real>
class PixelWriter {
 public:
  CAFFE_HOST_DEVICE PixelWriter(const TransformJob<Real>& job, const Placement& placement,
                                const Warp& warp, int n)
      : job_(job),
        placement_(placement),
        warp_(warp),
        filters_(job, warp),
        out_(static_cast<Out*>(job.out) + n * job.stored_per_sample()) {}

  /// Writes every channel of pixel (y, x), and the layout's padding. `resample(c, row, column)`
  /// gives the weighted sums over those two FilterLines, for the channels from `c` on.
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

    const int unmirrored = warp_.mirror ? shape.width - 1 - x : x;
    const FilterLine& row = filters_.rows[y];
    const FilterLine& column = filters_.columns[unmirrored];
    const bool padding = row.padding || column.padding;
    const bool blank = (padding && !warp_.has_pad_value) ||
                       (warp_.erased_rows.Holds(y) && warp_.erased_columns.Holds(x));
    const auto mean = [&](int c) {
      return job_.mean[placement_.mean_origin + placement_.mean_strides.At(c, y, unmirrored)];
    };
    for (int first = 0; first < shape.channels; first += kChannelGroup) {
      PixelGroup pixel;
      if (padding) {
        for (int i = 0; i < kChannelGroup; ++i) {
          pixel.at[i] =
              warp_.pad_value[first + i < Warp::kPadValues ? first + i : Warp::kPadValues - 1];
        }
      } else if (!blank) {
        pixel = resample(first, row, column);
        if (warp_.jitter.acts) pixel = warp_.jitter(pixel);
        if (warp_.like_ssd) pixel = ApplySsdSteps(pixel, row.cover * column.cover, first, mean);
      }
      for (int i = 0; i < kChannelGroup; ++i) {
        const int c = first + i;
        if (c >= shape.channels) break;
        write(blank ? Real(0) : (pixel.at[i] - mean(c)) * job_.scales[c * job_.scale_stride]);
      }
    }
    for (int i = lane; lane != 0 && i < job_.block; ++i) out[i] = static_cast<Out>(Real(0));
  }

 private:
  /// The image makes up `cover` of the pixel, and only that part is distorted. The rest is canvas,
  /// which has the mean's colour.
  template <typename Mean>
  CAFFE_HOST_DEVICE PixelGroup ApplySsdSteps(PixelGroup pixel, float cover, int first,
                                             const Mean& mean) const {
    constexpr float kLeastCover = 1e-4F;
    if (warp_.distortion.acts && fabsf(cover) > kLeastCover) {
      for (float& value : pixel.at) value /= cover;
      pixel = warp_.distortion(pixel);
      for (float& value : pixel.at) value *= cover;
    }
    for (int i = 0; i < kChannelGroup; ++i) {
      if (first + i >= job_.shape.channels) break;
      if (cover != 1) pixel.at[i] += (1 - cover) * static_cast<float>(mean(first + i));
      if (placement_.dtype == DType::kU8) pixel.at[i] = ClampLevel(pixel.at[i]);
    }
    return pixel;
  }

  const TransformJob<Real>& job_;
  const Placement& placement_;
  const Warp& warp_;
  Filters filters_;
  Out* out_;
};

}  // namespace caffe::core

// The arithmetic, shared by the CPU and the GPU, for samples that are resized, padded, recoloured
// turned or partly erased, and for their masks. The host works out which pixels make each row and
// column, and their weights.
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
  /// The row of a mask that it takes, counted from the part that is read; negative for none.
  int nearest = -1;
  bool padding = false;
};

/// Where the part of a sample's mask is that is read.
struct MaskPlacement {
  /// In bytes, counted as Warp::filters is. With 0, the mask has `fill` all over the image.
  size_t start = 0;
  int width = 0, fill = 0;
  /// What it has where the image does not show.
  int ignored = 0;
};

struct Warp {
  static constexpr int kPadValues = 4;

  /// The byte in TransformJob::filters at which the sample's Filters start.
  size_t filters = 0;
  /// The width of the region that is read.
  int region_width = 0;
  bool mirror = false, upside_down = false;
  /// Of the angle by which the output is turned about its centre.
  float cosine = 1, sine = 0;
  MaskPlacement mask;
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

/// The weighted sums over two FilterLines, for a group of channels of an image.
template <typename In>
struct DirectResampler {
  CAFFE_HOST_DEVICE PixelGroup operator()(int c, const FilterLine& rows,
                                          const FilterLine& columns) const {
    // Absent channels read the first again, which keeps the loop free of branches.
    const int second = channels - c > 1 ? strides.channel : 0;
    const int third = channels - c > 2 ? 2 * strides.channel : 0;
    PixelGroup sum;
    for (int y = 0; y < rows.count; ++y) {
      const float row_weight = weights[rows.weights + y];
      const In* tap = image + strides.At(c, rows.first + y, columns.first);
      for (int x = 0; x < columns.count; ++x, tap += strides.column) {
        const float weight = row_weight * weights[columns.weights + x];
        sum.at[0] += weight * static_cast<float>(tap[0]);
        sum.at[1] += weight * static_cast<float>(tap[second]);
        sum.at[2] += weight * static_cast<float>(tap[third]);
      }
    }
    return sum;
  }

  const In* image;
  Strides strides;
  int channels;
  const float* weights;
};

/// A view of one sample's tables, which follow each other in this order. They are not flipped.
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
        n_(n),
        out_(static_cast<Out*>(job.out) + n * job.stored_per_sample()) {}

  CAFFE_HOST_DEVICE int Unflipped(int y) const {
    return warp_.upside_down ? job_.shape.height - 1 - y : y;
  }

  /// Writes every channel of pixel (y, x), the layout's padding, and the mask. `resample(c, row,
  /// column)` gives the weighted sums over those two FilterLines, for the channels from `c` on.
  template <bool kTurns, typename Resampler>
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

    int at_x = warp_.mirror ? shape.width - 1 - x : x, at_y = Unflipped(y);
    Offset past;
    bool padding = false;
    if constexpr (kTurns) padding = !Turn(at_y, at_x, past);
    const FilterLine& row = filters_.rows[at_y];
    const FilterLine& column = filters_.columns[at_x];
    padding = padding || row.padding || column.padding;
    const bool erased = warp_.erased_rows.Holds(y) && warp_.erased_columns.Holds(x);
    const bool blank = (padding && !warp_.has_pad_value) || erased;
    if (job_.masks != nullptr)
      WriteMask(y, x, padding || erased ? -1 : row.nearest, column.nearest);
    const auto mean = [&](int c) {
      return job_.mean[placement_.mean_origin + placement_.mean_strides.At(c, at_y, at_x)];
    };
    for (int first = 0; first < shape.channels; first += kChannelGroup) {
      PixelGroup pixel;
      if (padding) {
        for (int i = 0; i < kChannelGroup; ++i) {
          pixel.at[i] =
              warp_.pad_value[first + i < Warp::kPadValues ? first + i : Warp::kPadValues - 1];
        }
      } else if (!blank) {
        if constexpr (kTurns) {
          pixel = Between(first, at_y, at_x, past, resample);
        } else {
          pixel = resample(first, row, column);
        }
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
  /// From the centre of a pixel, by at most half a pixel.
  struct Offset {
    float y = 0, x = 0;
  };

  /// Moves a pixel to the nearest one of the output before it was turned, if that has any there.
  CAFFE_HOST_DEVICE bool Turn(int& y, int& x, Offset& past) const {
    const auto last_y = static_cast<float>(job_.shape.height - 1);
    const auto last_x = static_cast<float>(job_.shape.width - 1);
    const float down = static_cast<float>(y) - last_y / 2,
                right = static_cast<float>(x) - last_x / 2;
    const float to_y = last_y / 2 + warp_.cosine * down + warp_.sine * right;
    const float to_x = last_x / 2 + warp_.cosine * right - warp_.sine * down;
    const float whole_y = rintf(to_y), whole_x = rintf(to_x);
    if (whole_y < 0 || whole_y > last_y || whole_x < 0 || whole_x > last_x) return false;
    y = static_cast<int>(whole_y);
    x = static_cast<int>(whole_x);
    past = {to_y - whole_y, to_x - whole_x};
    return true;
  }

  /// The line after `at` in the direction of `past`, or that line itself where the image ends.
  static CAFFE_HOST_DEVICE int Beside(const FilterLine* lines, int count, int at, float past) {
    const int next = past < 0 ? at - 1 : at + 1;
    return next >= 0 && next < count && !lines[next].padding ? next : at;
  }

  /// Interpolates bilinearly.
  template <typename Resampler>
  CAFFE_HOST_DEVICE PixelGroup Between(int c, int y, int x, Offset past,
                                       const Resampler& resample) const {
    const int other_y = Beside(filters_.rows, job_.shape.height, y, past.y);
    const int other_x = Beside(filters_.columns, job_.shape.width, x, past.x);
    PixelGroup sum;
    for (int corner = 0; corner < 4; ++corner) {
      const bool far_y = corner / 2 == 1, far_x = corner % 2 == 1;
      const float weight =
          (far_y ? fabsf(past.y) : 1 - fabsf(past.y)) * (far_x ? fabsf(past.x) : 1 - fabsf(past.x));
      const PixelGroup part =
          resample(c, filters_.rows[far_y ? other_y : y], filters_.columns[far_x ? other_x : x]);
      for (int i = 0; i < kChannelGroup; ++i) sum.at[i] += weight * part.at[i];
    }
    return sum;
  }

  /// `row` and `column` are in the mask that is read.
  CAFFE_HOST_DEVICE void WriteMask(int y, int x, int row, int column) const {
    const int step = job_.mask_step;
    const int height = job_.shape.height / step, width = job_.shape.width / step;
    if (y % step != 0 || x % step != 0 || y / step >= height || x / step >= width) return;
    const MaskPlacement& mask = warp_.mask;
    const auto* values = reinterpret_cast<const uint8_t*>(job_.filters + mask.start);
    const int label = row < 0 || column < 0 ? mask.ignored
                      : mask.start == 0     ? mask.fill
                                            : values[row * mask.width + column];
    job_.masks[(n_ * height + y / step) * width + x / step] = static_cast<Real>(label);
  }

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
  int n_;
  Out* out_;
};

}  // namespace caffe::core

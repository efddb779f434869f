#include "caffe/data/augment/resampling.hpp"

#include <algorithm>
#include <numbers>
#include <numeric>
#include <span>

namespace caffe::core {

/// Keys's kernel, with the sharpness that OpenCV gives it.
static float CubicWeight(float distance) {
  constexpr float kA = -0.75F;
  return distance <= 1 ? 1 + distance * distance * ((kA + 2) * distance - (kA + 3))
                       : kA * (distance - 1) * (distance - 2) * (distance - 2);
}

/// The weight, up to a common factor, of the `k`th pixel after one that lies `past` before the
/// centre.
static float LanczosWeight(int k, float past) {
  if (past < 1e-6F) return k == 0 ? 1 : 0;
  const float distance = static_cast<float>(k) - past;
  const float envelope = std::sin(std::numbers::pi_v<float> / 4 * distance);
  return (k % 2 == 0 ? -envelope : envelope) / (distance * distance);
}

/// Sets the weights, up to a common factor, of the pixels that make pixel `i` of an image scaled by
/// 1 / `step`. Returns the first of those, which may lie beyond the image.
static int OpenCvTaps(ResizeParameter::Interp_mode filter, int i, double step,
                      std::vector<float>& taps) {
  taps.clear();
  if (filter == ResizeParameter::NEAREST) {
    taps.push_back(1);
    return static_cast<int>(i * step);
  }
  if (filter == ResizeParameter::AREA) {
    const double from = i * step;
    const double to = from + step;
    for (auto pixel = static_cast<int>(from); pixel < to; ++pixel) {
      taps.push_back(static_cast<float>(std::min(to, pixel + 1.0) - std::max<double>(from, pixel)));
    }
    return static_cast<int>(from);
  }
  const auto centre = static_cast<float>((i + 0.5) * step - 0.5);
  const float past = std::min(centre - std::floor(centre), 1 - 1e-6F);
  const int reach = filter == ResizeParameter::LINEAR  ? 1
                    : filter == ResizeParameter::CUBIC ? 2
                                                       : 4;
  for (int k = 1 - reach; k <= reach; ++k) {
    const float distance = std::abs(static_cast<float>(k) - past);
    taps.push_back(reach == 1   ? 1 - distance
                   : reach == 2 ? CubicWeight(distance)
                                : LanczosWeight(k, past));
  }
  return static_cast<int>(std::floor(centre)) + 1 - reach;
}

/// The same for the antialiasing triangle around `centre`, which is cut off at the ends of `view`.
static int TriangleTaps(double centre, double step, Interval view, std::vector<float>& taps) {
  const double reach = std::max(step, 1.0);
  const int first = std::max(static_cast<int>(centre - reach + 1), view.first);
  const double end = std::min<double>(centre + reach, view.end);
  taps.clear();
  for (int pixel = first; pixel < end; ++pixel) {
    taps.push_back(static_cast<float>(reach - std::abs(pixel - centre)));
  }
  return first;
}

/// The pixel of `size` that padding repeats at `i`, which is `i` itself within them.
static int PaddedFrom(ResizeParameter::Pad_mode padding, int i, int size) {
  if (padding != ResizeParameter::MIRRORED || size == 1) return std::clamp(i, 0, size - 1);
  const int period = 2 * (size - 1);
  return std::min(std::abs(i) % period, period - std::abs(i) % period);
}

Interval AppendFilterLines(const ResampledAxis& axis, Resampling resampling,
                           std::vector<FilterLine>& lines, std::vector<float>& weights) {
  auto& [filter, padding, reduction] = resampling;
  if (axis.view.size() == axis.scaled) filter = ResizeParameter::NEAREST;
  // From here on, pixels are those of the reduced image. The step is rounded as OpenCV's is.
  const double step = 1 / (static_cast<double>(axis.scaled) / axis.view.size()) / reduction;
  const double origin = static_cast<double>(axis.view.first) / reduction;
  const auto reduced = [&](int end) {
    return static_cast<int>(CeilDiv(end, resampling.reduction));
  };
  const Interval view{axis.view.first / reduction, reduced(axis.view.end)};
  const int image = reduced(axis.image);
  Interval read{image - 1, 0};
  std::vector<float> taps;
  for (int i = axis.start; i < axis.start + axis.size; ++i) {
    FilterLine& line = lines.emplace_back();
    const int source = PaddedFrom(padding, i, axis.scaled);
    line.padding = source != i && padding == ResizeParameter::CONSTANT;
    if (line.padding) continue;
    const auto nearest =
        static_cast<int>(axis.view.first +
                         (2 * int64_t{source} + 1) * axis.view.size() / (2 * int64_t{axis.scaled}));
    line.nearest = nearest < axis.image ? nearest : -1;
    const int first = filter ? view.first + OpenCvTaps(*filter, source, step, taps)
                             : TriangleTaps(origin + (source + 0.5) * step - 0.5, step, view, taps);
    const float total = std::accumulate(taps.begin(), taps.end(), 0.0F);
    line.weights = static_cast<int>(weights.size());
    line.cover = 1;
    const int end = first + static_cast<int>(taps.size());
    if (first >= std::max(view.first, 0) && end <= std::min(view.end, image)) {
      // Most lines touch no edge.
      for (const float tap : taps) weights.push_back(tap / total);
      line.first = first;
      line.count = end - first;
      taps.clear();
    }
    for (int k = 0; k < std::ssize(taps); ++k) {
      const int pixel = std::clamp(first + k, view.first, view.end - 1);
      if (pixel < 0 || pixel >= image) {
        line.cover -= taps[k] / total;
        continue;
      }
      if (line.count == 0) line.first = pixel;
      line.count = pixel - line.first + 1;
      if (std::ssize(weights) < line.weights + line.count) weights.push_back(0);
      weights.back() += taps[k] / total;
    }
    if (line.count == 0) {
      line.cover = 0;
    } else {
      read = {std::min(read.first, line.first), std::max(read.end, line.first + line.count)};
    }
  }
  for (FilterLine& line : std::span(lines).last(axis.size)) {
    if (line.count > 0) line.first -= read.first;
  }
  return {read.first, std::max(read.end, read.first + 1)};
}

}  // namespace caffe::core

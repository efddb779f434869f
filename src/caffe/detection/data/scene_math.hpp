// The arithmetic, shared by the CPU and the GPU, for samples that go through the SSD fork's
// transformations. The host works out which pixels make each row and column, and with what weights.
#pragma once

#include "caffe/data/augment/warp_math.hpp"

namespace caffe::core {

/// What makes one row, or one column before mirroring, of the output.
struct SceneLine {
  /// In the window of the image.
  int first = 0, count = 0;
  /// Where their weights start, among the Scene's.
  int weights = 0;
  /// The sum of those. The rest of 1 falls on the canvas around the image.
  float cover = 0;
  bool padding = false;
};

/// Each step leaves values from 0 to 255.
struct Distortion {
  bool acts = false;
  /// Or else last but for the order.
  bool contrast_second = false;
  float brightness = 0, contrast = 1, saturation = 1;
  /// In sixths of a turn.
  float hue = 0;
  int order[kChannelGroup] = {0, 1, 2};

  CAFFE_HOST_DEVICE static float Level(float value) { return fminf(fmaxf(value, 0), 255); }

  CAFFE_HOST_DEVICE PixelGroup operator()(PixelGroup pixel) const {
    for (float& value : pixel.at)
      value = Level(Level(value + brightness) * (contrast_second ? contrast : 1));
    if (saturation != 1 || hue != 0) pixel = Recoloured(pixel.at[0], pixel.at[1], pixel.at[2]);
    PixelGroup result;
    for (int c = 0; c < kChannelGroup; ++c) {
      // A GPU keeps an array in registers only if its indices are constants.
      const float value = order[c] == 0 ? pixel.at[0] : order[c] == 1 ? pixel.at[1] : pixel.at[2];
      result.at[c] = Level(value * (contrast_second ? 1 : contrast));
    }
    return result;
  }

 private:
  /// By way of hue, saturation and value.
  CAFFE_HOST_DEVICE PixelGroup Recoloured(float blue, float green, float red) const {
    const float value = fmaxf(blue, fmaxf(green, red));
    const float range = value - fminf(blue, fminf(green, red));
    if (range == 0) return {{blue, green, red}};
    const float angle = value == red     ? (green - blue) / range
                        : value == green ? 2 + (blue - red) / range
                                         : 4 + (red - green) / range;
    const float chroma = fminf(range * saturation, value);
    PixelGroup result;
    for (int c = 0; c < kChannelGroup; ++c) {
      float away = angle + hue - static_cast<float>(4 - 2 * c);  // From the channel's own hue.
      away = fabsf(away - 6 * rintf(away / 6));
      result.at[c] = value - chroma * fminf(fmaxf(away - 1, 0), 1);
    }
    return result;
  }
};

/// In memory, the SceneLines of its rows follow it, then those of its columns, and then the
/// weights.
struct Scene {
  static constexpr int kPadValues = 4;

  int height, width;
  Distortion distortion;
  /// The last also serves any further channels.
  float pad_value[kPadValues];

  CAFFE_HOST_DEVICE const SceneLine* rows() const {
    return reinterpret_cast<const SceneLine*>(this + 1);
  }
  CAFFE_HOST_DEVICE const SceneLine* columns() const { return rows() + height; }
  CAFFE_HOST_DEVICE const float* weights(const SceneLine& line) const {
    return reinterpret_cast<const float*>(columns() + width) + line.weights;
  }
};

template <typename Real>
CAFFE_HOST_DEVICE const Scene& SceneOf(const TransformJob<Real>& job, const Warp& warp) {
  return *reinterpret_cast<const Scene*>(job.scenes + warp.scene);
}

/// The channels from `first` on of one pixel, given the weighted sum of the image's. The canvas has
/// the mean's colour.
template <typename Real>
CAFFE_HOST_DEVICE PixelGroup FinishScenePixel(const TransformJob<Real>& job,
                                              const Placement& placement, const Scene& scene,
                                              int first, int y, int column, PixelGroup pixel) {
  const SceneLine& across = scene.rows()[y];
  const SceneLine& down = scene.columns()[column];
  const float cover = across.cover * down.cover;
  constexpr float kLeastCover = 1e-4F;
  if (scene.distortion.acts && fabsf(cover) > kLeastCover) {
    for (float& value : pixel.at) value /= cover;
    pixel = scene.distortion(pixel);
    for (float& value : pixel.at) value *= cover;
  }
  for (int i = 0; i < kChannelGroup; ++i) {
    const int c = first + i;
    if (c >= job.shape.channels) break;
    float& value = pixel.at[i];
    if (cover != 1) {
      const Real mean = job.mean[placement.mean_origin + placement.mean_strides.At(c, y, column)];
      value += (1 - cover) * static_cast<float>(mean);
    }
    if (placement.dtype == DType::kU8) value = Distortion::Level(value);  // Filters overshoot.
    if (across.padding || down.padding)
      value = scene.pad_value[c < Scene::kPadValues ? c : Scene::kPadValues - 1];
  }
  return pixel;
}

}  // namespace caffe::core

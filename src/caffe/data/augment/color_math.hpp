// The changes of a pixel's colour, as the CPU and the GPU compute them.
#pragma once

#include <cmath>

#include "caffe/base/host_device.hpp"

namespace caffe::core {

/// Channels are worked on in groups of this many, so that colours can mix.
inline constexpr int kChannelGroup = 3;

struct PixelGroup {
  float at[kChannelGroup] = {};
};

CAFFE_HOST_DEVICE inline float ClampLevel(float value) {
  constexpr float kWhite = 255;
  return value < 0 ? 0 : value > kWhite ? kWhite : value;
}

/// A pixel p becomes matrix * p + offset, kept within 0 to 255.
struct ColorJitter {
  bool acts = false;
  float matrix[kChannelGroup][kChannelGroup] = {}, offset = 0;

  CAFFE_HOST_DEVICE PixelGroup operator()(const PixelGroup& pixel) const {
    PixelGroup result;
    for (int c = 0; c < kChannelGroup; ++c) {
      float value = offset;
      for (int from = 0; from < kChannelGroup; ++from) value += matrix[c][from] * pixel.at[from];
      result.at[c] = ClampLevel(value);
    }
    return result;
  }
};

/// The SSD fork's `distort_param`. Each step leaves values from 0 to 255.
struct Distortion {
  bool acts = false;
  /// Whether contrast follows brightness. Otherwise it follows saturation and hue.
  bool contrast_second = false;
  float brightness = 0, contrast = 1, saturation = 1;
  /// In sixths of a turn.
  float hue = 0;
  int order[kChannelGroup] = {0, 1, 2};

  CAFFE_HOST_DEVICE PixelGroup operator()(PixelGroup pixel) const {
    for (float& value : pixel.at)
      value = ClampLevel(ClampLevel(value + brightness) * (contrast_second ? contrast : 1));
    if (saturation != 1 || hue != 0) pixel = Recoloured(pixel.at[0], pixel.at[1], pixel.at[2]);
    PixelGroup result;
    for (int c = 0; c < kChannelGroup; ++c) {
      // A GPU keeps an array in registers only if its indices are constants.
      const float value = order[c] == 0 ? pixel.at[0] : order[c] == 1 ? pixel.at[1] : pixel.at[2];
      result.at[c] = ClampLevel(value * (contrast_second ? 1 : contrast));
    }
    return result;
  }

 private:
  /// Applies the saturation and the hue, in the HSV model.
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

}  // namespace caffe::core

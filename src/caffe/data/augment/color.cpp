#include "caffe/data/augment/color.hpp"

#include <numbers>

#include "caffe/data/decode/sample.hpp"
#include "caffe/data/pipeline/setup.hpp"

namespace caffe::core {

void CheckColorSettings(const TransformationParameter& param) {
  const ColorJitterParameter& jitter = param.color_jitter();
  RequireWithin("color_jitter", "brightness", jitter.brightness(), 0, 1);
  RequireWithin("color_jitter", "contrast", jitter.contrast(), 0, 1);
  RequireWithin("color_jitter", "saturation", jitter.saturation(), 0, 1);
  RequireWithin("color_jitter", "hue", jitter.hue(), 0, 0.5);
  constexpr double kMost = 255;
  const DistortionParameter& p = param.distort_param();
  for (const auto& [field, value, most] :
       {std::tuple("brightness_prob", p.brightness_prob(), 1.0),
        {"contrast_prob", p.contrast_prob(), 1},
        {"hue_prob", p.hue_prob(), 1},
        {"saturation_prob", p.saturation_prob(), 1},
        {"random_order_prob", p.random_order_prob(), 1},
        {"brightness_delta", p.brightness_delta(), kMost},
        {"hue_delta", p.hue_delta(), kMost},
        {"contrast_upper", p.contrast_upper(), kMost},
        {"contrast_lower", p.contrast_lower(), p.contrast_upper()},
        {"saturation_upper", p.saturation_upper(), kMost},
        {"saturation_lower", p.saturation_lower(), p.saturation_upper()}}) {
    RequireWithin("distort_param", field, value, 0, most);
  }
}

static ColorJitter ChooseJitter(const ColorJitterParameter& jitter, int channels,
                                const Draw& draw) {
  constexpr double kMiddleGray = 127.5;
  const RandomBits bits = draw.Bits(kColorKey);
  const auto within = [&](int word, double most) { return Between(bits.word[word], -most, most); };
  const double brightness = 1 + within(0, jitter.brightness());
  const double contrast = 1 + within(1, jitter.contrast());
  const double saturation = 1 + within(2, jitter.saturation());
  const double angle = 2 * std::numbers::pi * within(3, jitter.hue());

  // Saturation and hue leave grays alone, and so they leave the offset alone too.
  const auto saturate = [&](int row, int column) {
    constexpr double kLuma[] = {0.114, 0.587, 0.299};
    return (row == column ? saturation : 0) + (1 - saturation) * kLuma[column];
  };
  const auto turn = [&](int row, int column) {
    constexpr double kCross[3][3] = {{0, 1, -1}, {-1, 0, 1}, {1, -1, 0}};
    return (row == column ? std::cos(angle) : 0) + (1 - std::cos(angle)) / 3 +
           std::sin(angle) / std::numbers::sqrt3 * kCross[row][column];
  };
  ColorJitter result{.acts = true};
  for (int c = 0; c < 3; ++c) {
    for (int from = 0; from < 3; ++from) {
      double share = 0;
      for (int k = 0; k < 3; ++k) share += turn(c, k) * saturate(k, from);
      if (channels == 1) share = c == from ? 1 : 0;
      result.matrix[c][from] = static_cast<float>(brightness * contrast * share);
    }
  }
  result.offset = static_cast<float>(kMiddleGray * (1 - contrast));
  return result;
}

static Distortion ChooseDistortion(const DistortionParameter& p, int channels, const Draw& draw) {
  constexpr double kHueStepsInASixth = 30;
  Distortion distortion;
  const RandomBits chances = draw.Bits(kSsdKey, kChanceDraw);
  const RandomBits amounts = draw.Bits(kSsdKey, kAmountDraw);
  const RandomBits order = draw.Bits(kSsdKey, kOrderDraw);
  const auto maybe = [&](int word, float chance, double low, double high, float& amount) {
    if (UnitFloat(chances.word[word]) >= chance) return;
    amount = static_cast<float>(Between(amounts.word[word], low, high));
    distortion.acts = true;
  };
  distortion.contrast_second = (order.word[0] & 1) != 0;
  maybe(0, p.brightness_prob(), -p.brightness_delta(), p.brightness_delta(), distortion.brightness);
  maybe(1, p.contrast_prob(), p.contrast_lower(), p.contrast_upper(), distortion.contrast);
  if (channels == 1) return distortion;
  maybe(2, p.saturation_prob(), p.saturation_lower(), p.saturation_upper(), distortion.saturation);
  const double turn = p.hue_delta() / kHueStepsInASixth;
  maybe(3, p.hue_prob(), -turn, turn, distortion.hue);
  if (UnitFloat(order.word[1]) < p.random_order_prob()) {
    std::swap(distortion.order[2], distortion.order[RandomBelow(order.word[2], 3)]);
    std::swap(distortion.order[1], distortion.order[RandomBelow(order.word[3], 2)]);
    distortion.acts = true;
  }
  return distortion;
}

void ChooseColors(const TransformationParameter& param, const ImageShape& image, const Draw& draw,
                  Warp& warp) {
  if (!param.has_color_jitter() && !param.has_distort_param()) return;
  if (image.channels != 1 && image.channels != 3) {
    throw Error(param.has_color_jitter() ? "color_jitter" : "distort_param",
                " needs gray or BGR images, but this one is ", image);
  }
  if (param.has_color_jitter()) {
    warp.jitter = ChooseJitter(param.color_jitter(), image.channels, draw);
  } else {
    warp.distortion = ChooseDistortion(param.distort_param(), image.channels, draw);
  }
}

}  // namespace caffe::core

#include "caffe/data/augment/augmentation.hpp"

#include <algorithm>
#include <climits>
#include <cmath>
#include <numbers>
#include <optional>

#include "caffe/data/pipeline/setup.hpp"

namespace caffe::core {
namespace {

constexpr int kRectangleAttempts = 10;

template <typename Ranges>
void CheckRectangleRanges(const char* message, const Ranges& ranges) {
  constexpr double kLongest = 1000;
  RequireWithin(message, "max_area", ranges.max_area(), 0, 1);
  RequireWithin(message, "min_area", ranges.min_area(), 0, ranges.max_area());
  RequireWithin(message, "max_aspect", ranges.max_aspect(), 1 / kLongest, kLongest);
  RequireWithin(message, "min_aspect", ranges.min_aspect(), 1 / kLongest, ranges.max_aspect());
}

int Nearest(double value) {
  return static_cast<int>(std::lrint(std::clamp<double>(value, INT_MIN, INT_MAX)));
}

/// The first of a few random rectangles that fits into `whole`.
template <typename Ranges>
std::optional<Rect> DrawRectangle(const Ranges& ranges, const ImageShape& whole, const Draw& draw,
                                  SeedUse use) {
  for (int attempt = 1; attempt <= kRectangleAttempts; ++attempt) {
    const RandomBits bits = draw.Bits(use, attempt);
    const double area =
        whole.pixels() * Between(bits.word[0], ranges.min_area(), ranges.max_area());
    const double aspect = std::exp(
        Between(bits.word[1], std::log(ranges.min_aspect()), std::log(ranges.max_aspect())));
    const int width = Nearest(std::sqrt(area * aspect));
    const int height = Nearest(std::sqrt(area / aspect));
    if (width < 1 || width > whole.width || height < 1 || height > whole.height) continue;
    return Rect{static_cast<int>(RandomBelow(bits.word[2], whole.width - width + 1)),
                static_cast<int>(RandomBelow(bits.word[3], whole.height - height + 1)), width,
                height};
  }
  return std::nullopt;
}

/// One axis of a Framing: the pixels `region` of the image are scaled to `resized` pixels, and the
/// output is `size` of those from `corner` on.
struct AxisCut {
  Interval region;
  int resized, corner, size;

  double step() const { return static_cast<double>(region.end - region.first) / resized; }

  /// Sets `axis`, and returns where its window starts in the reduced image.
  int Fit(int reduction, WarpAxis& axis) const {
    const double stride = step() / reduction;
    const double origin = static_cast<double>(region.first) / reduction + corner * stride;
    const double reach = std::max(stride, 1.0);
    axis.shown = {std::clamp(-corner, 0, size), std::clamp(resized - corner, 0, size)};
    const int lowest = region.first / reduction;
    const auto highest = static_cast<int>(CeilDiv(region.end, reduction));
    // An output that is all padding still gets a window of one pixel.
    const int first =
        std::clamp(Nearest(std::floor(origin + (axis.shown.first + 0.5) * stride - reach + 0.5)),
                   lowest, highest - 1);
    const int end =
        std::clamp(Nearest(std::ceil(origin + (axis.shown.end - 0.5) * stride + reach - 0.5)),
                   first + 1, highest);
    axis.origin = static_cast<float>(origin - first);
    axis.step = static_cast<float>(stride);
    axis.window_size = end - first;
    return first;
  }
};

}  // namespace

Augmentation::Augmentation(const TransformationParameter& param, Phase phase)
    : param_(param),
      phase_(phase),
      resizes_(param.resize_shorter() > 0 || param.resize_height() > 0 ||
               param.has_random_resized_crop() || ResizesRandomly(param)),
      warps_(resizes_ || param.pad() > 0 || param.has_color_jitter() ||
             param.has_random_erasing()) {
  CheckSizes();
  CheckRandomRanges();
  CheckRandomResize(param);
}

void Augmentation::CheckSizes() const {
  for (const auto& [field, size] : {std::pair("resize_shorter", param_.resize_shorter()),
                                    {"resize_height", param_.resize_height()},
                                    {"resize_width", param_.resize_width()},
                                    {"pad", param_.pad()}}) {
    if (size > kMostPixelsAcross)
      throw Error(field, " is ", size, "; the most is ", kMostPixelsAcross);
  }
  if ((param_.resize_height() == 0) != (param_.resize_width() == 0)) {
    throw Error("resize_height is ", param_.resize_height(), " and resize_width is ",
                param_.resize_width(), "; set both or neither");
  }
  const int ways = int{param_.resize_shorter() > 0} + int{param_.resize_height() > 0} +
                   int{param_.has_random_resized_crop()};
  if (ways > 1)
    throw Error("set only one of resize_shorter, resize_height and random_resized_crop");
  if (param_.has_pad_value() && param_.pad() == 0) throw Error("pad_value is set, but pad is 0");
  if (!param_.has_random_resized_crop()) return;
  if (param_.crop_size() == 0 || param_.crop_size() > kMostPixelsAcross) {
    throw Error("crop_size is ", param_.crop_size(),
                "; random_resized_crop needs it to be from 1 to ", kMostPixelsAcross);
  }
}

void Augmentation::CheckRandomRanges() const {
  CheckRectangleRanges("random_resized_crop", param_.random_resized_crop());
  CheckRectangleRanges("random_erasing", param_.random_erasing());
  RequireWithin("random_erasing", "probability", param_.random_erasing().probability(), 0, 1);
  const ColorJitterParameter& jitter = param_.color_jitter();
  RequireWithin("color_jitter", "brightness", jitter.brightness(), 0, 1);
  RequireWithin("color_jitter", "contrast", jitter.contrast(), 0, 1);
  RequireWithin("color_jitter", "saturation", jitter.saturation(), 0, 1);
  RequireWithin("color_jitter", "hue", jitter.hue(), 0, 0.5);
}

ImageShape Augmentation::Resized(const ImageShape& image, const Draw& draw) const {
  if (!warps_) return image;
  if (param_.has_color_jitter() && image.channels != 1 && image.channels != 3) {
    throw Error("color_jitter needs gray or BGR images, but this one is ", image);
  }
  int64_t height = image.height;
  int64_t width = image.width;
  if (param_.has_random_resized_crop()) {
    height = width = param_.crop_size();
  } else if (ResizesRandomly(param_)) {
    std::tie(height, width) = DrawSize(param_, image.height, image.width, draw);
  } else if (param_.resize_height() > 0) {
    height = param_.resize_height();
    width = param_.resize_width();
  } else if (param_.resize_shorter() > 0) {
    const int shorter = std::min(image.height, image.width);
    height = height * param_.resize_shorter() / shorter;
    width = width * param_.resize_shorter() / shorter;
  }
  const double border = 2.0 * param_.pad();
  if (image.channels * (static_cast<double>(height) + border) *
          (static_cast<double>(width) + border) >
      INT_MAX) {
    throw Error("an image of ", image, " is too large when resized to ", height, 'x', width,
                " and padded by ", param_.pad());
  }
  return {image.channels, static_cast<int>(height), static_cast<int>(width)};
}

ImageShape Augmentation::Cropped(const ImageShape& resized) const {
  const auto border = static_cast<int>(2 * param_.pad());
  const ImageShape padded{resized.channels, resized.height + border, resized.width + border};
  if (param_.crop_size() == 0) return padded;
  if (param_.crop_size() > static_cast<uint32_t>(std::min(padded.height, padded.width))) {
    throw Error(
        "crop_size is ", param_.crop_size(), ", but the image is only ", padded.height,
        " high and ", padded.width, " wide",
        resizes_ || border > 0 ? " after resizing and padding" : "; resize_shorter can enlarge it");
  }
  const auto size = static_cast<int>(param_.crop_size());
  return {resized.channels, size, size};
}

Rect Augmentation::ChooseRegion(const ImageShape& image, const Draw& draw) const {
  if (!param_.has_random_resized_crop()) return {0, 0, image.width, image.height};
  const RandomResizedCropParameter& ranges = param_.random_resized_crop();
  if (const auto drawn = DrawRectangle(ranges, image, draw, kCropKey)) return *drawn;
  const auto fit = [](double wanted, int most) {
    return std::max(Nearest(std::min<double>(wanted, most)), 1);
  };
  const int width = fit(image.height * double{ranges.max_aspect()}, image.width);
  const int height = fit(image.width / double{ranges.min_aspect()}, image.height);
  return {(image.width - width) / 2, (image.height - height) / 2, width, height};
}

void Augmentation::ChooseColor(int channels, const Draw& draw, Warp& warp) const {
  constexpr double kMiddleGray = 127.5;
  const ColorJitterParameter& jitter = param_.color_jitter();
  const RandomBits bits = draw.Bits(kColorKey);
  const auto within = [&](int word, double most) { return Between(bits.word[word], -most, most); };
  const double brightness = 1 + within(0, jitter.brightness());
  const double contrast = 1 + within(1, jitter.contrast());
  const double saturation = 1 + within(2, jitter.saturation());
  const double angle = 2 * std::numbers::pi * within(3, jitter.hue());

  // Both leave grays alone, and so the offset too.
  const auto saturate = [&](int row, int column) {
    constexpr double kLuma[] = {0.114, 0.587, 0.299};
    return (row == column ? saturation : 0) + (1 - saturation) * kLuma[column];
  };
  const auto turn = [&](int row, int column) {
    constexpr double kCross[3][3] = {{0, 1, -1}, {-1, 0, 1}, {1, -1, 0}};
    return (row == column ? std::cos(angle) : 0) + (1 - std::cos(angle)) / 3 +
           std::sin(angle) / std::numbers::sqrt3 * kCross[row][column];
  };
  for (int c = 0; c < 3; ++c) {
    for (int from = 0; from < 3; ++from) {
      double share = 0;
      for (int k = 0; k < 3; ++k) share += turn(c, k) * saturate(k, from);
      if (channels == 1) share = c == from ? 1 : 0;
      warp.color[c][from] = static_cast<float>(brightness * contrast * share);
    }
  }
  warp.color_offset = static_cast<float>(kMiddleGray * (1 - contrast));
  warp.recolors = true;
}

void Augmentation::ChooseErasure(const ImageShape& output, const Draw& draw, Warp& warp) const {
  const RandomErasingParameter& erasing = param_.random_erasing();
  if (UnitFloat(draw.Bits(kErasingKey).word[0]) > erasing.probability()) return;
  if (const auto erased = DrawRectangle(erasing, output, draw, kErasingKey)) {
    warp.erased_rows = {erased->y, erased->bottom()};
    warp.erased_columns = {erased->x, erased->right()};
  }
}

Framing Augmentation::Choose(const ImageShape& image, const Draw& draw, int most_reduction) const {
  Framing framing{.resized = Resized(image, draw)};
  const ImageShape& resized = framing.resized;
  const ImageShape& output = framing.output = Cropped(resized);
  const RandomBits bits = draw.Bits();
  const auto pad = static_cast<int>(param_.pad());
  const auto start = [&](int slack, uint32_t word) {
    slack += 2 * pad;
    return (phase_ == TRAIN ? static_cast<int>(RandomBelow(word, slack + 1)) : slack / 2) - pad;
  };
  framing.corner.y = start(resized.height - output.height, bits.word[0]);
  framing.corner.x = start(resized.width - output.width, bits.word[1]);
  Warp& warp = framing.warp;
  warp.mirror = param_.mirror() && (bits.word[2] & 1) != 0;
  if (!warps_) {
    framing.window = {framing.corner.x, framing.corner.y, output.width, output.height};
    return framing;
  }

  const Rect region = ChooseRegion(image, draw);
  const AxisCut rows{{region.y, region.bottom()}, resized.height, framing.corner.y, output.height};
  const AxisCut columns{{region.x, region.right()}, resized.width, framing.corner.x, output.width};
  // The filter is left a factor of at least 2, which hides the cruder reduction before it.
  while (framing.reduction < most_reduction &&
         4 * framing.reduction <= std::min(rows.step(), columns.step())) {
    framing.reduction *= 2;
  }
  framing.window.y = rows.Fit(framing.reduction, warp.rows);
  framing.window.x = columns.Fit(framing.reduction, warp.columns);
  framing.window.height = warp.rows.window_size;
  framing.window.width = warp.columns.window_size;
  warp.has_pad_value = param_.has_pad_value();
  warp.pad_value = param_.pad_value();
  if (param_.has_color_jitter()) ChooseColor(image.channels, draw, warp);
  if (param_.has_random_erasing()) ChooseErasure(output, draw, warp);
  return framing;
}

void RefuseAugmentation(const TransformationParameter& param, const char* layer_type) {
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  TransformationParameter::GetReflection()->ListFields(param, &fields);
  for (const auto* field : fields) {
    if (field->number() < TransformationParameter::kStdValueFieldNumber) continue;
    throw Error(layer_type, " does not support ", field->name(), " in transform_param");
  }
}

}  // namespace caffe::core

#include "caffe/data/augment/augmentation.hpp"

#include <algorithm>
#include <climits>
#include <cmath>
#include <numbers>
#include <optional>

#include "caffe/data/augment/color.hpp"
#include "caffe/data/pipeline/setup.hpp"
#include "caffe/format/proto/whole_schema.hpp"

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

/// If no draw fits, this is the largest central rectangle of an allowed aspect.
Rect DrawResizedCrop(const RandomResizedCropParameter& ranges, const ImageShape& image,
                     const Draw& draw) {
  if (const auto drawn = DrawRectangle(ranges, image, draw, kCropKey)) return *drawn;
  const auto fit = [](double wanted, int most) {
    return std::max(Nearest(std::min<double>(wanted, most)), 1);
  };
  const int width = fit(image.height * double{ranges.max_aspect()}, image.width);
  const int height = fit(image.width / double{ranges.min_aspect()}, image.height);
  return {(image.width - width) / 2, (image.height - height) / 2, width, height};
}

void ChooseErasure(const RandomErasingParameter& erasing, const ImageShape& output,
                   const Draw& draw, Warp& warp) {
  if (UnitFloat(draw.Bits(kErasingKey).word[0]) > erasing.probability()) return;
  if (const auto erased = DrawRectangle(erasing, output, draw, kErasingKey)) {
    warp.erased_rows = {erased->y, erased->bottom()};
    warp.erased_columns = {erased->x, erased->right()};
  }
}

void ChooseTurn(const TransformationParameter& param, const Draw& draw, Warp& warp) {
  constexpr double kDegree = std::numbers::pi / 180;
  if (!param.vertical_flip() && param.max_rotation() == 0) return;
  const RandomBits bits = draw.Bits(kTurnKey);
  warp.upside_down = param.vertical_flip() && (bits.word[0] & 1) != 0;
  const double angle = kDegree * Between(bits.word[1], -param.max_rotation(), param.max_rotation());
  warp.cosine = static_cast<float>(std::cos(angle));
  warp.sine = static_cast<float>(std::sin(angle));
}

/// Returns the pixels of a mask that the lines take, at least one.
Interval CountFromFirstNearest(std::span<FilterLine> lines) {
  Interval taken{INT_MAX, 0};
  for (const FilterLine& line : lines) {
    if (line.nearest >= 0)
      taken = {std::min(taken.first, line.nearest), std::max(taken.end, line.nearest + 1)};
  }
  if (taken.end == 0) return {0, 1};
  for (FilterLine& line : lines) {
    if (line.nearest >= 0) line.nearest -= taken.first;
  }
  return taken;
}

template <typename T>
void AppendBytes(const std::vector<T>& values, std::vector<std::byte>& to) {
  const auto bytes = std::as_bytes(std::span(values));
  to.insert(to.end(), bytes.begin(), bytes.end());
}

}  // namespace

Augmentation::Augmentation(const TransformationParameter& param, Phase phase, CropSampler sampler,
                           const std::optional<MaskRules>& masks)
    : param_(param),
      phase_(phase),
      sampler_(std::move(sampler)),
      masks_(masks),
      like_ssd_(sampler_ || param.has_resize_param() || param.has_noise_param() ||
                param.has_distort_param() || param.has_expand_param() || param.crop_h() > 0 ||
                param.crop_w() > 0),
      resizes_(param.resize_shorter() > 0 || param.resize_height() > 0 ||
               param.has_random_resized_crop() || ResizesRandomly(param) ||
               !param.scale_factors().empty()),
      warps_(resizes_ || param.pad() > 0 || param.has_color_jitter() ||
             param.has_random_erasing() || param.max_rotation() != 0) {
  constexpr double kHalfTurn = 180, kMostScale = 100;
  RequireWithin("transform_param", "max_rotation", param.max_rotation(), 0, kHalfTurn);
  for (const float factor : param.scale_factors())
    RequireWithin("transform_param", "scale_factors", factor, 1 / kMostScale, kMostScale);
  CheckSizes();
  CheckRectangleRanges("random_resized_crop", param.random_resized_crop());
  CheckRectangleRanges("random_erasing", param.random_erasing());
  RequireWithin("random_erasing", "probability", param.random_erasing().probability(), 0, 1);
  CheckColorSettings(param);
  CheckRandomResize(param);
  if (!like_ssd_) {
    warps_ = warps_ || masks || param.vertical_flip();
    return;
  }
  if (warps_) {
    throw Error(
        "AnnotatedData and the SSD fork's fields of transform_param exclude pad, ",
        "color_jitter, random_erasing, max_rotation and any way to resize but resize_param");
  }
  CheckSsdSettings();
  resizes_ = warps_ = true;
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
  if (param_.has_pad_value() && param_.pad() == 0 && param_.max_rotation() == 0)
    throw Error("pad_value is set, but pad is 0");
  if (!param_.has_random_resized_crop()) return;
  if (!param_.scale_factors().empty()) throw Error("random_resized_crop excludes scale_factors");
  if (param_.crop_size() == 0 || param_.crop_size() > kMostPixelsAcross) {
    throw Error("crop_size is ", param_.crop_size(),
                "; random_resized_crop needs it to be from 1 to ", kMostPixelsAcross);
  }
}

void Augmentation::CheckSsdSettings() const {
  constexpr double kMostExpansion = 100;
  if (param_.has_noise_param()) throw Error("noise_param is not supported");
  if (param_.has_resize_param()) CheckResize(param_.resize_param());
  if (param_.crop_h() > 0 || param_.crop_w() > 0) {
    if (param_.crop_size() > 0) throw Error("give crop_size, or crop_h and crop_w; not both");
    PositiveSize("crop_w", param_.crop_w());
    PositiveSize("crop_h", param_.crop_h());
  }
  RequireWithin("expand_param", "prob", param_.expand_param().prob(), 0, 1);
  RequireWithin("expand_param", "max_expand_ratio", param_.expand_param().max_expand_ratio(), 1,
                kMostExpansion);
}

void Augmentation::Follow(Objects& objects, const View& whole, const View& part) const {
  if (objects.empty()) return;
  const auto box = [](const View& view) {
    const int edges[4] = {view[0].first, view[1].first, view[0].end, view[1].end};
    return Box::At(edges);
  };
  Reframe(objects, box(part).Within(box(whole)),
          param_.has_emit_constraint() ? &param_.emit_constraint() : nullptr);
}

Augmentation::View Augmentation::ChooseView(const ImageShape& image, const Draw& draw,
                                            Objects& objects) const {
  if (param_.has_random_resized_crop()) {
    const Rect crop = DrawResizedCrop(param_.random_resized_crop(), image, draw);
    return {{{crop.x, crop.right()}, {crop.y, crop.bottom()}}};
  }
  const View whole = {{{0, image.width}, {0, image.height}}};
  View canvas = whole;
  if (!like_ssd_) return whole;
  const RandomBits bits = draw.Bits(kSsdKey, kCanvasDraw);
  if (param_.has_expand_param() && UnitFloat(bits.word[0]) < param_.expand_param().prob()) {
    const double ratio = Between(bits.word[1], 1, param_.expand_param().max_expand_ratio());
    for (int axis = 0; axis < 2; ++axis) {
      const auto size = static_cast<int>(std::min<double>(whole[axis].end * ratio, INT_MAX / 2));
      const auto before = static_cast<int>(Between(bits.word[2 + axis], 0, size - whole[axis].end));
      canvas[axis] = {-before, size - before};
    }
    Follow(objects, whole, canvas);
  }

  const std::optional<Box> crop = sampler_ ? sampler_(objects, draw) : std::nullopt;
  if (!crop) return canvas;
  View view;
  for (int axis = 0; axis < 2; ++axis) {
    const Interval& around = canvas[axis];
    const auto at = [&](int edge) {
      const double size = around.size();
      return around.first + static_cast<int>(std::lround(crop->edge[edge] * size));
    };
    const int first = std::min(at(axis), around.end - 1);
    view[axis] = {first, std::max(at(axis + 2), first + 1)};
  }
  Follow(objects, canvas, view);
  return view;
}

ResizeFit Augmentation::ChooseSize(const ImageShape& image, const View& view,
                                   const Draw& draw) const {
  if (param_.has_resize_param()) {
    return ResizeFit::Of(param_.resize_param(), view[0].size(), view[1].size());
  }
  if (!warps_ || like_ssd_) return ResizeFit::Unchanged(view[0].size(), view[1].size());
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
  if (const auto& factors = param_.scale_factors(); !factors.empty() && phase_ == TRAIN) {
    const double factor =
        factors[static_cast<int>(RandomBelow(draw.Bits(kTurnKey).word[2], factors.size()))];
    for (int64_t* side : {&height, &width})
      *side = std::max(Nearest(static_cast<double>(*side) * factor), 1);
  }
  const double border = 2.0 * param_.pad();
  if (image.channels * (static_cast<double>(height) + border) *
          (static_cast<double>(width) + border) >
      INT_MAX) {
    throw Error("an image of ", image, " is too large when resized to ", height, 'x', width,
                " and padded by ", param_.pad());
  }
  const auto pad = static_cast<int>(param_.pad());
  const auto x = static_cast<int>(width);
  const auto y = static_cast<int>(height);
  // A mask can say that padding does not count, so its image may be smaller than the crop.
  const int least = masks_ ? static_cast<int>(std::min(param_.crop_size(), kMostPixelsAcross)) : 0;
  return {.scaled = {x, y},
          .padded = {std::max(x + 2 * pad, least), std::max(y + 2 * pad, least)},
          .before = {pad, pad}};
}

Augmentation::View Augmentation::ChooseCrop(const ResizeFit& fit, const RandomBits& bits) const {
  const uint32_t square = param_.crop_size();
  const uint32_t wanted[2] = {std::max(square, param_.crop_w()), std::max(square, param_.crop_h())};
  View crop;
  for (const int axis : {0, 1}) {
    if (std::cmp_greater(wanted[axis], fit.padded[axis])) {
      throw Error(square > 0 ? Text("crop_size is ", square)
                             : Text("the crop is ", wanted[1], 'x', wanted[0]),
                  ", but the image is only ", fit.padded[1], " high and ", fit.padded[0], " wide",
                  like_ssd_                      ? " by then; resize_param can enlarge it"
                  : resizes_ || param_.pad() > 0 ? " after resizing and padding"
                                                 : "; resize_shorter can enlarge it");
    }
    const int size = wanted[axis] > 0 ? static_cast<int>(wanted[axis]) : fit.padded[axis];
    const int slack = fit.padded[axis] - size;
    const int corner =
        phase_ == TRAIN ? static_cast<int>(RandomBelow(bits.word[1 - axis], slack + 1)) : slack / 2;
    crop[axis] = {corner, corner + size};
  }
  return crop;
}

Resampling Augmentation::ChooseResampling(const View& view, const ResizeFit& fit, uint32_t word,
                                          int most_reduction) const {
  if (like_ssd_) {
    const ResizeParameter& resize = param_.resize_param();
    const int modes = resize.interp_mode_size();
    return {modes > 0 ? resize.interp_mode(static_cast<int>(RandomBelow(word, modes)))
                      : ResizeParameter::LINEAR,
            resize.pad_mode()};
  }
  // The filter is left a factor of at least 2, which hides the cruder reduction before it.
  const int shrinkage = std::min(view[0].size() / fit.scaled[0], view[1].size() / fit.scaled[1]);
  int reduction = 1;
  while (reduction < most_reduction && 4 * reduction <= shrinkage) reduction *= 2;
  return {.reduction = reduction};
}

void Augmentation::SetPadValues(const ImageShape& image, Warp& warp) const {
  const auto& values = param_.resize_param().pad_value();
  if (values.size() > 1 && (values.size() != image.channels || values.size() > Warp::kPadValues)) {
    throw Error("pad_value is given ", values.size(), " times, but the image is ", image,
                "; give one value, or one for each of up to ", Warp::kPadValues, " channels");
  }
  warp.has_pad_value = like_ssd_ || param_.has_pad_value();
  for (int c = 0; c < Warp::kPadValues; ++c) {
    warp.pad_value[c] = values.empty() ? param_.pad_value() : values[c % values.size()];
  }
}

Framing Augmentation::Choose(const ImageShape& image, const Draw& draw, int most_reduction,
                             const Objects& objects) const {
  Framing framing{.objects = objects};
  const View view = ChooseView(image, draw, framing.objects);
  const ResizeFit fit = ChooseSize(image, view, draw);
  const RandomBits bits = draw.Bits();
  const View crop = ChooseCrop(fit, bits);
  const auto pad = static_cast<int>(param_.pad());
  framing.resized = {image.channels, fit.padded[1] - 2 * pad, fit.padded[0] - 2 * pad};
  const ImageShape& output = framing.output = {image.channels, crop[1].size(), crop[0].size()};
  framing.corner = {crop[0].first - pad, crop[1].first - pad};
  Warp& warp = framing.warp;
  warp.mirror = param_.mirror() && (bits.word[2] & 1) != 0;
  if (!warps_) {
    framing.region = {framing.corner.x, framing.corner.y, output.width, output.height};
    return framing;
  }

  const Resampling resampling = ChooseResampling(view, fit, bits.word[3], most_reduction);
  View read;
  View shown;
  std::vector<FilterLine> lines;
  View in_mask;
  std::vector<float> weights;
  lines.reserve(output.height + output.width);
  weights.reserve(4 * lines.capacity());
  for (const int axis : {1, 0}) {
    shown[axis] = {fit.before[axis], fit.before[axis] + fit.scaled[axis]};
    read[axis] =
        AppendFilterLines({axis == 0 ? image.width : image.height, view[axis], fit.scaled[axis],
                           crop[axis].first - fit.before[axis], crop[axis].size()},
                          resampling, lines, weights);
    if (masks_) in_mask[axis] = CountFromFirstNearest(std::span(lines).last(crop[axis].size()));
  }
  AppendBytes(lines, framing.filters);
  AppendBytes(weights, framing.filters);
  framing.reduction = resampling.reduction;
  framing.region = {read[0].first, read[1].first, read[0].size(), read[1].size()};
  warp.region_width = framing.region.width;
  framing.mask_region = {in_mask[0].first, in_mask[1].first, in_mask[0].size(), in_mask[1].size()};
  warp.like_ssd = like_ssd_;
  ChooseTurn(param_, draw, warp);
  SetPadValues(image, warp);
  ChooseColors(param_, image, draw, warp);
  if (param_.has_random_erasing()) ChooseErasure(param_.random_erasing(), output, draw, warp);

  Follow(framing.objects, shown, crop);
  const ResizeParameter& resize = param_.resize_param();
  for (Object& each : framing.objects) {
    Box& box = each.box;
    if (warp.mirror) box = {{1 - box.edge[2], box.edge[1], 1 - box.edge[0], box.edge[3]}};
    if (warp.upside_down) box = {{box.edge[0], 1 - box.edge[3], box.edge[2], 1 - box.edge[1]}};
    if (!ScalesBoxes(resize)) continue;
    box = box.Scaled(static_cast<float>(output.width) / static_cast<float>(resize.width_scale()),
                     static_cast<float>(output.height) / static_cast<float>(resize.height_scale()));
  }
  return framing;
}

void RefuseAugmentation(const TransformationParameter& param, const char* layer_type) {
  for (const auto* field : FieldsSetIn(param)) {
    if (field->number() < TransformationParameter::kStdValueFieldNumber) continue;
    throw Error(layer_type, " does not support ", field->name(), " in transform_param");
  }
}

}  // namespace caffe::core

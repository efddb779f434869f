#include "caffe/detection/data/scene_augmentation.hpp"

#include "caffe/data/pipeline/setup.hpp"
#include "caffe/detection/data/scene_lines.hpp"

namespace caffe::core {

/// The draws of one sample, besides its sampler's and Draw::Bits().
enum SceneDraw { kCanvasDraw, kChanceDraw, kAmountDraw, kOrderDraw };

template <typename T>
static void AppendBytes(std::span<const T> values, std::vector<std::byte>& to) {
  const auto bytes = std::as_bytes(values);
  to.insert(to.end(), bytes.begin(), bytes.end());
}

bool SceneAugmentation::Wanted(const TransformationParameter& param) {
  return param.has_resize_param() || param.has_noise_param() || param.has_distort_param() ||
         param.has_expand_param() || param.crop_h() > 0 || param.crop_w() > 0;
}

SceneAugmentation::SceneAugmentation(const TransformationParameter& param, Phase phase,
                                     const AnnotatedDataParameter& samplers)
    : param_(param), phase_(phase), samplers_(samplers) {
  constexpr double kMostExpansion = 100;
  if (param.has_noise_param()) throw Error("noise_param is not supported");
  if (param.has_resize_param()) CheckResize(param.resize_param());
  if (param.crop_h() > 0 || param.crop_w() > 0) {
    if (param.crop_size() > 0) throw Error("give crop_size, or crop_h and crop_w; not both");
    crop_ = {PositiveSize("crop_w", param.crop_w()), PositiveSize("crop_h", param.crop_h())};
  } else if (param.crop_size() > 0) {
    crop_.fill(PositiveSize("crop_size", param.crop_size()));
  }
  RequireWithin("expand_param", "prob", param.expand_param().prob(), 0, 1);
  RequireWithin("expand_param", "max_expand_ratio", param.expand_param().max_expand_ratio(), 1,
                kMostExpansion);
  CheckDistortion();
  CheckSamplers(samplers);
}

void SceneAugmentation::CheckDistortion() const {
  constexpr double kMost = 255;
  const DistortionParameter& p = param_.distort_param();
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

void SceneAugmentation::Follow(Objects& objects, const View& whole, const View& part) const {
  const auto box = [](const View& view) {
    const int edges[4] = {view[0].first, view[1].first, view[0].end, view[1].end};
    return Box::At(edges);
  };
  Reframe(objects, box(part).Within(box(whole)),
          param_.has_emit_constraint() ? &param_.emit_constraint() : nullptr);
}

SceneAugmentation::View SceneAugmentation::ChooseView(const ImageShape& image, const Draw& draw,
                                                      Objects& objects) const {
  const View whole = {{{0, image.width}, {0, image.height}}};
  View canvas = whole;
  const RandomBits bits = draw.Bits(kSceneKey, kCanvasDraw);
  if (param_.has_expand_param() && UnitFloat(bits.word[0]) < param_.expand_param().prob()) {
    const double ratio = Between(bits.word[1], 1, param_.expand_param().max_expand_ratio());
    for (int axis = 0; axis < 2; ++axis) {
      const auto size = static_cast<int>(std::min<double>(whole[axis].end * ratio, INT_MAX / 2));
      const auto before = static_cast<int>(Between(bits.word[2 + axis], 0, size - whole[axis].end));
      canvas[axis] = {-before, size - before};
    }
    Follow(objects, whole, canvas);
  }

  const std::optional<Box> crop = SampleCrop(samplers_, objects, draw);
  if (!crop) return canvas;
  View view;
  for (int axis = 0; axis < 2; ++axis) {
    const Interval& around = canvas[axis];
    const auto at = [&](int edge) {
      const double size = around.end - around.first;
      return around.first + static_cast<int>(std::lround(crop->edge[edge] * size));
    };
    const int first = std::min(at(axis), around.end - 1);
    view[axis] = {first, std::max(at(axis + 2), first + 1)};
  }
  Follow(objects, canvas, view);
  return view;
}

Distortion SceneAugmentation::ChooseDistortion(const ImageShape& image, const Draw& draw) const {
  constexpr double kHueStepsInASixth = 30;
  Distortion distortion;
  if (!param_.has_distort_param()) return distortion;
  if (image.channels != 1 && image.channels != 3) {
    throw Error("distort_param needs gray or BGR images, but this one is ", image);
  }
  const DistortionParameter& p = param_.distort_param();
  const RandomBits chances = draw.Bits(kSceneKey, kChanceDraw);
  const RandomBits amounts = draw.Bits(kSceneKey, kAmountDraw);
  const RandomBits order = draw.Bits(kSceneKey, kOrderDraw);
  const auto maybe = [&](int word, float chance, double low, double high, float& amount) {
    if (UnitFloat(chances.word[word]) >= chance) return;
    amount = static_cast<float>(Between(amounts.word[word], low, high));
    distortion.acts = true;
  };
  distortion.contrast_second = (order.word[0] & 1) != 0;
  maybe(0, p.brightness_prob(), -p.brightness_delta(), p.brightness_delta(), distortion.brightness);
  maybe(1, p.contrast_prob(), p.contrast_lower(), p.contrast_upper(), distortion.contrast);
  if (image.channels == 1) return distortion;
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

Scene SceneAugmentation::Head(const ImageShape& image, const ImageShape& output,
                              const Draw& draw) const {
  Scene scene{output.height, output.width, ChooseDistortion(image, draw)};
  const auto& values = param_.resize_param().pad_value();
  if (values.size() > 1 && (values.size() != image.channels || values.size() > Scene::kPadValues)) {
    throw Error("pad_value is given ", values.size(), " times, but the image is ", image,
                "; give one value, or one for each of up to ", Scene::kPadValues, " channels");
  }
  for (int c = 0; c < Scene::kPadValues && !values.empty(); ++c) {
    scene.pad_value[c] = values[c % values.size()];
  }
  return scene;
}

Framing SceneAugmentation::Choose(const ImageShape& image, const Draw& draw,
                                  Objects objects) const {
  const ResizeParameter& resize = param_.resize_param();
  const View view = ChooseView(image, draw, objects);
  const int width = view[0].end - view[0].first;
  const int height = view[1].end - view[1].first;
  const ResizeFit fit = param_.has_resize_param() ? ResizeFit::Of(resize, width, height)
                                                  : ResizeFit::Unchanged(width, height);
  Framing framing{.resized = {image.channels, fit.padded[1], fit.padded[0]}};
  if (crop_[0] > fit.padded[0] || crop_[1] > fit.padded[1]) {
    throw Error("the crop is ", crop_[1], 'x', crop_[0], ", but the image is only ",
                framing.resized, " by then; resize_param can enlarge it");
  }
  const RandomBits bits = draw.Bits();
  const int modes = resize.interp_mode_size();
  const auto filter = modes > 0
                          ? resize.interp_mode(static_cast<int>(RandomBelow(bits.word[3], modes)))
                          : ResizeParameter::LINEAR;
  View shown;
  View output;
  View window;
  std::vector<SceneLine> lines;
  std::vector<float> weights;
  for (const int axis : {1, 0}) {
    const int size = crop_[axis] > 0 ? crop_[axis] : fit.padded[axis];
    const int slack = fit.padded[axis] - size;
    const int corner =
        phase_ == TRAIN ? static_cast<int>(RandomBelow(bits.word[1 - axis], slack + 1)) : slack / 2;
    shown[axis] = {fit.before[axis], fit.before[axis] + fit.scaled[axis]};
    output[axis] = {corner, corner + size};
    window[axis] = TraceLines({axis == 0 ? image.width : image.height, view[axis], fit.scaled[axis],
                               corner - fit.before[axis], size},
                              filter, resize.pad_mode(), lines, weights);
  }
  const auto length = [](const Interval& each) { return each.end - each.first; };
  framing.output = {image.channels, length(output[1]), length(output[0])};
  framing.corner = {output[0].first, output[1].first};
  framing.window = {window[0].first, window[1].first, length(window[0]), length(window[1])};
  Warp& warp = framing.warp;
  warp.rows = {.window_size = framing.window.height, .shown = {0, framing.output.height}};
  warp.columns = {.window_size = framing.window.width, .shown = {0, framing.output.width}};
  warp.mirror = param_.mirror() && (bits.word[2] & 1) != 0;
  const Scene head = Head(image, framing.output, draw);
  AppendBytes(std::span(&head, 1), framing.scene);
  AppendBytes<SceneLine>(lines, framing.scene);
  AppendBytes<float>(weights, framing.scene);

  Follow(objects, shown, output);
  for (Object& each : objects) {
    Box& box = each.box;
    if (warp.mirror) box = {{1 - box.edge[2], box.edge[1], 1 - box.edge[0], box.edge[3]}};
    if (!ScalesBoxes(resize)) continue;
    box = box.Scaled(
        static_cast<float>(framing.output.width) / static_cast<float>(resize.width_scale()),
        static_cast<float>(framing.output.height) / static_cast<float>(resize.height_scale()));
  }
  framing.objects = std::move(objects);
  return framing;
}

}  // namespace caffe::core

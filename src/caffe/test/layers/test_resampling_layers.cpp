#include "caffe/test/support/formulas.hpp"

namespace caffe {
namespace {

/// The weight of a pixel at some distance from a position.
using Filter1d = std::function<double(double distance)>;

double Triangle(double distance) { return std::max(1 - std::abs(distance), 0.0); }

Filter1d KeysCubic(double a) {
  return [=](double distance) {
    const double t = std::abs(distance);
    if (t <= 1) return (a + 2) * t * t * t - (a + 3) * t * t + 1;
    return t < 2 ? a * t * t * t - 5 * a * t * t + 8 * a * t - 4 * a : 0;
  };
}

struct ResampledAxis {
  int size;
  /// Where a pixel of the top lies in the bottom.
  std::function<double(int)> position;
  Filter1d filter = Triangle;
  bool exclude_outside = false;
};

ResampledAxis HalfPixel(int size, double scale, const Filter1d& filter = Triangle,
                        bool exclude_outside = false) {
  return {size, [=](int i) { return (i + 0.5) / scale - 0.5; }, filter, exclude_outside};
}

ResampledAxis Evenly(int size, double first, double last) {
  return {size, [=](int i) { return first + (size > 1 ? (last - first) * i / (size - 1) : 0); }};
}

ResampledAxis Picking(const vector<int>& pixels) {
  return {static_cast<int>(pixels.size()), [=](int i) { return pixels[i]; }};
}

Formula ResampledBy(const vector<ResampledAxis>& axes) {
  return [=](const Tensors& in, const Tensors&) {
    constexpr int kMargin = 20;
    Tensor x = in[0];
    for (size_t axis = 2; axis < x.shape.size(); ++axis) {
      const ResampledAxis& along = axes[axis - 2];
      vector<int> shape = x.shape;
      shape[axis] = along.size;
      x = Tabulate(shape, [&](vector<int> at) {
        const double position = along.position(at[axis]);
        double sum = 0, total = 0;
        for (int pixel = -kMargin; pixel < x.shape[axis] + kMargin; ++pixel) {
          at[axis] = std::clamp(pixel, 0, x.shape[axis] - 1);
          if (along.exclude_outside && at[axis] != pixel) continue;
          sum += along.filter(pixel - position) * x.at(at);
          total += along.filter(pixel - position);
        }
        return sum / total;
      });
    }
    return Tensors{x};
  };
}

LayerCase InterpolateRow(const string& name, const string& settings, const vector<int>& shape,
                         const vector<ResampledAxis>& axes) {
  return {name,
          "type: 'Interpolate' interpolate_param { " + settings + " }",
          {Reals(shape)},
          ResampledBy(axes)};
}

LayerCase NearestRow(const string& rounding, const vector<int>& pixels) {
  return InterpolateRow(rounding,
                        "mode: NEAREST coordinates: ASYMMETRIC scale: 4 rounding: " + rounding,
                        {2, 3, 2}, {Picking(pixels)});
}

const vector<int> kPicture = {2, 8, 5, 6};
const TestInput kSevenByNine = Labels({1, 1, 7, 9}, 2);
const Values kUnpoolPlaces = {0, 6, 9, 11, 17, 19, 27, 23, 34, 33, 2, 5, 1, 8, 30, 21, 4, 7};

const vector<LayerCase> kResamplingCases = {
    InterpolateRow("ByScale", "scale: [2, 1.75]", kPicture,
                   {HalfPixel(10, 2), HalfPixel(10, 1.75)}),
    InterpolateRow("BySize", "size: [3, 13]", kPicture,
                   {HalfPixel(3, 3 / 5.0), HalfPixel(13, 13 / 6.0)}),
    InterpolateRow("RowsThatStraddlePacks", "scale: [2, 3]", {2, 21, 3, 3},
                   {HalfPixel(6, 2), HalfPixel(9, 3)}),
    InterpolateRow("DecimalScale", "scale: 0.7", {1, 2, 10}, {HalfPixel(7, 0.7F)}),
    InterpolateRow("Volume", "scale: [2, 1, 0.5]", {2, 2, 3, 4, 7},
                   {HalfPixel(6, 2), HalfPixel(4, 1), HalfPixel(3, 0.5)}),
    InterpolateRow("AlignCorners", "size: [1, 11] coordinates: ALIGN_CORNERS", kPicture,
                   {Evenly(1, 0, 4), Evenly(11, 0, 5)}),
    InterpolateRow("Asymmetric", "scale: 2 coordinates: ASYMMETRIC", {2, 3, 4},
                   {Evenly(8, 0, 3.5)}),
    InterpolateRow("Symmetric", "scale: 0.5 coordinates: HALF_PIXEL_SYMMETRIC", {2, 3, 7},
                   {Evenly(3, 1, 5)}),
    InterpolateRow("PyTorch", "size: [1, 3] coordinates: PYTORCH_HALF_PIXEL", kPicture,
                   {Picking({0}), HalfPixel(3, 0.5)}),
    InterpolateRow("Cubic", "scale: [1.5, 3] mode: CUBIC", {2, 3, 6, 2},
                   {HalfPixel(9, 1.5, KeysCubic(-0.75)), HalfPixel(6, 3, KeysCubic(-0.75))}),
    InterpolateRow("CubicInside",
                   "scale: 2 mode: CUBIC cubic_coefficient: -0.5 exclude_outside: true", {2, 3, 5},
                   {HalfPixel(10, 2, KeysCubic(-0.5), true)}),
    InterpolateRow(
        "Antialias", "scale: [0.375, 2] antialias: true", {1, 3, 17, 3},
        {HalfPixel(6, 0.375, [](double d) { return Triangle(d * 0.375); }), HalfPixel(6, 2)}),
    NearestRow("FLOOR", {0, 0, 0, 0, 1, 1, 1, 1}),
    NearestRow("CEIL", {0, 1, 1, 1, 1, 1, 1, 1}),
    NearestRow("ROUND_PREFER_FLOOR", {0, 0, 0, 1, 1, 1, 1, 1}),
    NearestRow("ROUND_PREFER_CEIL", {0, 0, 1, 1, 1, 1, 1, 1}),
    InterpolateRow("NearestShrinks", "mode: NEAREST size: 3", {2, 3, 9}, {Picking({1, 4, 7})}),
    {"LikeASecondBottom",
     "type: 'Interpolate'",
     {Reals(kPicture), kSevenByNine},
     ResampledBy({HalfPixel(7, 7 / 5.0), HalfPixel(9, 1.5)})},

    {"InterpBySize",
     "type: 'Interp' interp_param { height: 13 width: 4 }",
     {Reals(kPicture)},
     ResampledBy({Evenly(13, 0, 4), Evenly(4, 0, 5)})},
    {"InterpOfOnePixel",
     "type: 'Interp' interp_param { height: 3 width: 1 }",
     {Reals({2, 3, 1, 4})},
     ResampledBy({Picking({0, 0, 0}), Picking({0})})},
    {"InterpZooms",
     "type: 'Interp' interp_param { zoom_factor: 3 }",
     {Reals(kPicture)},
     ResampledBy({Evenly(13, 0, 4), Evenly(16, 0, 5)})},
    {"InterpCutsAndShrinks",
     "type: 'Interp' interp_param { shrink_factor: 3 pad_beg: -1 pad_end: -2 }",
     {Reals({1, 2, 10, 14})},
     ResampledBy({Evenly(3, 1, 7), Evenly(4, 1, 11)})},
    {"InterpLikeASecondBottom",
     "type: 'Interp'",
     {Reals(kPicture), kSevenByNine},
     ResampledBy({Evenly(7, 0, 4), Evenly(9, 0, 5)})},
    {"Upsample",
     "type: 'Upsample' upsample_param { scale_h: 3 scale_w: 2 }",
     {Reals({2, 8, 2, 3})},
     ResampledBy({Picking({0, 0, 0, 1, 1, 1}), Picking({0, 0, 1, 1, 2, 2})})},
    {"Unpool",
     "type: 'Upsample' upsample_param { upsample_h: 5 upsample_w: 7 }",
     {Reals({1, 2, 3, 3}), Given({1, 2, 3, 3}, kUnpoolPlaces)},
     [](const Tensors& in, const Tensors&) {
       Tensor y = Tensor::OfShape({1, 2, 5, 7});
       for (size_t i = 0; i < kUnpoolPlaces.size(); ++i)
         y.values[i / 9 * 35 + static_cast<size_t>(kUnpoolPlaces[i])] = in[0].values[i];
       return Tensors{y};
     }},
};

}  // namespace

INSTANTIATE_LAYER_TESTS(Resampling, kResamplingCases);

TEST(ResamplingLayers, AnInfinityStaysInItsPixels) {
  TestNet net(ParseNet("layer { type: 'Input' top: 'x' input_param { shape { dim: [1, 1, 3] } } }"
                       "layer { type: 'Interpolate' bottom: 'x' top: 'y' interpolate_param {"
                       "  size: 5 coordinates: ALIGN_CORNERS } }"),
              Yardstick());
  SetData(net.blob("x"), {1, 3, HUGE_VAL});
  net.Forward();
  EXPECT_EQ(DataOf(net.blob("y")), (Values{1, 2, 3, HUGE_VAL, HUGE_VAL}));
}

TEST(ResamplingLayers, RefuseBadSettings) {
  const auto with = [](const string& settings) {
    return "type: 'Interpolate' interpolate_param { " + settings + " }";
  };
  ExpectRefused({
      {with(""), {kPicture}, "in one way"},
      {with("scale: 2 size: 4"), {kPicture}, "in one way"},
      {with("scale: 2"), {{2, 3}}, "an axis of pixels"},
      {with("scale: [2, 2, 2]"), {kPicture}, "3 values of scale"},
      {with("scale: 0.1"), {kPicture}, "cannot have 0 pixels"},
      {with("scale: nan"), {kPicture}, "scale is nan"},
      {with("size: 4000000000"), {kPicture}, "axis 2 of its top cannot have"},
      {with("scale: 2 cubic_coefficient: inf"), {kPicture}, "must be finite"},
      {with(""), {kPicture, {2, 3, 4}}, "as many axes"},
  });
}

}  // namespace caffe

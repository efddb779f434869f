// Layers that give their bottom other spatial sizes.
#include <cmath>

#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/interp_layer.hpp"
#include "caffe/layers/interpolate_layer.hpp"
#include "caffe/layers/upsample_layer.hpp"
#include "caffe/ops/pooling/interpolate.hpp"
#include "caffe/ops/pooling/unpool.hpp"

namespace caffe {

using core::Interpolate;

/// Sets the top to bottom 0, resampled to the shape `top` by one op for each spatial axis.
static void EmitResampling(core::Lowering& layer, const core::Shape& top,
                           const std::function<Interpolate(int axis)>& op_for) {
  core::ValueId y = layer.Bottom();
  core::Shape shape = layer.BottomShape();
  // The last axis cannot be done in vectors, so it is done while the tensor is small.
  const bool shrinks = top.count() < shape.count();
  for (int step = 2; step < shape.rank(); ++step) {
    const int axis = shrinks ? step : shape.rank() + 1 - step;
    shape[axis] = top[axis];
    y = layer.Emit(op_for(axis), {y}, shape);
  }
  layer.SetTop(0, y);
}

/// The first and the last result lie on the first and the last source.
static Interpolate::Positions AlignedCorners(double sources, double results) {
  return {.numerator = sources - 1, .denominator = std::max(results - 1, 1.0)};
}

/// The value for `axis` of a setting that is given once, or once for each spatial axis.
template <typename Values>
static auto SpatialValue(const core::Lowering& layer, const char* name, const Values& values,
                         int axis) {
  if (values.size() == 1) return values[0];
  if (values.size() == layer.BottomShape().rank() - 2) return values[axis - 2];
  throw Error("there are ", values.size(), " values of ", name, " but ", layer.DescribeBottom(),
              "; give one for all spatial axes, or one for each");
}

static core::Shape InterpolatedShape(const core::Lowering& layer) {
  const InterpolateParameter& p = layer.param().interpolate_param();
  core::Shape top = layer.BottomShape();
  if (top.rank() < 3 || top.pixels() == 0) {
    throw Error(layer.DescribeBottom(), "; it needs a batch, channels and an axis of pixels");
  }
  const bool by_bottom = layer.bottom_count() == 2;
  if (int{p.scale_size() > 0} + int{p.size_size() > 0} + int{by_bottom} != 1) {
    throw Error("give the top's size in one way: by scale, by size, or by a second bottom");
  }
  if (by_bottom && layer.BottomShape(1).rank() != top.rank()) {
    throw Error(layer.DescribeBottom(1), " but ", layer.DescribeBottom(0),
                "; they need as many axes");
  }
  for (int axis = 2; axis < top.rank(); ++axis) {
    double size = by_bottom ? static_cast<double>(layer.BottomShape(1)[axis]) : 0;
    if (p.size_size() > 0) size = SpatialValue(layer, "size", p.size(), axis);
    if (p.scale_size() > 0) {
      const double scale = SpatialValue(layer, "scale", p.scale(), axis);
      size = scale * static_cast<double>(top[axis]);
      // Rounding to fp32 makes 0.7 of 10 pixels 7, though the float is a little less than 0.7.
      if (size != std::floor(size)) size = std::floor(static_cast<float>(size));
    }
    if (!(size >= 1 && size <= std::numeric_limits<int>::max())) {
      throw Error(layer.DescribeBottom(), ", and axis ", axis, " of its top cannot have ", size,
                  " pixels");
    }
    top[axis] = static_cast<int64_t>(size);
  }
  return top;
}

/// `by_scale` multiplies by the inverse of the scale, and does nothing else.
static Interpolate::Positions SourcePositions(InterpolateParameter::Coordinates coordinates,
                                              Interpolate::Positions by_scale, double sources,
                                              double results) {
  using P = InterpolateParameter;
  if (coordinates == P::ALIGN_CORNERS) return AlignedCorners(sources, results);
  if (coordinates == P::ASYMMETRIC) return by_scale;
  if (coordinates == P::PYTORCH_HALF_PIXEL && results == 1) return {};
  // A top whose size was rounded down covers less than the whole bottom.
  const double uncovered = sources - results * by_scale.numerator / by_scale.denominator;
  const double margin = coordinates == P::HALF_PIXEL_SYMMETRIC ? uncovered / 2 : 0;
  return {0.5, by_scale.numerator, by_scale.denominator, margin - 0.5};
}

/// What to add to a position so that rounding it down gives this rounding.
static double RoundingOffset(InterpolateParameter::Rounding rounding) {
  // A position this near the middle between two pixels is a tie, as it is in ONNX Runtime.
  constexpr double kTie = 1e-6, kJustUnderOne = 1 - 0x1p-30;
  if (rounding == InterpolateParameter::FLOOR) return 0;
  if (rounding == InterpolateParameter::CEIL) return kJustUnderOne;
  return rounding == InterpolateParameter::ROUND_PREFER_CEIL ? 0.5 + kTie : 0.5 - kTie;
}

static void LowerInterpolate(core::Lowering& layer) {
  const InterpolateParameter& p = layer.param().interpolate_param();
  if (!std::isfinite(p.cubic_coefficient()))
    throw Error("cubic_coefficient is ", p.cubic_coefficient(), "; it must be finite");
  const core::Shape x = layer.BottomShape(), top = InterpolatedShape(layer);
  EmitResampling(layer, top, [&](int axis) {
    const auto sources = static_cast<double>(x[axis]), results = static_cast<double>(top[axis]);
    const bool nearest = p.mode() == InterpolateParameter::NEAREST;
    Interpolate::Positions by_scale{.numerator = sources, .denominator = results};
    if (p.scale_size() > 0) {
      by_scale = {.denominator = SpatialValue(layer, "scale", p.scale(), axis)};
    } else if (nearest) {
      // ONNX Runtime holds the scale as a float, which decides between two equally near pixels.
      by_scale = {.denominator = static_cast<float>(results / sources)};
    }
    Interpolate op{axis, 0, static_cast<int>(x[axis]),
                   SourcePositions(p.coordinates(), by_scale, sources, results),
                   Interpolate::Filter::kNearest};
    if (nearest) {
      op.positions.offset += RoundingOffset(p.rounding());
      return op;
    }
    const bool cubic = p.mode() == InterpolateParameter::CUBIC;
    op.filter = cubic ? Interpolate::Filter::kCubic : Interpolate::Filter::kLinear;
    op.cubic_coefficient = p.cubic_coefficient();
    if (p.antialias()) op.stretch = std::max(by_scale.numerator / by_scale.denominator, 1.0);
    op.exclude_outside = p.exclude_outside();
    return op;
  });
}

/// Bottom 0 with that height and width. Throws Error if a blob cannot have them.
static core::Shape ResizedBottom(const core::Lowering& layer, int64_t height, int64_t width) {
  const core::Shape x = layer.BottomShape();
  if (x.pixels() == 0) throw Error(layer.DescribeBottom(), ", which has no pixels");
  if (height < 1 || width < 1 || std::max(height, width) > std::numeric_limits<int>::max()) {
    throw Error(layer.DescribeBottom(), ", and its top cannot be ", height, " high and ", width,
                " wide");
  }
  return {x[0], x[1], height, width};
}

/// The top's size along `axis`, where `sources` pixels of the bottom are left after cutting.
static int64_t InterpSize(const core::Lowering& layer, int axis, int64_t sources) {
  const InterpParameter& p = layer.param().interp_param();
  const bool by_size = p.has_height() || p.has_width();
  const bool by_factor = p.has_zoom_factor() || p.has_shrink_factor();
  const bool by_bottom = layer.bottom_count() == 2;
  if (int{by_size} + int{by_factor} + int{by_bottom} != 1 || p.has_height() != p.has_width()) {
    throw Error(
        "give the top's size in one way: by height and width, by zoom_factor or "
        "shrink_factor, or by a second bottom");
  }
  if (by_size) return axis == 2 ? p.height() : p.width();
  if (by_bottom) {
    if (layer.BottomShape(1).rank() != 4)
      throw Error(layer.DescribeBottom(1), "; it needs four axes");
    return layer.BottomShape(1)[axis];
  }
  if (p.zoom_factor() < 1 || p.shrink_factor() < 1) {
    throw Error("zoom_factor is ", p.zoom_factor(), " and shrink_factor ", p.shrink_factor(),
                "; both must be at least 1");
  }
  return (sources - 1) / p.shrink_factor() * p.zoom_factor() + 1;
}

static void LowerInterp(core::Lowering& layer) {
  const InterpParameter& p = layer.param().interp_param();
  RequireImageBottom(layer);
  const int64_t change = int64_t{p.pad_beg()} + p.pad_end();
  const int64_t rows = layer.BottomShape()[2] + change, columns = layer.BottomShape()[3] + change;
  if (p.pad_beg() > 0 || p.pad_end() > 0 || rows < 1 || columns < 1) {
    throw Error("pad_beg is ", p.pad_beg(), ", pad_end is ", p.pad_end(), " and ",
                layer.DescribeBottom(), "; they must be 0 or less, and leave some pixels");
  }
  const core::Shape top =
      ResizedBottom(layer, InterpSize(layer, 2, rows), InterpSize(layer, 3, columns));
  EmitResampling(layer, top, [&](int axis) {
    const auto sources = static_cast<int>(axis == 2 ? rows : columns);
    return Interpolate{axis, -p.pad_beg(), sources,
                       AlignedCorners(sources, static_cast<double>(top[axis])),
                       Interpolate::Filter::kLinear};
  });
}

static core::Shape UpsampledShape(const core::Lowering& layer) {
  const UpsampleParameter& p = layer.param().upsample_param();
  if (p.has_upsample_h() != p.has_upsample_w())
    throw Error("give both upsample_h and upsample_w, or neither");
  if (p.has_upsample_h()) return ResizedBottom(layer, p.upsample_h(), p.upsample_w());
  if (p.has_scale_h() != p.has_scale_w() || (p.has_scale_h() && p.has_scale())) {
    throw Error("give either scale, or both scale_h and scale_w");
  }
  if (layer.bottom_count() == 1 && !p.has_scale() && !p.has_scale_h()) {
    throw Error("scale is missing, and the forks' defaults differ; give it");
  }
  if (!(p.scale() >= 1 && p.scale() <= 1 << 24) || p.scale() != std::floor(p.scale())) {
    throw Error("scale is ", p.scale(), "; it must be a whole number from 1 on");
  }
  const auto size = [&](int axis, int64_t own_scale, bool shorter) {
    const int64_t scale = p.has_scale_h() ? own_scale : static_cast<int64_t>(p.scale());
    if (shorter && (scale != 2 || layer.bottom_count() == 1)) {
      throw Error(
          "pad_out_h and pad_out_w need a mask and a scale of 2; give upsample_h and upsample_w");
    }
    return layer.BottomShape()[axis] * scale - int{shorter};
  };
  return ResizedBottom(layer, size(2, p.scale_h(), p.pad_out_h()),
                       size(3, p.scale_w(), p.pad_out_w()));
}

static void LowerUpsample(core::Lowering& layer) {
  RequireImageBottom(layer);
  RequireOneBottomShape(layer);
  const core::Shape top = UpsampledShape(layer);
  if (layer.bottom_count() == 2) {
    return layer.SetTop(0, layer.Emit(core::Unpool{}, {layer.Bottom(0), layer.Bottom(1)}, top));
  }
  EmitResampling(layer, top, [&](int axis) {
    const int64_t sources = layer.BottomShape()[axis], scale = top[axis] / sources;
    if (top[axis] % sources != 0) {
      throw Error(layer.DescribeBottom(), " and the top ", top,
                  "; without a mask as the second bottom, its sizes must be whole multiples");
    }
    const Interpolate::Positions positions{.denominator = static_cast<double>(scale)};
    return Interpolate{axis, 0, static_cast<int>(sources), positions,
                       Interpolate::Filter::kNearest};
  });
}

REGISTER_OP_LAYER_CLASS(Interpolate, LowerInterpolate);
REGISTER_OP_LAYER_CLASS(Interp, LowerInterp);
REGISTER_OP_LAYER_CLASS(Upsample, LowerUpsample);

}  // namespace caffe

// Layers that give images another height and width.
#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/interp_layer.hpp"
#include "caffe/layers/upsample_layer.hpp"
#include "caffe/ops/pooling/resample.hpp"

namespace caffe {

using core::ResampleAxis;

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
  const auto axis = [&](int64_t sources, int64_t results) {
    return ResampleAxis::Bilinear(-p.pad_beg(), static_cast<int>(sources),
                                  static_cast<int>(results));
  };
  const core::Resample op{axis(rows, top[2]), axis(columns, top[3])};
  layer.SetTop(0, layer.Emit(op, {layer.Bottom()}, top));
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
  const auto axis = [&](int index) {
    const int64_t sources = layer.BottomShape()[index];
    if (top[index] % sources != 0) {
      throw Error(layer.DescribeBottom(), " and the top ", top,
                  "; without a mask as the second bottom, its sizes must be whole multiples");
    }
    return ResampleAxis::Nearest(static_cast<int>(sources), static_cast<int>(top[index]));
  };
  layer.SetTop(0, layer.Emit(core::Resample{axis(2), axis(3)}, {layer.Bottom()}, top));
}

REGISTER_OP_LAYER(Interp, LowerInterp);
REGISTER_OP_LAYER(Upsample, LowerUpsample);

}  // namespace caffe

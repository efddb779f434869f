#include "caffe/layers/pooling_layer.hpp"

#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/window_settings.hpp"
#include "caffe/ops/pooling/stochastic_pooling.hpp"

namespace caffe {

/// Throws unless a setting is given in at most one of its two forms, and in full.
static void RequireOneForm(const char* name, bool has_both, const char* prefix, bool has_h,
                           bool has_w) {
  if (has_h == has_w && !(has_both && has_h)) return;
  throw Error("give either ", name, ", or both ", prefix, "_h and ", prefix, "_w");
}

core::PoolAxis CheckedPoolAxis(int64_t kernel, int64_t stride, int64_t pad, int64_t size) {
  if (kernel == 0) throw Error("kernel_size is 0 or missing; it must be at least 1");
  if (stride == 0) throw Error("stride is 0; it must be at least 1");
  if (pad >= kernel) throw Error("pad is ", pad, "; it must be less than the kernel's ", kernel);
  if (size + 2 * pad + kernel + stride > std::numeric_limits<int>::max()) {
    throw Error("a kernel of ", kernel, " with stride ", stride, " and pad ", pad, " is too large");
  }
  return {static_cast<int>(kernel), static_cast<int>(stride), static_cast<int>(pad)};
}

core::PoolGeometry ReadPoolGeometry(const PoolingParameter& p, const core::Shape& image) {
  RequireOneForm("kernel_size", p.has_kernel_size(), "kernel", p.has_kernel_h(), p.has_kernel_w());
  RequireOneForm("stride", p.has_stride(), "stride", p.has_stride_h(), p.has_stride_w());
  RequireOneForm("pad", p.has_pad(), "pad", p.has_pad_h(), p.has_pad_w());
  const auto axis = [&](uint32_t kernel, uint32_t stride, uint32_t pad, int64_t size) {
    if (!p.has_kernel_h()) kernel = p.kernel_size();
    if (!p.has_stride_h()) stride = p.stride();
    if (!p.has_pad_h()) pad = p.pad();
    if (pad != 0 && p.pool() == PoolingParameter::STOCHASTIC) {
      throw Error("pad is ", pad, ", but STOCHASTIC pooling takes none");
    }
    if (!p.global_pooling()) return CheckedPoolAxis(kernel, stride, pad, size);
    if (p.has_kernel_size() || p.has_kernel_h() || stride != 1 || pad != 0) {
      throw Error("global_pooling takes no kernel_size, stride or pad");
    }
    if (size == 0) throw Error("the ", image, " input has no pixels to pool");
    return core::PoolAxis{static_cast<int>(size), 1, 0};
  };
  return {axis(p.kernel_h(), p.stride_h(), p.pad_h(), image[2]),
          axis(p.kernel_w(), p.stride_w(), p.pad_w(), image[3])};
}

core::ValueId Pool(core::Lowering& layer, core::ValueId x, PoolingParameter::PoolMethod method,
                   const core::PoolGeometry& geometry, const core::Shape& pooled) {
  const std::vector<core::Result> with_places = {{pooled}, {pooled, core::DType::kI32, true}};
  if (method == PoolingParameter::AVE) return layer.Emit(core::AveragePool{geometry}, {x}, pooled);
  if (method == PoolingParameter::MAX) {
    const bool has_mask = layer.top_count() == 2;
    const auto results = layer.EmitAll(core::MaxPool{geometry, has_mask}, {x}, with_places);
    if (has_mask) layer.SetTop(1, layer.Map(core::PoolMask{}, {results[core::MaxPool::kArgmax]}));
    return results[core::MaxPool::kY];
  }
  if (!layer.training()) return layer.Emit(core::ExpectedPool{geometry}, {x}, pooled);
  const core::StochasticPool pool{geometry, layer.NewRandomStream()};
  return layer.EmitAll(pool, {x, layer.RandomKey()}, with_places).front();
}

static void LowerPooling(core::Lowering& layer) {
  const PoolingParameter& p = layer.param().pooling_param();
  if (p.has_kernel_shape() || p.has_stride_shape() || p.has_pad_shape()) {
    throw Error("kernel_shape, stride_shape and pad_shape are for the type NdPooling");
  }
  const bool round_up =
      p.has_ceil_mode() ? p.ceil_mode() : p.round_mode() == PoolingParameter::CEIL;
  if (p.has_round_mode() && round_up != (p.round_mode() == PoolingParameter::CEIL)) {
    throw Error("ceil_mode and round_mode disagree; give one of them");
  }
  RequireImageBottom(layer);
  const core::PoolGeometry geometry = ReadPoolGeometry(p, layer.BottomShape());
  const core::Shape top = geometry.OutputShape(layer.BottomShape(), round_up);
  layer.SetTop(0, Pool(layer, layer.Bottom(), p.pool(), geometry, top));
}

REGISTER_OP_LAYER_CLASS(Pooling, LowerPooling);

}  // namespace caffe

#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/nd_pooling_layer.hpp"
#include "caffe/layers/window_settings.hpp"

namespace caffe {

std::vector<core::PoolAxis> ReadNdWindows(const PoolingParameter& p, const core::Shape& x) {
  if (p.has_kernel_size() || p.has_kernel_h() || p.has_kernel_w() || p.has_stride() ||
      p.has_stride_h() || p.has_stride_w() || p.has_pad() || p.has_pad_h() || p.has_pad_w() ||
      p.has_round_mode() || p.has_ceil_mode()) {
    throw Error("its windows come from kernel_shape, stride_shape and pad_shape alone");
  }
  if (p.global_pooling() == p.has_kernel_shape())
    throw Error("give either kernel_shape or global_pooling");
  const int rank = x.rank() - 2;
  const auto setting = [&](const char* name, const BlobShape& given, int axis, int64_t fallback) {
    if (given.dim_size() == 0) return fallback;
    if (given.dim_size() != rank) {
      throw Error(name, " has ", given.dim_size(), " values for the ", rank, " spatial axes of ",
                  x);
    }
    const int64_t value = given.dim(axis);
    if (value < 0 || value > std::numeric_limits<int>::max())
      throw Error(name, " holds ", value, ", which is out of range");
    return value;
  };
  std::vector<core::PoolAxis> windows(rank);
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t size = x[axis + 2];
    windows[axis] = CheckedPoolAxis(
        setting("kernel_shape", p.kernel_shape(), axis, p.global_pooling() ? size : 0),
        setting("stride_shape", p.stride_shape(), axis, 1),
        setting("pad_shape", p.pad_shape(), axis, 0), size);
  }
  return windows;
}

// Maxima and means are separable: the last two axes are pooled as an image, then each other one.
static void EmitNdPooling(core::Lowering& layer, PoolingParameter::PoolMethod method,
                          const std::vector<core::PoolAxis>& windows, bool round_up) {
  if (method == PoolingParameter::STOCHASTIC) throw Error("pool is STOCHASTIC; use MAX or AVE");
  core::Shape shape = layer.BottomShape();
  const int last = shape.rank() - 1;
  core::ValueId y = layer.Bottom();
  for (int axis = std::max(last - 1, 2); axis >= 2; --axis) {
    const bool with_last = axis == last - 1;
    const core::PoolGeometry geometry{windows[axis - 2],
                                      with_last ? windows.back() : core::PoolAxis{1, 1, 0}};
    const core::Shape image = shape.Slice(0, axis + 1).Join({shape.count(axis + 1)});
    const core::Shape pooled = geometry.OutputShape(image, round_up);
    y = Pool(layer, layer.Reshaped(y, image), method, geometry, pooled);
    shape[axis] = pooled[axis];
    if (with_last) shape[last] = pooled[last];
  }
  layer.SetTop(0, layer.Reshaped(y, shape));
}

static void LowerNdPooling(core::Lowering& layer) {
  const PoolingParameter& p = layer.param().pooling_param();
  if (layer.BottomShape().rank() < 3)
    throw Error(layer.DescribeBottom(), "; it needs a batch, channels and a spatial axis");
  EmitNdPooling(layer, p.pool(), ReadNdWindows(p, layer.BottomShape()), /*round_up=*/false);
}

static void LowerPooling3D(core::Lowering& layer) {
  const Pooling3DParameter& p = layer.param().pooling3d_param();
  RequireVideoBottom(layer);
  const core::Shape x = layer.BottomShape();
  EmitNdPooling(layer, p.pool(),
                {CheckedPoolAxis(p.kernel_depth(), p.temporal_stride(), p.temporal_pad(), x[2]),
                 CheckedPoolAxis(p.kernel_size(), p.stride(), p.pad(), x[3]),
                 CheckedPoolAxis(p.kernel_size(), p.stride(), p.pad(), x[4])},
                /*round_up=*/true);
}

REGISTER_OP_LAYER_CLASS(NdPooling, LowerNdPooling);
REGISTER_LAYER_TYPE(Pooling3D, LowerPooling3D, {.bottoms = 1, .tops = 1});

}  // namespace caffe

#include "caffe/net/auto_crop.hpp"

#include <cmath>

#include "caffe/error.hpp"

namespace caffe::core {
namespace {

/// Along one axis: the centre of a layer's first window, and the distance to the next.
struct WindowCentres {
  double first = 0, stride = 1;
};

WindowCentres CentresOf(const ConvolutionParameter& p, int axis) {
  const auto of = [&](const auto& list, uint32_t height, uint32_t width,
                      double fallback) -> double {
    if (!list.empty()) return list[std::min(axis, list.size() - 1)];
    return height + width > 0 ? (axis == 0 ? height : width) : fallback;
  };
  const double span =
      (of(p.kernel_size(), p.kernel_h(), p.kernel_w(), 1) - 1) * of(p.dilation(), 0, 0, p.hole());
  return {span / 2 - of(p.pad(), p.pad_h(), p.pad_w(), 0),
          of(p.stride(), p.stride_h(), p.stride_w(), 1)};
}

WindowCentres CentresOf(const PoolingParameter& p, int axis) {
  const auto of = [&](uint32_t both, uint32_t height, uint32_t width) -> double {
    return height + width > 0 ? (axis == 0 ? height : width) : both;
  };
  return {
      (of(p.kernel_size(), p.kernel_h(), p.kernel_w()) - 1) / 2 - of(p.pad(), p.pad_h(), p.pad_w()),
      of(p.stride(), p.stride_h(), p.stride_w())};
}

}  // namespace

void CropAligner::Visit(LayerParameter& layer) {
  if (layer.bottom().empty()) return;
  Grid grid = grids_[layer.bottom(0)];
  const bool aligns =
      layer.type() == "AutoCrop" && layer.bottom_size() == 2 && layer.crop_param().offset().empty();
  for (int axis = 0; axis < 2; ++axis) {
    auto& [origin, step] = grid[axis];
    if (aligns) {
      const Axis wanted = grids_[layer.bottom(1)][axis];
      const double offset = std::round((wanted.origin - origin) / step);
      if (!(std::abs(wanted.step / step - 1) < 1e-6) || !(offset >= 0 && offset < INT32_MAX)) {
        throw Error("its bottoms do not line up: in the input, the pixels of \"", layer.bottom(0),
                    "\" start at ", origin, " and are ", step, " apart, and those of \"",
                    layer.bottom(1), "\" start at ", wanted.origin, " and are ", wanted.step,
                    " apart");
      }
      layer.mutable_crop_param()->add_offset(static_cast<uint32_t>(offset));
      origin += offset * step;
    } else if (layer.type() == "Deconvolution") {
      const WindowCentres centres = CentresOf(layer.convolution_param(), axis);
      step /= centres.stride;
      origin -= centres.first * step;
    } else if (layer.has_convolution_param() || layer.has_pooling_param()) {
      const WindowCentres centres = layer.has_pooling_param()
                                        ? CentresOf(layer.pooling_param(), axis)
                                        : CentresOf(layer.convolution_param(), axis);
      origin += centres.first * step;
      step *= centres.stride;
    } else if (const auto& offsets = layer.crop_param().offset(); !offsets.empty()) {
      origin += offsets[std::max(offsets.size() - 2 + axis, 0)] * step;
    }
  }
  for (const std::string& top : layer.top()) grids_[top] = grid;
}

}  // namespace caffe::core

// The layers of the R-CNN family that take regions of interest.
#include "caffe/detection/ops/regions.hpp"
#include "caffe/layers/box_annotator_ohem_layer.hpp"
#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/psroi_pooling_layer.hpp"
#include "caffe/layers/roi_pooling_layer.hpp"

namespace caffe {

/// How many regions bottom 1 holds, for pooling the images of bottom 0 at that scale.
static int64_t CountRegions(const core::Lowering& layer, float spatial_scale) {
  RequireImageBottom(layer);
  if (!(spatial_scale > 0 && std::isfinite(spatial_scale))) {
    throw Error("spatial_scale is ", spatial_scale, " or missing; it must be positive");
  }
  const core::Shape regions = layer.BottomShape(1);
  if (regions.count(1) != core::kRoiSize) {
    throw Error(layer.DescribeBottom(1),
                "; each region needs five numbers: its image, x1, y1, x2 and y2");
  }
  return regions[0];
}

static void LowerROIPooling(core::Lowering& layer) {
  const ROIPoolingParameter& p = layer.param().roi_pooling_param();
  if (p.pooled_h() == 0 || p.pooled_w() == 0) {
    throw Error("pooled_h is ", p.pooled_h(), " and pooled_w ", p.pooled_w(),
                "; both must be at least 1");
  }
  const core::Shape top{CountRegions(layer, p.spatial_scale()), layer.BottomShape().channels(),
                        p.pooled_h(), p.pooled_w()};
  const auto results =
      layer.EmitAll(core::RoiMaxPool{p.spatial_scale()}, {layer.Bottom(0), layer.Bottom(1)},
                    {{top}, {top, core::DType::kI32, true}});
  layer.SetTop(0, results[core::RoiMaxPool::kY]);
}

static void LowerPSROIPooling(core::Lowering& layer) {
  const PSROIPoolingParameter& p = layer.param().psroi_pooling_param();
  const int64_t regions = CountRegions(layer, p.spatial_scale());
  const int64_t channels = layer.BottomShape().channels(), side = p.group_size();
  if (p.output_dim() < 1 || side < 1 || channels % (side * side) != 0 ||
      channels / (side * side) != p.output_dim()) {
    throw Error("output_dim is ", p.output_dim(), ", group_size is ", side, " and ",
                layer.DescribeBottom(), "; it needs output_dim x group_size x group_size channels");
  }
  layer.SetTop(0, layer.Emit(core::PsRoiPool{p.spatial_scale()}, {layer.Bottom(0), layer.Bottom(1)},
                             {regions, p.output_dim(), side, side}));
}

static void LowerBoxAnnotatorOHEM(core::Lowering& layer) {
  using core::HardestRois;
  const BoxAnnotatorOHEMParameter& p = layer.param().box_annotator_ohem_param();
  if (p.roi_per_img() == 0) throw Error("roi_per_img is 0 or missing; it must be at least 1");
  const core::Shape regions = layer.BottomShape(HardestRois::kRegions);
  if (regions.channels() != core::kRoiSize) {
    throw Error(layer.DescribeBottom(),
                "; regions need five channels: their image, x1, y1, x2 and y2");
  }
  std::vector<core::ValueId> inputs = {layer.Bottom()};
  for (int i = 1; i < layer.bottom_count(); ++i) {
    const core::Shape shape = layer.BottomShape(i);
    const int64_t each = i == HardestRois::kWeights ? shape.channels() : 1;
    if (shape.batch() != regions.batch() || shape.count(1) != each * regions.pixels()) {
      throw Error(layer.DescribeBottom(i), " but ", layer.DescribeBottom(), "; it needs ", each,
                  " for each region");
    }
    inputs.push_back(layer.Bottom(i));
  }
  const auto results = layer.EmitAll(
      HardestRois{p.roi_per_img(), p.ignore_label()}, inputs,
      {{layer.BottomShape(HardestRois::kLabels)}, {layer.BottomShape(HardestRois::kWeights)}});
  layer.SetTop(0, results[0]);
  layer.SetTop(1, results[1]);
}

REGISTER_OP_LAYER_CLASS(BoxAnnotatorOHEM, LowerBoxAnnotatorOHEM);
REGISTER_OP_LAYER_CLASS(PSROIPooling, LowerPSROIPooling);
REGISTER_OP_LAYER_CLASS(ROIPooling, LowerROIPooling);

}  // namespace caffe

#include "caffe/data/pipeline/setup.hpp"
#include "caffe/detection/ops/yolo_loss.hpp"
#include "caffe/layers/common_lowering.hpp"

namespace caffe {

static void ReadYoloAnchors(const Yolov3Parameter& p, core::YoloErrors& op) {
  op.all_anchors = p.biases_size() / 2;
  if (p.biases_size() % 2 != 0 || op.all_anchors > op.kMostAnchors) {
    throw Error("biases has ", p.biases_size(), " values; it needs two for each of at most ",
                op.kMostAnchors, " anchors");
  }
  if (p.mask_size() != op.anchors)
    throw Error("mask is given ", p.mask_size(), " times, but num is ", op.anchors);
  const double cell = core::PositiveSize("anchors_scale", p.anchors_scale());
  for (int i = 0; i < p.biases_size(); ++i) {
    op.sizes[i / 2][i % 2] = static_cast<float>(core::RequirePositive("biases", p.biases(i)) /
                                                cell / (i % 2 == 0 ? op.columns : op.rows));
  }
  for (int i = 0; i < op.anchors; ++i) {
    if (std::cmp_greater_equal(p.mask(i), op.all_anchors))
      throw Error("mask names anchor ", p.mask(i), ", but biases has only ", op.all_anchors);
    op.mask[i] = static_cast<int>(p.mask(i));
  }
}

/// MobileNet-YOLO's loss: the sum of the squared errors, over the images. As in Darknet, its
/// gradient is the errors themselves.
static void LowerYolov3(core::Lowering& layer) {
  constexpr int kObjectValues = 5;
  const Yolov3Parameter& p = layer.param().yolov3_param();
  RequireImageBottom(layer);
  const core::Shape x = layer.BottomShape(), objects = layer.BottomShape(1);
  const int anchors = core::PositiveSize("num", p.num(), core::YoloErrors::kMostAnchors);
  const int classes = core::PositiveSize("num_class", p.num_class());
  if (const int64_t needed = anchors * (int64_t{classes} + core::YoloErrors::kFirstClass);
      x[1] != needed) {
    throw Error(layer.DescribeBottom(), ", but num and num_class need ", needed, " channels");
  }
  if (objects.batch() != x[0] || objects.count(1) % kObjectValues != 0) {
    throw Error(layer.DescribeBottom(1), "; each of the ", x[0], " images needs rows of five ",
                "numbers, as AnnotatedData gives with yolo_data_type: 1");
  }
  core::YoloErrors op{.images = static_cast<int>(x[0]),
                      .anchors = anchors,
                      .classes = classes,
                      .rows = static_cast<int>(x[2]),
                      .columns = static_cast<int>(x[3]),
                      .most_objects = static_cast<int>(objects.count(1) / kObjectValues),
                      .ignored_overlap = p.thresh(),
                      .box_scale = p.coord_scale(),
                      .object_scale = p.use_logic_gradient() ? p.object_scale() : 1,
                      .class_scale = p.class_scale(),
                      .through_sigmoid = p.use_logic_gradient()};
  ReadYoloAnchors(p, op);
  const auto found =
      layer.EmitAll(op, {Detached(layer, layer.Bottom()), layer.Bottom(1)}, {{x}, {x}});
  const Expr error = ElementsOf(layer, found[0]);
  const Expr loss = EmitSum(layer, error * error / std::max(op.images, 1), core::Extent::Of(x));
  layer.SetTop(0, WithGradient(layer, loss, layer.Bottom(), found[1]));
}

REGISTER_LAYER_TYPE(Yolov3, LowerYolov3, {.bottoms = 2, .tops = 1, .differentiable = 1},
                    /*is_loss=*/true);

}  // namespace caffe

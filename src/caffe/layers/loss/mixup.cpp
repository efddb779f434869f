#include "caffe/layers/common_lowering.hpp"
#include "caffe/ops/loss/targets.hpp"

namespace caffe {

static void CheckMixup(const MixupParameter& p) {
  constexpr float kMostAlpha = 1000;
  if (p.num_classes() == 0) throw Error("num_classes is 0 or missing; soft labels need it");
  if (!(p.probability() >= 0 && p.probability() <= 1))
    throw Error("probability is ", p.probability(), "; it must be from 0 to 1");
  const auto [least, most] = std::minmax({p.mixup_alpha(), p.cutmix_alpha()});
  if (least < 0 || most == 0 || most > kMostAlpha) {
    throw Error("mixup_alpha is ", p.mixup_alpha(), " and cutmix_alpha ", p.cutmix_alpha(),
                "; both must be from 0 to ", kMostAlpha, ", and one positive");
  }
}

/// From images and their labels or masks, it makes mixed images and soft labels. Tests mix nothing.
static void LowerMixup(core::Lowering& layer) {
  const MixupParameter& p = layer.param().mixup_param();
  CheckMixup(p);
  RequireImageBottom(layer);
  const core::Shape x = layer.BottomShape();
  const int64_t labels = layer.BottomShape(1).count();
  const bool masks = labels != x[0];
  if (masks && labels != x[0] * x.pixels()) {
    throw Error(layer.DescribeBottom(0), " and ", layer.DescribeBottom(1),
                "; there must be a label for each image, or for each pixel");
  }
  const core::OneHot one_hot{{x[0], p.num_classes(), masks ? x.pixels() : 1},
                             {p.has_ignore_label(), p.ignore_label()}};
  const core::Shape soft = core::Shape{x[0], p.num_classes()}.Join(x.Slice(2, masks ? 4 : 2));
  core::ValueId targets =
      layer.EmitAll(one_hot, {layer.Bottom(1)}, {{soft}, {.shape = soft, .optional = true}})
          .front();
  core::ValueId images = layer.Bottom();
  if (layer.training()) {
    const core::MixDraw draw{x[0],
                             x[2],
                             x[3],
                             p.mixup_alpha(),
                             p.cutmix_alpha(),
                             p.probability(),
                             layer.NewRandomStream()};
    const core::ValueId draws = layer.Emit(draw, {layer.RandomKey()}, {x[0], draw.kColumns});
    images = layer.Map(core::Mix{x[0], x[2], x[3]}, {images, draws});
    targets = layer.Map(core::Mix{x[0], x[2], masks ? x[3] : 0}, {targets, draws});
  }
  layer.SetTop(0, images);
  layer.SetTop(1, targets);
}

REGISTER_LAYER_TYPE(Mixup, LowerMixup, {.bottoms = 2, .tops = 2, .differentiable = 0});

}  // namespace caffe

#pragma once

#include "caffe/data/augment/augmentation.hpp"
#include "caffe/detection/data/objects.hpp"
#include "caffe/detection/data/resize_fit.hpp"
#include "caffe/detection/data/scene_math.hpp"

namespace caffe::core {

/// Augmentation's counterpart for the SSD fork's settings. An image is distorted, laid on a canvas,
/// cut by a sampler, resized, padded, cropped and mirrored, and its objects go with it.
class SceneAugmentation {
 public:
  /// Whether `param` has any of those settings.
  static bool Wanted(const TransformationParameter& param);

  /// Throws Error, naming the field, if the settings make no sense.
  SceneAugmentation(const TransformationParameter& param, Phase phase,
                    const AnnotatedDataParameter& samplers);

  /// Throws Error if the settings do not fit such an image.
  Framing Choose(const ImageShape& image, const Draw& draw, Objects objects) const;

 private:
  /// By axis, the image's pixels that are resized. They may reach beyond it.
  using View = std::array<Interval, 2>;

  void CheckDistortion() const;
  View ChooseView(const ImageShape& image, const Draw& draw, Objects& objects) const;
  Distortion ChooseDistortion(const ImageShape& image, const Draw& draw) const;
  Scene Head(const ImageShape& image, const ImageShape& output, const Draw& draw) const;
  /// Makes `objects`, which are shares of `whole`, those of `part`.
  void Follow(Objects& objects, const View& whole, const View& part) const;

  TransformationParameter param_;
  Phase phase_;
  AnnotatedDataParameter samplers_;
  /// Width and height; 0 for none.
  std::array<int, 2> crop_ = {};
};

}  // namespace caffe::core

#pragma once

#include "caffe/data/augment/draw.hpp"
#include "caffe/data/augment/random_resize.hpp"
#include "caffe/data/augment/warp_math.hpp"
#include "caffe/data/decode/sample.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

/// What becomes of one image. It is chosen from the image's shape alone, so before decoding.
struct Framing {
  /// Before padding and cropping.
  ImageShape resized;
  ImageShape output;
  /// Where the output starts in the resized image; negative within the padding.
  Point corner;
  /// The image is read at 1 / `reduction` of its size.
  int reduction = 1;
  /// The pixels that are read, in the image so reduced.
  Rect window;
  Warp warp;
  /// From a SceneAugmentation: a Scene with its tables, and what the output shows.
  std::vector<std::byte> scene;
  Objects objects;
};

/// The part of a TransformationParameter that decides sizes and makes random choices.
class Augmentation {
 public:
  /// Throws Error, naming the field, if the settings make no sense.
  Augmentation(const TransformationParameter& param, Phase phase);

  bool resizes() const { return resizes_; }
  /// Whether it does more than crop and mirror.
  bool warps() const { return warps_; }

  // These throw Error if the settings do not fit such an image.
  /// `draw` matters only to a random resize.
  ImageShape Resized(const ImageShape& image, const Draw& draw = {}) const;
  ImageShape Cropped(const ImageShape& resized) const;
  Framing Choose(const ImageShape& image, const Draw& draw, int most_reduction) const;

 private:
  void CheckSizes() const;
  void CheckRandomRanges() const;
  Rect ChooseRegion(const ImageShape& image, const Draw& draw) const;
  void ChooseColor(int channels, const Draw& draw, Warp& warp) const;
  void ChooseErasure(const ImageShape& output, const Draw& draw, Warp& warp) const;

  TransformationParameter param_;
  Phase phase_;
  bool resizes_, warps_;
};

/// Throws Error, naming the first field of `param` that BVLC Caffe does not have, if any is set.
void RefuseAugmentation(const TransformationParameter& param, const char* layer_type);

}  // namespace caffe::core

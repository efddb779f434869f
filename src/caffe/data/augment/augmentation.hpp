#pragma once

#include <array>
#include <functional>

#include "caffe/data/augment/draw.hpp"
#include "caffe/data/augment/random_resize.hpp"
#include "caffe/data/augment/resampling.hpp"
#include "caffe/data/augment/resize_fit.hpp"
#include "caffe/data/decode/sample.hpp"

namespace caffe::core {

/// What becomes of one image. It is chosen from the image's shape alone, so before decoding.
struct Framing {
  /// The shape that the mean lies over: after resizing, and before `pad` and cropping.
  ImageShape resized;
  ImageShape output;
  /// Where the output starts in the resized image; negative within the padding.
  Point corner;
  /// The image is read at 1 / `reduction` of its size.
  int reduction = 1;
  /// The pixels that are read, in the image so reduced.
  Rect region;
  /// The pixels of the mask that are read, which is never reduced.
  Rect mask_region;
  Warp warp;
  /// The memory of the sample's Filters.
  std::vector<std::byte> filters;
  /// Those that the output shows.
  Objects objects;
};

/// Chooses a crop by an image's objects, in fractions of its sides, or nothing to keep it whole.
using CropSampler = std::function<std::optional<Box>(const Objects&, const Draw&)>;

/// For images that come with masks.
struct MaskRules {
  /// What a mask has where its image does not show.
  int ignored = 0;
  /// The masks keep every so many rows and columns.
  int step = 1;
};

/// The part of a TransformationParameter that decides sizes and makes random choices. A part of the
/// image is chosen, resized, padded, cropped, turned and flipped, and its objects or its mask go
/// with it.
class Augmentation {
 public:
  /// Throws Error, naming the field, if the settings make no sense.
  Augmentation(const TransformationParameter& param, Phase phase, CropSampler sampler,
               const std::optional<MaskRules>& masks);

  const std::optional<MaskRules>& masks() const { return masks_; }
  bool resizes() const { return resizes_; }
  /// Whether it does more than crop and mirror.
  bool warps() const { return warps_; }
  /// Whether it has a sampler or any of the SSD fork's settings, and so resizes as OpenCV does.
  bool like_ssd() const { return like_ssd_; }

  /// Throws Error if the settings do not fit such an image.
  Framing Choose(const ImageShape& image, const Draw& draw, int most_reduction,
                 const Objects& objects) const;

 private:
  /// A rectangle of pixels by axis: x, then y. It may reach beyond the image.
  using View = std::array<Interval, 2>;

  void CheckSizes() const;
  void CheckSsdSettings() const;
  /// The part of the image that is resized.
  View ChooseView(const ImageShape& image, const Draw& draw, Objects& objects) const;
  ResizeFit ChooseSize(const ImageShape& image, const View& view, const Draw& draw) const;
  /// The output's part of the resized and padded image.
  View ChooseCrop(const ResizeFit& fit, const RandomBits& bits) const;
  Resampling ChooseResampling(const View& view, const ResizeFit& fit, uint32_t word,
                              int most_reduction) const;
  void SetPadValues(const ImageShape& image, Warp& warp) const;
  /// Makes the boxes, which are fractions of `whole`, fractions of `part`.
  void Follow(Objects& objects, const View& whole, const View& part) const;

  TransformationParameter param_;
  Phase phase_;
  CropSampler sampler_;
  std::optional<MaskRules> masks_;
  bool like_ssd_, resizes_, warps_;
};

/// Throws Error, naming the first field of `param` that BVLC Caffe does not have, if any is set.
void RefuseAugmentation(const TransformationParameter& param, const char* layer_type);

}  // namespace caffe::core

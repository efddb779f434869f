// A way to use each type of layer anywhere in a RandomNet.
#pragma once

#include <span>
#include <string>

namespace caffe {

struct LayerRecipe {
  /// What becomes of the image that it is given.
  enum Result { kSameShape, kOtherSize, kTwiceTheChannels, kLoss };

  /// Layers in text format, without the word "layer" and the braces, and separated by "|". They
  /// read the image $x, of $c channels, and leave $y. $a, $b, $d and $y0 to $y9 are free names for
  /// blobs.
  std::string layers;
  Result result = kSameShape;
  /// Whether it has kinks, across which rounding could move a value.
  bool kinked = false;
};

std::span<const LayerRecipe> LayerRecipes();

}  // namespace caffe

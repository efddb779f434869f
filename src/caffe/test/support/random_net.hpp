#pragma once

#include "caffe/test/support/layer_recipes.hpp"
#include "caffe/test/support/net_fixture.hpp"

namespace caffe {

/// A random net with forks, in-place layers, views, shared weights, dropout, dead ends and a layer
/// that is not built in. Its inputs are "data", of any batch and image size, and "label".
struct RandomNet {
  static constexpr int kClasses = 3;

  /// If `smooth`, it has no kinks, across which rounding could move a value. It has the
  /// layers of `recipes` among its others.
  RandomNet(unsigned seed, bool smooth, std::span<const LayerRecipe> recipes = {});

  string prototxt;
  /// Of "data".
  int channels = 0;
  /// False if some layer holds gradients back, so that they are not those of the loss.
  bool exact_gradients = true;
};

}  // namespace caffe

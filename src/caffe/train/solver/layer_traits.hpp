// What a layer does with its blobs. It is read off the ops that the layer lowers to, so that the
// solver knows no layer by its type.
#pragma once

#include <optional>
#include <vector>

#include "caffe/net/layer_slot.hpp"
#include "caffe/ops/loss/softmax.hpp"

namespace caffe::core {

struct LayerTraits {
  /// A bottom whose values are the indices of classes.
  struct Labels {
    BlobBase* blob;
    int64_t classes;
    LabelRule rule;
  };
  /// A top that is a share of the labels that count: of them all, or of each class's.
  struct Share {
    BlobBase* top;
    bool by_class;
  };

  std::optional<Labels> labels;
  std::vector<Share> shares;
  /// For each top, the bottom whose values it holds unchanged, or null.
  std::vector<BlobBase*> top_sources;
  /// The parameters that a forward pass overwrites, as BatchNorm does its sums.
  std::vector<BlobBase*> statistics;
};

/// The shapes of the layer's bottoms must be current. A layer that is not built in has no traits.
LayerTraits TraitsOf(const LayerSlot& layer);

}  // namespace caffe::core

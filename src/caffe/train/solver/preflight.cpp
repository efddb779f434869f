#include "caffe/train/solver/preflight.hpp"

#include "caffe/layers/data/source_checks.hpp"
#include "caffe/net/executor.hpp"
#include "caffe/train/solver/layer_traits.hpp"

namespace caffe::core {

void RunPreflight(const Executor& net) {
  struct Origin {
    const LayerSlot* source;
    int top;
  };
  // The blobs that hold a data layer's values unchanged.
  std::unordered_map<const BlobBase*, Origin> origins;
  std::unordered_map<const LayerSlot*, std::vector<LabelRequirement>> requirements;
  // A user's layer may give its tops their real shapes only when it runs.
  bool shapes_are_final = true;
  for (const auto& layer : net.layers()) {
    const bool is_source = HasSourceCheck(layer->param());
    shapes_are_final = shapes_are_final && (is_source || layer->ops != nullptr);
    const LayerTraits traits = TraitsOf(*layer);
    if (const auto& labels = traits.labels;
        shapes_are_final && labels && origins.contains(labels->blob)) {
      const auto [source, top] = origins[labels->blob];
      requirements[source].push_back({top, labels->classes, labels->rule, layer->site});
    }
    for (int top = 0; top < std::ssize(layer->tops); ++top) {
      const auto passed_on = origins.find(traits.top_sources[top]);
      if (is_source || passed_on != origins.end()) {
        origins[layer->tops[top]] = is_source ? Origin{layer.get(), top} : passed_on->second;
      } else {
        origins.erase(layer->tops[top]);
      }
    }
  }
  for (const auto& layer : net.layers()) {
    if (!HasSourceCheck(layer->param())) continue;
    layer->Blame([&] { CheckSource(layer->param(), requirements[layer.get()]); });
  }
}

}  // namespace caffe::core

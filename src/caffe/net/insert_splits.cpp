#include "caffe/util/insert_splits.hpp"

#include <unordered_map>

#include "caffe/error.hpp"

namespace caffe {

std::string SplitLayerName(const std::string& layer, const std::string& blob, int top) {
  return Text(blob, '_', layer, '_', top, "_split");
}

std::string SplitBlobName(const std::string& layer, const std::string& blob, int top, int reader) {
  return Text(SplitLayerName(layer, blob, top), '_', reader);
}

void InsertSplits(const NetParameter& net, NetParameter* result, std::vector<int>* origins) {
  // For each top of each layer, the bottoms that read it.
  using Readers = std::vector<std::string*>;
  NetParameter copy = net;
  std::vector<std::vector<Readers>> readers(copy.layer_size());
  std::unordered_map<std::string, Readers*> latest;
  for (int i = 0; i < copy.layer_size(); ++i) {
    LayerParameter& layer = *copy.mutable_layer(i);
    for (std::string& bottom : *layer.mutable_bottom()) {
      // An unknown bottom is for the net to report, which knows its line.
      if (const auto top = latest.find(bottom); top != latest.end())
        top->second->push_back(&bottom);
    }
    readers[i].resize(layer.top_size());
    for (int top = 0; top < layer.top_size(); ++top) latest[layer.top(top)] = &readers[i][top];
  }

  google::protobuf::RepeatedPtrField<LayerParameter> layers;
  for (int i = 0; i < copy.layer_size(); ++i) {
    LayerParameter& layer = *layers.Add();
    layer.Swap(copy.mutable_layer(i));
    for (int top = 0; top < layer.top_size(); ++top) {
      const float weight = top < layer.loss_weight_size() ? layer.loss_weight(top) : 0;
      if (readers[i][top].size() + (weight != 0 ? 1 : 0) < 2) continue;
      LayerParameter& split = *layers.Add();
      split.set_name(SplitLayerName(layer.name(), layer.top(top), top));
      split.set_type("Split");
      split.add_bottom(layer.top(top));
      const auto add_top = [&](float loss_weight) {
        split.add_top(SplitBlobName(layer.name(), layer.top(top), top, split.top_size()));
        if (weight != 0) split.add_loss_weight(loss_weight);
        return *split.top().rbegin();
      };
      if (weight != 0) {
        add_top(weight);
        layer.set_loss_weight(top, 0);
      }
      for (std::string* bottom : readers[i][top]) *bottom = add_top(0);
    }
    if (origins != nullptr) origins->resize(layers.size(), i);
  }
  copy.mutable_layer()->Swap(&layers);
  result->Swap(&copy);
}

}  // namespace caffe

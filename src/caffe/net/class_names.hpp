// The names that a net's labels stand for.
#pragma once

#include "caffe/layers/pipeline_data_layer.hpp"
#include "caffe/net.hpp"

namespace caffe::core {

/// The class names of each data layer that reads a folder of classes, layer after layer, each in
/// the order of its labels. Lists and databases name no classes.
template <typename Dtype>
vector<string> ClassNames(const Net<Dtype>& net) {
  vector<string> names;
  for (const auto& layer : net.layers()) {
    if (const auto* data = dynamic_cast<const PipelineDataLayer<Dtype>*>(layer.get())) {
      for (string& name : data->classes()) names.push_back(std::move(name));
    }
  }
  return names;
}

}  // namespace caffe::core

#include "caffe/layer_factory.hpp"

#include "caffe/base/net_manner.hpp"
#include "caffe/base/suggest.hpp"
#include "caffe/layer.hpp"
#include "caffe/proto/fork_names.hpp"

namespace caffe {

template <typename Dtype>
typename LayerRegistry<Dtype>::CreatorRegistry& LayerRegistry<Dtype>::Registry() {
  static CreatorRegistry creators;
  return creators;
}

template <typename Dtype>
void LayerRegistry<Dtype>::AddCreator(const string& type, Creator creator) {
  if (!Registry().emplace(type, creator).second) {
    throw Error("the layer type \"", type, "\" is registered twice");
  }
}

template <typename Dtype>
vector<string> LayerRegistry<Dtype>::LayerTypeList() {
  vector<string> types;
  for (const auto& [type, creator] : Registry()) types.push_back(type);
  return types;
}

template <typename Dtype>
shared_ptr<Layer<Dtype>> LayerRegistry<Dtype>::CreateLayer(const LayerParameter& param) {
  CAFFE_NET_LOG << "Creating layer " << param.name();
  const auto found = Registry().find(param.type());
  if (found == Registry().end()) {
    const string advice = core::AdviceOnForkLayer(param.type());
    throw Error("unknown layer type \"", param.type(), "\"",
                advice.empty() ? core::Suggestion(param.type(), LayerTypeList()) : advice);
  }
  return found->second(param);
}

template <typename Dtype>
core::BuiltinRegisterer<Dtype>::BuiltinRegisterer(const char* type,
                                                  typename LayerRegistry<Dtype>::Creator creator) {
  LayerRegistry<Dtype>::AddCreator(type, creator);
}

INSTANTIATE_CLASS(LayerRegistry);
INSTANTIATE_CLASS(core::BuiltinRegisterer);

}  // namespace caffe

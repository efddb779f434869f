// Makes layers from the `type` in a prototxt. To add a type, put this beside its class:
//
//   INSTANTIATE_CLASS(MirrorLayer);
//   REGISTER_LAYER_CLASS(Mirror);
#pragma once

#include "caffe/common.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe {

template <typename Dtype>
class Layer;

template <typename Dtype>
class LayerRegistry {
 public:
  using Creator = shared_ptr<Layer<Dtype>> (*)(const LayerParameter&);
  using CreatorRegistry = std::map<string, Creator>;

  LayerRegistry() = delete;

  /// Throws Error, with the nearest known name, if the type is unknown.
  static shared_ptr<Layer<Dtype>> CreateLayer(const LayerParameter& param);
  /// Replaces a type that Doppio has and BVLC Caffe lacks. Throws Error for any other that is
  /// taken.
  static void AddCreator(const string& type, Creator creator);
  static vector<string> LayerTypeList();
  static CreatorRegistry& Registry();
};

CAFFE_EXTERN_CLASS(LayerRegistry);

/// Registers a type when it is constructed.
template <typename Dtype>
struct LayerRegisterer {
  LayerRegisterer(const string& type, typename LayerRegistry<Dtype>::Creator creator) {
    LayerRegistry<Dtype>::AddCreator(type, creator);
  }
};

namespace core {

/// The same for the library's own types, which give way to a user's, whichever registers first.
template <typename Dtype>
class BuiltinRegisterer {
 public:
  BuiltinRegisterer(const char* type, typename LayerRegistry<Dtype>::Creator creator);
};

CAFFE_EXTERN_CLASS(BuiltinRegisterer);

}  // namespace core

template <template <typename> class Class, typename Dtype>
shared_ptr<Layer<Dtype>> NewLayer(const LayerParameter& param) {
  Layer<Dtype>* layer = new Class<Dtype>(param);  // So that all classes share one deleter.
  return shared_ptr<Layer<Dtype>>(layer);
}

}  // namespace caffe

#ifdef CAFFE_OWN_SOURCE
#define CAFFE_REGISTERER ::caffe::core::BuiltinRegisterer
#else
#define CAFFE_REGISTERER ::caffe::LayerRegisterer
#endif

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
#define CAFFE_REGISTER_CREATORS(Type, of_float, of_double)                   \
  static const CAFFE_REGISTERER<float> kFloat##Type##Entry(#Type, of_float); \
  static const CAFFE_REGISTERER<double> kDouble##Type##Entry(#Type, of_double)

/// `creator` is a function template over the element type.
#define REGISTER_LAYER_CREATOR(Type, creator) \
  CAFFE_REGISTER_CREATORS(Type, creator<float>, creator<double>)

#define REGISTER_LAYER_CLASS(Type)                                       \
  CAFFE_REGISTER_CREATORS(Type, (::caffe::NewLayer<Type##Layer, float>), \
                          (::caffe::NewLayer<Type##Layer, double>))
// NOLINTEND(bugprone-macro-parentheses)

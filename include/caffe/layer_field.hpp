// Gives LayerParameter a field of your own, without building the library again:
//
//   static const caffe::LayerField<MirrorParameter> kMirrorParam("mirror_param");
//   ...
//   const MirrorParameter settings = kMirrorParam.Get(this->layer_param_);
//
// Prototxts then say `mirror_param { ... }`.
#pragma once

#include "caffe/common.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe {

namespace core {

/// What a LayerField does for any type of message.
class AnyLayerField {
 public:
  bool Has(const LayerParameter& layer) const;

 protected:
  AnyLayerField(string name, const google::protobuf::Descriptor& type);
  void Read(const LayerParameter& layer, google::protobuf::Message* value) const;
  void Write(const google::protobuf::Message& value, LayerParameter* layer) const;

 private:
  string name_;
  int number_;
};

}  // namespace core

/// `Value` is a message that protoc has compiled.
template <typename Value>
class LayerField : public core::AnyLayerField {
 public:
  /// Takes the place of a field that Doppio has and BVLC Caffe lacks. Throws Error for any other
  /// name that is taken.
  explicit LayerField(string name) : AnyLayerField(std::move(name), *Value::descriptor()) {}

  /// The defaults, if `layer` does not have the field. It parses, so call it in LayerSetUp.
  Value Get(const LayerParameter& layer) const {
    Value value;
    Read(layer, &value);
    return value;
  }
  void Set(const Value& value, LayerParameter* layer) const { Write(value, layer); }
};

}  // namespace caffe

// To the compiled LayerParameter an added field is an unknown one, which it keeps as bytes.
#include "caffe/layer_field.hpp"

#include <google/protobuf/unknown_field_set.h>

#include "caffe/format/proto/whole_schema.hpp"

namespace caffe::core {

AnyLayerField::AnyLayerField(string name, const google::protobuf::Descriptor& type)
    : name_(std::move(name)), number_(NumberOfAddedField(name_)) {
  AddLayerField(name_, type);
}

bool AnyLayerField::Has(const LayerParameter& layer) const {
  return BytesOfAddedField(layer, number_).has_value();
}

void AnyLayerField::Read(const LayerParameter& layer, google::protobuf::Message* value) const {
  const std::optional<string> bytes = BytesOfAddedField(layer, number_);
  if (bytes && !value->ParseFromString(*bytes)) {
    throw Error(name_, " does not hold a ", value->GetDescriptor()->full_name());
  }
}

void AnyLayerField::Write(const google::protobuf::Message& value, LayerParameter* layer) const {
  layer->mutable_unknown_fields()->DeleteByNumber(number_);
  layer->mutable_unknown_fields()->AddLengthDelimited(number_, value.SerializeAsString());
}

}  // namespace caffe::core

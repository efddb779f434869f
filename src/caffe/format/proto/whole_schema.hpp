// caffe.proto with the fields that LayerField has added to LayerParameter. Text is read and written
// through this schema, and pycaffe makes its classes from it.
#pragma once

#include <google/protobuf/descriptor.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

/// A field's number is a hash of its name, so plugins need not agree on numbers, and files keep
/// their meaning.
int NumberOfAddedField(const std::string& name);
/// Registers a field. A built-in one of that name, unless it is BVLC's, becomes `builtin_NAME`.
void AddLayerField(const std::string& name, const google::protobuf::Descriptor& type);

/// The serialised value, if `layer` has the field.
std::optional<std::string> BytesOfAddedField(const LayerParameter& layer, int number);
/// The names of the added fields that `layer` has.
std::vector<std::string> AddedFieldsIn(const LayerParameter& layer);
/// Where an added field has taken the name of a built-in one, throws Error if `layer` has the one
/// that its class cannot read.
void RejectUnreadableFields(const LayerParameter& layer, bool is_builtin);

std::vector<const google::protobuf::FieldDescriptor*> FieldsSetIn(
    const google::protobuf::Message& message);

/// One file, which imports nothing. It is the compiled one until a field is added.
const google::protobuf::FileDescriptor& WholeSchema();
/// The counterpart of one of caffe.proto's types. Any other is its own.
const google::protobuf::Descriptor& InWholeSchema(const google::protobuf::Descriptor& type);
/// An empty message of the counterpart of `type`, or null if that is `type` itself.
std::unique_ptr<google::protobuf::Message> NewInWholeSchema(
    const google::protobuf::Descriptor& type);

}  // namespace caffe::core

#include "caffe/format/proto/whole_schema.hpp"

#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/dynamic_message.h>
#include <google/protobuf/unknown_field_set.h>

#include <algorithm>
#include <map>
#include <set>

#include "caffe/base/registration.hpp"
#include "caffe/error.hpp"
#include "caffe/format/proto/schema_pool.hpp"

namespace caffe::core {
namespace {

namespace pb = google::protobuf;

struct AddedField {
  std::string name;
  const pb::Descriptor* type;
};

const pb::FileDescriptor& CompiledSchema() { return *LayerParameter::descriptor()->file(); }

const pb::FieldDescriptor* BuiltinField(const std::string& name) {
  return LayerParameter::descriptor()->FindFieldByName(name);
}

/// Copies the added fields' types into caffe.proto. They cannot stay in their own files, which may
/// import it, since it would have to import them too.
class SchemaJoiner {
 public:
  explicit SchemaJoiner(const std::vector<AddedField>& fields) {
    CompiledSchema().CopyTo(&whole_);
    pb::DescriptorProto& layer = *MessageLike(*LayerParameter::descriptor());
    for (const AddedField& field : fields) MakeRoomFor(field, layer);
    for (const auto& type : whole_.message_type()) taken_.insert(type.name());
    for (const auto& type : whole_.enum_type()) taken_.insert(type.name());
    for (const AddedField& field : fields) {
      Absorb(*field.type->file());
      pb::FieldDescriptorProto& added = *layer.add_field();
      added.set_name(field.name);
      added.set_number(NumberOfAddedField(field.name));
      added.set_label(pb::FieldDescriptorProto::LABEL_OPTIONAL);
      added.set_type(pb::FieldDescriptorProto::TYPE_MESSAGE);
      added.set_type_name(Text('.', field.type->full_name()));
    }
    for (auto& type : *whole_.mutable_message_type()) FollowNewNames(type);
  }

  const pb::FileDescriptorProto& result() const { return whole_; }

 private:
  pb::DescriptorProto* MessageLike(const pb::Descriptor& type) {
    return whole_.mutable_message_type(type.index());
  }

  void MakeRoomFor(const AddedField& field, pb::DescriptorProto& layer) {
    const pb::FieldDescriptor* builtin = BuiltinField(field.name);
    if (builtin == nullptr) return;
    layer.mutable_field(builtin->index())->set_name("builtin_" + field.name);
    const pb::Descriptor& type = *builtin->message_type();
    if (&type == field.type || type.name() != field.type->name()) return;
    if (type.containing_type() != nullptr) return;
    MessageLike(type)->set_name(Text("Builtin", type.name()));
    new_names_[Text('.', type.full_name())] = Text(".caffe.Builtin", type.name());
  }

  void Absorb(const pb::FileDescriptor& file) {
    if (&file == &CompiledSchema() || !absorbed_.insert(&file).second) return;
    for (int i = 0; i < file.dependency_count(); ++i) Absorb(*file.dependency(i));
    pb::FileDescriptorProto part;
    file.CopyTo(&part);
    const auto place = [&](auto& type) {
      const std::string& package = part.package();
      std::string name = type.name();
      while (!taken_.insert(name).second) name = Text(package, '_', name);
      std::ranges::replace(name, '.', '_');
      new_names_[Text(package.empty() ? "" : ".", package, '.', type.name())] = ".caffe." + name;
      type.set_name(name);
    };
    for (const auto& type : part.message_type()) place(*whole_.add_message_type() = type);
    for (const auto& type : part.enum_type()) place(*whole_.add_enum_type() = type);
  }

  void FollowNewNames(pb::DescriptorProto& type) const {
    for (auto& inner : *type.mutable_nested_type()) FollowNewNames(inner);
    for (auto& field : *type.mutable_field()) {
      // Only the outermost types have moved.
      for (size_t end = field.type_name().size(); end > 0;
           end = field.type_name().rfind('.', end - 1)) {
        const auto moved = new_names_.find(field.type_name().substr(0, end));
        if (moved == new_names_.end()) continue;
        field.set_type_name(moved->second + field.type_name().substr(end));
        break;
      }
    }
  }

  pb::FileDescriptorProto whole_;
  std::set<std::string> taken_;
  std::set<const pb::FileDescriptor*> absorbed_;
  std::map<std::string, std::string> new_names_;
};

/// The schema after one more field. The earlier ones stay, as messages may still refer to them.
struct SchemaStage {
  std::vector<AddedField> fields;
  pb::DescriptorPool pool;
  pb::DynamicMessageFactory factory;
  const pb::FileDescriptor* file = nullptr;
};

std::vector<std::unique_ptr<SchemaStage>>& SchemaStages() {
  // Never destroyed: threads may parse while the process exits.
  static auto* stages = new std::vector<std::unique_ptr<SchemaStage>>;
  return *stages;
}

const std::vector<AddedField>& AddedFields() {
  static const std::vector<AddedField> kNone;
  return SchemaStages().empty() ? kNone : SchemaStages().back()->fields;
}

}  // namespace

int NumberOfAddedField(const std::string& name) {
  // FNV-1a, from 2^28 up in protobuf's field numbers. Saved files depend on it.
  constexpr uint32_t kFirst = 1 << 28;
  uint32_t hash = 2166136261;
  for (const unsigned char letter : name) hash = (hash ^ letter) * 16777619;
  return static_cast<int>(kFirst + hash % kFirst);
}

void AddLayerField(const std::string& name, const pb::Descriptor& type) {
  constexpr int kFirstOfDoppio = 30000;
  Register([&]() -> Undo {
    for (const AddedField& field : AddedFields()) {
      if (field.name != name) continue;
      if (field.type == &type) return [] {};
      throw Error("the field \"", name, "\" is registered twice, as ", field.type->full_name(),
                  " and as ", type.full_name());
    }
    const pb::FieldDescriptor* builtin = BuiltinField(name);
    if (builtin != nullptr &&
        (builtin->number() < kFirstOfDoppio || builtin->message_type() == nullptr)) {
      throw Error("the field \"", name, "\" cannot be replaced; give yours another name");
    }
    auto stage = std::make_unique<SchemaStage>();
    stage->fields = AddedFields();
    stage->fields.push_back({name, &type});
    try {
      stage->file = &BuildSchema(SchemaJoiner(stage->fields).result(), stage->pool);
    } catch (const Error& error) {
      throw Error("the field \"", name, "\" does not fit into caffe.proto: ", error.what());
    }
    SchemaStages().push_back(std::move(stage));
    return [] { SchemaStages().pop_back(); };
  });
}

std::optional<std::string> BytesOfAddedField(const LayerParameter& layer, int number) {
  std::optional<std::string> bytes;
  for (int i = 0; i < layer.unknown_fields().field_count(); ++i) {
    const pb::UnknownField& field = layer.unknown_fields().field(i);
    if (field.number() != number || field.type() != field.TYPE_LENGTH_DELIMITED) continue;
    // MergeFrom leaves several parts, which merge when they are parsed as one.
    bytes = Text(bytes.value_or(""), field.length_delimited());
  }
  return bytes;
}

std::vector<std::string> AddedFieldsIn(const LayerParameter& layer) {
  std::vector<std::string> names;
  for (const AddedField& field : AddedFields()) {
    if (BytesOfAddedField(layer, NumberOfAddedField(field.name))) names.push_back(field.name);
  }
  return names;
}

void RejectUnreadableFields(const LayerParameter& layer, bool is_builtin) {
  for (const AddedField& field : AddedFields()) {
    const pb::FieldDescriptor* builtin = BuiltinField(field.name);
    if (builtin == nullptr) continue;
    if (is_builtin && BytesOfAddedField(layer, NumberOfAddedField(field.name))) {
      throw Error(field.name, " is now the field of a plugin, which this built-in layer cannot ",
                  "read; write builtin_", field.name);
    }
    if (!is_builtin && LayerParameter::GetReflection()->HasField(layer, builtin)) {
      throw Error("it has Doppio's ", field.name, ", not that of the plugin; load the plugin ",
                  "before the net is read");
    }
  }
}

std::vector<const pb::FieldDescriptor*> FieldsSetIn(const pb::Message& message) {
  std::vector<const pb::FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  return fields;
}

const pb::FileDescriptor& WholeSchema() {
  return SchemaStages().empty() ? CompiledSchema() : *SchemaStages().back()->file;
}

const pb::Descriptor& InWholeSchema(const pb::Descriptor& type) {
  if (type.file() != &CompiledSchema()) return type;
  const pb::Descriptor* outer = type.containing_type();
  return *(outer != nullptr ? InWholeSchema(*outer).nested_type(type.index())
                            : WholeSchema().message_type(type.index()));
}

std::unique_ptr<pb::Message> NewInWholeSchema(const pb::Descriptor& type) {
  const pb::Descriptor& whole = InWholeSchema(type);
  if (&whole == &type) return nullptr;
  return std::unique_ptr<pb::Message>(SchemaStages().back()->factory.GetPrototype(&whole)->New());
}

}  // namespace caffe::core

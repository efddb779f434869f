#include "field_editor.hpp"

#include <climits>
#include <cmath>
#include <set>

namespace caffe::fuzz {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

/// Mostly one that is set already, since those are the ones that its layer reads.
static const FieldDescriptor* ChooseField(const Message& message, Choices& choices) {
  std::vector<const FieldDescriptor*> given;
  message.GetReflection()->ListFields(message, &given);
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  const int kind = choices.Below(4);
  if (kind == 0 || given.empty()) return type.field(choices.Below(type.field_count()));
  return kind == 1 ? given.back() : choices.Among(given);
}

void EditField(Message& message, Choices& choices, const std::vector<std::string>& words) {
  static const std::set<std::string> kLeftAlone = {"source",    "mean_file", "root_folder",
                                                   "file_name", "module",    "threads"};
  constexpr int64_t kWholes[] = {0,           1,
                                 2,           3,
                                 4,           5,
                                 6,           7,
                                 8,           -1,
                                 -2,          -5,
                                 16,          33,
                                 255,         1 << 16,
                                 1 << 30,     INT_MAX,
                                 INT_MIN,     UINT_MAX,
                                 INT_MAX - 1, int64_t{1} << 32,
                                 INT64_MAX,   INT64_MIN};
  constexpr float kReals[] = {0,      1,    -1,    0.5F,   2,        0.999F,
                              1e-30F, 3e9F, 3e38F, -3e38F, INFINITY, NAN};
  const FieldDescriptor* field = ChooseField(message, choices);
  if (kLeftAlone.contains(std::string(field->name()))) return;
  const auto& fields = *message.GetReflection();
  const int action = choices.Below(8);
  if (action == 7) return fields.ClearField(&message, field);
  const bool listed = field->is_repeated();
  const int size = listed ? fields.FieldSize(message, field) : 0;
  const bool adds = listed && (size == 0 || action == 6);
  const int index = listed && !adds ? choices.Below(size) : 0;

#define CAFFE_PUT(Type, value)                                       \
  adds     ? fields.Add##Type(&message, field, value)                \
  : listed ? fields.SetRepeated##Type(&message, field, index, value) \
           : fields.Set##Type(&message, field, value)
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return CAFFE_PUT(Int32, static_cast<int32_t>(choices.Among(kWholes)));
    case FieldDescriptor::CPPTYPE_UINT32:
      return CAFFE_PUT(UInt32, static_cast<uint32_t>(choices.Among(kWholes)));
    case FieldDescriptor::CPPTYPE_INT64:
      return CAFFE_PUT(Int64, choices.Among(kWholes));
    case FieldDescriptor::CPPTYPE_UINT64:
      return CAFFE_PUT(UInt64, static_cast<uint64_t>(choices.Among(kWholes)));
    case FieldDescriptor::CPPTYPE_FLOAT:
      return CAFFE_PUT(Float, choices.Among(kReals));
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return CAFFE_PUT(Double, choices.Among(kReals));
    case FieldDescriptor::CPPTYPE_BOOL:
      return CAFFE_PUT(Bool, choices.Below(2) == 1);
    case FieldDescriptor::CPPTYPE_ENUM:
      return CAFFE_PUT(Enum,
                       field->enum_type()->value(choices.Below(field->enum_type()->value_count())));
    case FieldDescriptor::CPPTYPE_STRING:
      return CAFFE_PUT(String, choices.Among(words));
    case FieldDescriptor::CPPTYPE_MESSAGE:
      Message& inner = adds     ? *fields.AddMessage(&message, field)
                       : listed ? *fields.MutableRepeatedMessage(&message, field, index)
                                : *fields.MutableMessage(&message, field);
      return EditField(inner, choices, words);
  }
#undef CAFFE_PUT
}

}  // namespace caffe::fuzz

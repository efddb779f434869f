// caffe_merge_schema OUT CAFFE.PROTO FORK.PROTO...
// The build's tool for FORK_SCHEMA: writes caffe.proto with all that only the other files have.
#include <google/protobuf/compiler/parser.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>

#include <algorithm>
#include <fstream>
#include <iostream>

#include "caffe/format/proto/schema_pool.hpp"

namespace {

namespace protobuf = google::protobuf;
using caffe::Error, caffe::Text;

/// Names of types stay as they are written, so a file may use those of another.
protobuf::FileDescriptorProto ReadSchema(const std::string& path) {
  struct : protobuf::io::ErrorCollector {
#if GOOGLE_PROTOBUF_VERSION >= 4022000
    void RecordError(int line, int column, absl::string_view words) override {
#else
    void AddError(int line, int column, const std::string& words) override {
#endif
      if (first.empty()) first = Text(line + 1, ':', column + 1, ": ", words);
    }
    std::string first;
  } faults;
  std::ifstream file(path);
  if (!file || file.peek() < 0) throw Error(path, " is empty, or is no file that can be read");
  protobuf::io::IstreamInputStream stream(&file);
  protobuf::io::Tokenizer tokens(&stream, &faults);
  protobuf::compiler::Parser parser;
  parser.RecordErrorsTo(&faults);
  protobuf::FileDescriptorProto schema;
  schema.set_name(path);
  if (!parser.Parse(&tokens, &schema) || !faults.first.empty())
    throw Error(path, ':', faults.first);
  if (schema.dependency_size() + schema.extension_size() > 0) {
    throw Error(path, ": leave out `import`, and write `message` in the place of `extend`");
  }
  schema.clear_source_code_info();
  return schema;
}

/// Such as "repeated uint32".
std::string KindOf(const protobuf::FieldDescriptorProto& field) {
  const std::string& type = field.type_name();
  return Text(field.label() == field.LABEL_REPEATED ? "repeated " : "",
              field.has_type() ? protobuf::FieldDescriptor::TypeName(
                                     static_cast<protobuf::FieldDescriptor::Type>(field.type()))
                               : type.substr(type.rfind('.') + 1));
}

std::string DefaultOf(const protobuf::FieldDescriptorProto& field) {
  const std::string& value = field.default_value();
  return value.empty() || value == "false" ? "0" : value;
}

class Merger {
 public:
  explicit Merger(std::string path) : path_(std::move(path)) {}

  void Merge(const protobuf::FileDescriptorProto& fork, protobuf::FileDescriptorProto& ours) {
    MergeAll(fork.message_type(), *ours.mutable_message_type(), "");
    MergeAll(fork.enum_type(), *ours.mutable_enum_type(), "");
    if (!conflicts_.empty()) {
      throw Error(conflicts_, "Delete such a field there, and its layers use Doppio's.");
    }
  }

 private:
  /// Matches by name, which is all that prototxts go by.
  template <typename Item>
  void MergeAll(const protobuf::RepeatedPtrField<Item>& fork,
                protobuf::RepeatedPtrField<Item>& ours, const std::string& scope) {
    for (const Item& item : fork) {
      const auto same = std::find_if(ours.begin(), ours.end(),
                                     [&](const Item& each) { return each.name() == item.name(); });
      if (same != ours.end()) {
        MergeOne(item, *same, scope + item.name());
        continue;
      }
      Item added = item;
      if constexpr (requires { item.number(); }) added.set_number(FreeNumber(ours, item.number()));
      *ours.Add() = added;
    }
  }

  /// Forks reuse numbers that BVLC Caffe has since given away.
  template <typename Item>
  static int FreeNumber(const protobuf::RepeatedPtrField<Item>& items, int wanted) {
    constexpr int kFirstSpare = 40000;
    const auto taken = [&](int number) {
      return std::any_of(items.begin(), items.end(),
                         [&](const Item& item) { return item.number() == number; });
    };
    for (int spare = kFirstSpare; taken(wanted); ++spare) wanted = spare;
    return wanted;
  }

  void MergeOne(const protobuf::DescriptorProto& fork, protobuf::DescriptorProto& ours,
                const std::string& name) {
    MergeAll(fork.field(), *ours.mutable_field(), name + '.');
    MergeAll(fork.nested_type(), *ours.mutable_nested_type(), name + '.');
    MergeAll(fork.enum_type(), *ours.mutable_enum_type(), name + '.');
  }

  void MergeOne(const protobuf::EnumDescriptorProto& fork, protobuf::EnumDescriptorProto& ours,
                const std::string& name) {
    MergeAll(fork.value(), *ours.mutable_value(), name + '.');
  }

  void MergeOne(const protobuf::EnumValueDescriptorProto&, protobuf::EnumValueDescriptorProto&,
                const std::string&) {}

  void MergeOne(const protobuf::FieldDescriptorProto& fork, protobuf::FieldDescriptorProto& ours,
                const std::string& name) {
    if (KindOf(fork) != KindOf(ours)) {
      conflicts_ += Text(path_, ": ", name, " is ", KindOf(fork), ", but in Doppio it is ",
                         KindOf(ours), ".\n");
      return;
    }
    // An enum without a default has its first value, which is the same on both sides as a rule.
    const bool comparable = fork.has_type() || fork.has_default_value();
    if (!comparable || DefaultOf(fork) == DefaultOf(ours)) return;
    std::cout << path_ << ": the default of " << name << " becomes " << DefaultOf(fork) << '\n';
    ours.clear_default_value();
    if (fork.has_default_value()) ours.set_default_value(fork.default_value());
  }

  std::string path_, conflicts_;
};

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc < 4) throw Error("Usage: caffe_merge_schema OUT CAFFE.PROTO FORK.PROTO...");
    protobuf::FileDescriptorProto whole = ReadSchema(argv[2]);
    std::string text;
    for (int i = 3; i < argc; ++i) {
      Merger(argv[i]).Merge(ReadSchema(argv[i]), whole);
      try {
        protobuf::DescriptorPool pool;
        text = caffe::core::BuildSchema(whole, pool).DebugString();
      } catch (const Error& error) {
        throw Error(argv[i], ": ", error.what());
      }
    }
    std::ofstream out(argv[1]);
    out << "// Generated from Doppio's caffe.proto and FORK_SCHEMA.\n" << text << std::flush;
    if (!out) throw Error("cannot write ", argv[1]);
    return 0;
  } catch (const Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

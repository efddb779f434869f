#include "caffe/format/proto/relative_paths.hpp"

#include <algorithm>
#include <filesystem>

namespace caffe::core {
namespace {

namespace fs = std::filesystem;
using google::protobuf::FieldDescriptor;

bool HoldsPath(const FieldDescriptor& field) {
  static constexpr std::string_view kNames[] = {
      "file_name",        "label_map_file",  "mean_file", "name_size_file",  "net",
      "output_directory", "root_folder",     "save_file", "snapshot_prefix", "source",
      "test_net",         "tensorboard_dir", "train_net", "weights"};
  return field.type() == FieldDescriptor::TYPE_STRING &&
         std::ranges::count(kNames, std::string_view(field.name())) > 0;
}

void StartPathsAt(const fs::path& folder, google::protobuf::Message& message) {
  const google::protobuf::Reflection& access = *message.GetReflection();
  const auto moved = [&](const std::string& path) {
    return path.empty() ? path : (folder / path).string();
  };
  std::vector<const FieldDescriptor*> fields;
  access.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    const bool nests = field->type() == FieldDescriptor::TYPE_MESSAGE;
    if (!nests && !HoldsPath(*field)) continue;
    if (!field->is_repeated()) {
      nests ? StartPathsAt(folder, *access.MutableMessage(&message, field))
            : access.SetString(&message, field, moved(access.GetString(message, field)));
      continue;
    }
    for (int i = 0; i < access.FieldSize(message, field); ++i) {
      nests ? StartPathsAt(folder, *access.MutableRepeatedMessage(&message, field, i))
            : access.SetRepeatedString(&message, field, i,
                                       moved(access.GetRepeatedString(message, field, i)));
    }
  }
}

template <typename Definition>
void ResolveIfAsked(const std::string& file, Definition& definition) {
  if (!definition.paths_relative_to_file()) return;
  definition.clear_paths_relative_to_file();
  StartPathsAt(fs::absolute(file).parent_path(), definition);
}

}  // namespace

void ResolvePaths(const std::string& file, NetParameter& net) { ResolveIfAsked(file, net); }
void ResolvePaths(const std::string& file, SolverParameter& solver) {
  ResolveIfAsked(file, solver);
}

}  // namespace caffe::core

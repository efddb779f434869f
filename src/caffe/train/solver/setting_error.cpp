#include "caffe/train/solver/setting_error.hpp"

#include <filesystem>

#include "caffe/format/file/text_file.hpp"
#include "caffe/format/proto/text_format.hpp"
#include "caffe/format/proto/whole_schema.hpp"

namespace caffe::core {
namespace {

struct ParsedSolver {
  /// Stays empty if the file is a pipe or has since been spoilt, as the error at hand matters more.
  explicit ParsedSolver(const std::string& file) {
    if (std::error_code unknown; !std::filesystem::is_regular_file(file, unknown)) return;
    try {
      ParseTextMessage(ReadTextFile(file), file, &solver, &places);
    } catch (const FileError&) {
      solver.Clear();
    }
  }

  template <typename Type>
  static const google::protobuf::FieldDescriptor* Field(const std::string& name) {
    return InWholeSchema(*Type::descriptor()).FindFieldByName(name);
  }

  SolverParameter solver;
  /// It counts lines from 0, and gives -1 for none.
  google::protobuf::TextFormat::ParseInfoTree places;
};

}  // namespace

FileLine LocateSetting(const std::string& file, const std::vector<std::string>& fields) {
  const ParsedSolver parsed(file);
  for (const std::string& name : fields) {
    const auto* field = ParsedSolver::Field<SolverParameter>(name);
    const int line = parsed.places.GetLocation(field, field->is_repeated() ? 0 : -1).line;
    if (line >= 0) return {file, line + 1};
  }
  return {file};
}

FileLine LocateInlineLayer(const std::string& file,
                           const std::function<bool(const LayerParameter&)>& matches) {
  const ParsedSolver parsed(file);
  const auto* layers = ParsedSolver::Field<NetParameter>("layer");
  std::set<int> lines;
  const auto search = [&](const char* name, int index, const NetParameter& net) {
    const auto* places =
        parsed.places.GetTreeForNested(ParsedSolver::Field<SolverParameter>(name), index);
    // A list in brackets has one place for all its entries.
    if (places == nullptr || net.layer_size() == 0 ||
        places->GetLocation(layers, net.layer_size() - 1).line < 0) {
      return;
    }
    for (int i = 0; i < net.layer_size(); ++i) {
      if (matches(net.layer(i))) lines.insert(places->GetLocation(layers, i).line + 1);
    }
  };
  search("net_param", -1, parsed.solver.net_param());
  search("train_net_param", -1, parsed.solver.train_net_param());
  for (int i = 0; i < parsed.solver.test_net_param_size(); ++i) {
    search("test_net_param", i, parsed.solver.test_net_param(i));
  }
  return {file, lines.size() == 1 ? *lines.begin() : 0};
}

}  // namespace caffe::core

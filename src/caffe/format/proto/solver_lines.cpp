#include "caffe/format/proto/solver_lines.hpp"

#include <filesystem>
#include <set>

#include "caffe/error.hpp"
#include "caffe/format/file/text_file.hpp"
#include "caffe/format/proto/text_format.hpp"
#include "caffe/format/proto/whole_schema.hpp"

namespace caffe::core {
namespace {

using Places = google::protobuf::TextFormat::ParseInfoTree;

template <typename Type>
const google::protobuf::FieldDescriptor* FieldOfPlaces(const std::string& name) {
  return InWholeSchema(*Type::descriptor()).FindFieldByName(name);
}

// Lines are counted from 1, and 0 means that there is none.

int LineOfSetting(const Places& places, std::string fault) {
  std::ranges::replace_if(
      fault, [](unsigned char c) { return std::isalnum(c) == 0 && c != '_' && c != '"'; }, ' ');
  std::istringstream words(fault);
  for (std::string word; words >> word;) {
    const auto* field = FieldOfPlaces<SolverParameter>(word);
    if (field == nullptr) continue;
    const int line = places.GetLocation(field, field->is_repeated() ? 0 : -1).line + 1;
    if (line > 0) return line;
  }
  return 0;
}

int LineOfInnerLayer(const SolverParameter& solver, const Places& places,
                     const std::string& fault) {
  std::set<int> lines;
  const auto search = [&](const char* name, int index, const NetParameter& net) {
    const Places* inner = places.GetTreeForNested(FieldOfPlaces<SolverParameter>(name), index);
    const auto* layers = FieldOfPlaces<NetParameter>("layer");
    // A list in brackets has one place for all its entries.
    if (inner == nullptr || net.layer_size() == 0 ||
        inner->GetLocation(layers, net.layer_size() - 1).line < 0) {
      return;
    }
    for (int i = 0; i < net.layer_size(); ++i) {
      if (fault.starts_with(
              Text("layer \"", net.layer(i).name(), "\" (", net.layer(i).type(), ')'))) {
        lines.insert(inner->GetLocation(layers, i).line + 1);
      }
    }
  };
  search("net_param", -1, solver.net_param());
  search("train_net_param", -1, solver.train_net_param());
  for (int i = 0; i < solver.test_net_param_size(); ++i) {
    search("test_net_param", i, solver.test_net_param(i));
  }
  return lines.size() == 1 ? *lines.begin() : 0;
}

int LineInSolver(const std::string& file, const std::string& fault) {
  std::error_code unknown;
  if (!std::filesystem::is_regular_file(file, unknown)) return 0;
  SolverParameter solver;
  Places places;
  try {
    ParseTextMessage(ReadTextFile(file), file, &solver, &places);
  } catch (const FileError&) {
    return 0;  // It has changed since, and the fault at hand matters more.
  }
  return fault.starts_with("layer \"") ? LineOfInnerLayer(solver, places, fault)
                                       : LineOfSetting(places, fault);
}

}  // namespace

std::string PlacedInSolver(const std::string& file, const std::string& fault) {
  if (file.empty()) return fault;
  const int line = LineInSolver(file, fault);
  return Text(file, line > 0 ? Text(':', line) : "", ": ", fault);
}

}  // namespace caffe::core

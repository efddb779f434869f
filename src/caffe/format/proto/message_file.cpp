// Messages in files: those functions of util/io.hpp, and the readers of util/upgrade_proto.hpp.
#include "caffe/base/limits.hpp"
#include "caffe/format/file/file.hpp"
#include "caffe/format/file/text_file.hpp"
#include "caffe/format/proto/relative_paths.hpp"
#include "caffe/format/proto/text_format.hpp"
#include "caffe/format/proto/whole_schema.hpp"
#include "caffe/format/proto/wire_format.hpp"
#include "caffe/util/io.hpp"
#include "caffe/util/upgrade_proto.hpp"

namespace caffe {
namespace {

using google::protobuf::TextFormat;

void ParseRawText(std::string_view bytes, const string& name, Message* message,
                  TextFormat::ParseInfoTree* places = nullptr) {
  core::ParseTextMessage(core::DecodeText(bytes, name), name, message, places);
}

void RejectEmptyMessage(const Message& message, const string& file) {
  if (message.ByteSizeLong() == 0) throw FileError(file, " is empty: it sets no field");
}

/// The line of each entry of a repeated field.
vector<int> LinesOfField(const TextFormat::ParseInfoTree& places, const char* name, int count) {
  const auto* field = core::InWholeSchema(*NetParameter::descriptor()).FindFieldByName(name);
  vector<int> lines(count);
  for (int i = 0; i < count; ++i) lines[i] = places.GetLocation(field, i).line + 1;
  // A list in brackets has one place for all its entries, which shifts those after it.
  if (count > 0 && lines.back() == 0) std::fill(lines.begin() + 1, lines.end(), 0);
  return lines;
}

}  // namespace

bool ReadProtoFromTextFile(const string& file, Message* message) {
  const string bytes = core::ReadInput(file, core::kMostFileBytes, [](std::string_view) {});
  return core::ReadsOrLogs([&] { ParseRawText(bytes, file, message); });
}

void ReadProtoFromTextFileOrDie(const string& file, Message* message) {
  ParseRawText(core::ReadTextBytes(file), file, message);
}

bool ReadProtoFromBinaryFile(const string& file, Message* message) {
  const string bytes = core::ReadInput(file, core::kMostFileBytes, [](std::string_view) {});
  return core::ReadsOrLogs([&] { core::ParseBinaryMessage(bytes, file, message); });
}

void ReadProtoFromBinaryFileOrDie(const string& file, Message* message) {
  const string bytes = core::ReadBinaryMessage(file, string(message->GetDescriptor()->name()));
  core::ParseBinaryMessage(bytes, file, message);
}

bool ReadFileToDatum(const string& file, int label, Datum* datum) {
  return core::ReadsOrLogs([&] {
    datum->set_data(core::ReadFile(file));
    datum->set_encoded(true);
    datum->set_label(label);
  });
}

void WriteProtoToTextFile(const Message& message, const string& file) {
  string text;
  try {
    text = core::PrintTextMessage(message);
  } catch (const Error& error) {
    throw FileError("cannot write ", file, ": ", error.what());
  }
  core::WriteFile(file, text);
}

void WriteProtoToBinaryFile(const Message& message, const string& file) {
  core::WriteFile(file, core::EncodeMessage(message, file));
}

void ParseNetText(std::string_view text, const string& name, NetParameter* net,
                  SourceLines* lines) {
  TextFormat::ParseInfoTree places;
  ParseRawText(text, name, net, &places);
  SourceLines found{name, net->layers_size() > 0
                              ? LinesOfField(places, "layers", net->layers_size())
                              : LinesOfField(places, "layer", net->layer_size())};
  const bool gains_input_layer =
      net->input_size() > 0 && net->input_dim_size() + net->input_shape_size() > 0;
  UpgradeNetAsNeeded(name, net, &found);
  if (gains_input_layer) found.layers.front() = LinesOfField(places, "input", 1).front();
  if (lines != nullptr) *lines = std::move(found);
}

void ParseSolverText(std::string_view text, const string& name, SolverParameter* solver) {
  ParseRawText(text, name, solver);
  UpgradeSolverAsNeeded(name, solver);
}

void ReadNetParamsFromTextFileOrDie(const string& file, NetParameter* net, SourceLines* lines) {
  ParseNetText(core::ReadTextBytes(file), file, net, lines);
  if (net->layer_size() == 0) RejectEmptyMessage(*net, file);
  core::ResolvePaths(file, *net);
}

void ReadNetParamsFromBinaryFileOrDie(const string& file, NetParameter* net) {
  ReadProtoFromBinaryFileOrDie(file, net);
  UpgradeNetAsNeeded(file, net);
}

void ReadSolverParamsFromTextFileOrDie(const string& file, SolverParameter* solver) {
  ParseSolverText(core::ReadTextBytes(file), file, solver);
  RejectEmptyMessage(*solver, file);
  core::ResolvePaths(file, *solver);
}

}  // namespace caffe

// `caffe summary`: a net's shapes, work and memory. The net is set up and planned, but never run.
#include "caffe/compiler/passes/passes.hpp"
#include "caffe/compiler/runtime/program.hpp"
#include "caffe/diagnosis/text_table.hpp"
#include "caffe/format/proto/whole_schema.hpp"
#include "caffe/net/executor.hpp"
#include "caffe/net/section/section_graph.hpp"
#include "commands.hpp"

DEFINE_string(shape, "",
              "Another shape for the first input, such as 1x3x224x224, or for any as "
              "TOP=SHAPE,TOP=SHAPE. A data layer then needs no data.");

namespace caffe::cli {
namespace {

using core::Grouped;
using core::TextTable;

/// Counts each storage once, however many blobs share it.
class ByteCounter {
 public:
  /// Returns the bytes that are new.
  size_t Add(const core::Storage& storage, const BlobBase& blob) {
    const size_t bytes = seen_.insert(&storage).second ? blob.count() * sizeof(float) : 0;
    total_ += bytes;
    return bytes;
  }
  size_t AddData(const BlobBase& blob) { return Add(blob.data_storage(), blob); }
  size_t total() const { return total_; }

 private:
  set<const core::Storage*> seen_;
  size_t total_ = 0;
};

/// Drawing random weights would take most of the time.
void ClearFillers(google::protobuf::Message& message) {
  if (message.GetDescriptor() == FillerParameter::descriptor()) return message.Clear();
  for (const auto* field : core::FieldsSetIn(message)) {
    if (field->message_type() != nullptr && !field->is_repeated()) {
      ClearFillers(*message.GetReflection()->MutableMessage(&message, field));
    }
  }
}

std::unique_ptr<Net<float>> SetUpForSummary(Model model) {
  if (!FLAGS_shape.empty()) ForceInputShapes(FLAGS_shape, model.param);
  for (LayerParameter& layer : *model.param.mutable_layer()) {
    ClearFillers(layer);
    ReadLazily(layer);
  }
  try {
    return std::make_unique<Net<float>>(model.param, model.lines);
  } catch (const FileError& error) {
    throw FileError(error.what(), ". With --shape, such as 1x3x224x224, no data are needed");
  }
}

/// Calls `visit(first, last)` for each run of layers that is compiled as one.
template <typename Visit>
void ForEachSection(const core::Executor& executor, Visit visit) {
  const int count = static_cast<int>(executor.layers().size());
  for (int first = 0, end = 0; first < count; first = ++end) {
    while (end < count && !executor.RunsItself(end)) ++end;
    if (end > first) visit(first, end - 1);
  }
}

/// By layer. Unknown for one that has parameters and does not say what it does with them.
vector<std::optional<int64_t>> MultiplyAdds(Net<float>& net) {
  vector<std::optional<int64_t>> counts(net.layers().size(), 0);
  ForEachSection(net.executor(), [&](int first, int last) {
    const core::SectionGraph section(net.executor().context(), {first, last});
    for (const core::Node& node : section.graph.nodes()) {
      const core::Cost cost = core::CostOf(node.op, core::SignatureOf(section.graph, node));
      counts[node.layer] = counts[node.layer].value_or(0) + std::llround(cost.operations / 2);
    }
  });
  for (int i = 0; i < std::ssize(counts); ++i) {
    if (net.executor().RunsItself(i) && !net.layers()[i]->blobs().empty()) counts[i].reset();
  }
  return counts;
}

/// What a lean pass on the CPU holds beside the parameters: its arenas, and the blobs outside them.
size_t PlannedBytes(Net<float>& net, bool backward) {
  struct Planned {};
  const core::Executor& executor = net.executor();
  const auto& slots = executor.layers();
  const core::Blame blame = [&](int layer) { core::LayerSlot::RethrowFrom(slots[layer]->site); };
  size_t arenas = 0;
  ByteCounter blobs;
  ForEachSection(executor, [&](int first, int last) {
    const bool both =
        backward && std::any_of(&slots[first], &slots[last] + 1,
                                [](const auto& slot) { return slot->needs_backward; });
    core::SectionGraph section(executor.context(), {first, last, both, core::Keeps::kPinned});
    for (const core::Port& port : section.ports.ports) {
      if (port.blob == nullptr) continue;
      const bool diff = port.kind == core::Port::Kind::kDiff;
      blobs.Add(diff ? port.blob->diff_storage() : port.blob->data_storage(), *port.blob);
    }
    const auto note = [&](const core::Program& plan) {
      arenas += plan.arena_bytes();
      throw Planned();  // Its kernels are not needed.
    };
    try {
      const core::Program program(std::move(section.graph), executor.target(),
                                  {.backward = both,
                                   .ports = static_cast<core::PortId>(section.ports.ports.size()),
                                   .planned = note},
                                  blame);
    } catch (const Planned&) {
    }
  });
  for (const auto& slot : slots) {
    if (slot->ops != nullptr) continue;
    for (const BlobBase* top : slot->tops) blobs.AddData(*top);
  }
  return arenas + blobs.total();
}

struct NetTotals {
  int64_t learned = 0, fixed = 0, multiply_adds = 0;
  vector<string> uncounted;
  ByteCounter blobs;
};

string ShapesOf(const Blobs<float>& tops) {
  return core::Joined(tops, ", ", [](const Blob<float>* top) {
    return top->num_axes() > 0 ? Text(core::Shape(top->shape())) : "scalar";
  });
}

vector<string> LayerTable(Net<float>& net, const NetParameter& written, NetTotals& totals) {
  constexpr auto kRight = TextTable::kRight;
  TextTable table({{"layer"},
                   {"type"},
                   {"output"},
                   {"parameters", kRight},
                   {"multiply-adds", kRight},
                   {"output MB", kRight}});
  NetParameter filtered;
  Net<float>::FilterNet(written, &filtered);
  auto source = filtered.layer().begin();
  const auto counts = MultiplyAdds(net);
  const auto cell = [](int64_t count) { return count > 0 ? Grouped(count) : ""; };
  for (int i = 0, id = 0, learnable = 0; i < std::ssize(net.layers()); ++i) {
    // The net has added the others, which are Splits.
    if (source == filtered.layer().end() || source->name() != net.layer_names()[i]) continue;
    int64_t own = 0;
    for (const auto& blob : net.layers()[i]->blobs()) {
      if (net.param_owners()[id++] >= 0) continue;
      own += blob->count();
      (net.params_lr()[learnable++] != 0 ? totals.learned : totals.fixed) += blob->count();
    }
    size_t bytes = 0;
    for (const Blob<float>* top : net.top_vecs()[i]) bytes += totals.blobs.AddData(*top);
    const std::optional<int64_t> count = counts[i];
    totals.multiply_adds += count.value_or(0);
    if (!count) totals.uncounted.push_back(source->name());
    table.Add({source->name(), source->type(), ShapesOf(net.top_vecs()[i]),
               own == 0 && !net.layers()[i]->blobs().empty() ? "shared" : cell(own),
               count ? cell(*count) : "?", bytes > 0 ? core::Megabytes(bytes) : ""});
    ++source;
  }
  return table.Lines();
}

vector<string> CountLines(const Net<float>& net, const NetTotals& totals) {
  const int batch =
      !net.blobs().empty() && net.blobs()[0]->num_axes() > 0 ? net.blobs()[0]->shape(0) : 0;
  string parameters = "Parameters:     " + Grouped(totals.learned + totals.fixed);
  if (totals.fixed > 0) parameters += Text(", of which ", Grouped(totals.learned), " are learned");
  string work = "Multiply-adds:  " + Grouped(totals.multiply_adds) + " in a forward pass";
  if (batch > 1) work += Text(", ", Grouped(totals.multiply_adds / batch), " for each of ", batch);
  if (!totals.uncounted.empty()) work += ", without " + core::Joined(totals.uncounted, ", ");
  return {"", parameters, work};
}

vector<string> MemoryLines(Net<float>& net, const NetTotals& totals) {
  const bool training = net.phase() == TRAIN;
  vector<pair<const char*, size_t>> parts = {
      {"parameters", (totals.learned + totals.fixed) * sizeof(float)}};
  if (training)
    parts.emplace_back("their gradients, and SGD's history", 2 * totals.learned * sizeof(float));
  parts.emplace_back(
      training ? "values of a training step, as planned" : "values of a forward pass, as planned",
      PlannedBytes(net, training));
  TextTable table = core::MemoryTable("Memory in fp32", parts);
  table.Add({"  (all layers' outputs, if each is kept)", core::Megabytes(totals.blobs.total())});
  return table.Lines();
}

}  // namespace

void SummaryCommand() {
  QuietenLog();
  const std::optional<Phase> phase = PhaseFromFlags();
  Model model = ReadModel(phase);
  if (!phase && std::ranges::none_of(model.param.layer(), IsLoss)) {
    model.param.mutable_state()->set_phase(TEST);  // Deploy nets may have rules too.
  }
  UseCpu();
  const auto net = SetUpForSummary(model);
  NetTotals totals;
  PrintLines(
      {Text(net->name().empty() ? FLAGS_model : net->name(), " in ", Phase_Name(net->phase())),
       ""});
  PrintLines(LayerTable(*net, model.param, totals));
  PrintLines(CountLines(*net, totals));
  PrintLines({""});
  PrintLines(MemoryLines(*net, totals));
}

}  // namespace caffe::cli

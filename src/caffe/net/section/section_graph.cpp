#include "caffe/net/section/section_graph.hpp"

#include "caffe/net/lowering.hpp"
#include "caffe/ops/movement/movement.hpp"

namespace caffe::core {

class SectionGraph::LayerLowering : public Lowering {
 public:
  LayerLowering(SectionGraph& section, int index, const LayerSlot& slot)
      : Lowering(section.graph, slot.param(), index, slot.bottoms, slot.tops),
        section_(section),
        slot_(slot) {
    // All at once, since a top that is set in place would hide its bottom.
    for (int i = 0; i < bottom_count(); ++i) bottom_values_.push_back(section.ReadBottom(index, i));
    first_new_ = graph_.value_count();
  }

  ValueId Bottom(int index) override { return bottom_values_[index]; }

  ValueId Param(int index, const Shape& shape, const FillerParameter&) override {
    if (index >= slot_.param_count()) throw Error("its blob ", index, " is missing");
    RequireParamShape(index, slot_.param_blob(index), shape);
    return section_.ReadParam(index_, index, shape);
  }

  void UpdateParam(int index, ValueId value) override {
    if (section_.context_.shared != nullptr || section_.context_.frozen_statistics) return;
    section_.param_writes_[&slot_.param_blob(index).data_storage()] = {value, index_, index};
  }

  ValueId RandomKey() override {
    if (section_.key_ == kAbsent) {
      section_.key_ =
          graph_.AddInput({sizeof(uint64_t)}, section_.AddPort({Port::Kind::kKey}), DType::kU8);
    }
    return section_.key_;
  }

  Communicator* ranks() const override {
    section_.ports.depends_on_ranks = true;
    return section_.context_.ranks;
  }

  void SetTop(int index, ValueId value) override {
    // Each top needs a value of its own to carry its ports.
    const bool taken = value < first_new_ || graph_.value(value).port != kNoPort ||
                       !top_values_.insert(value).second;
    section_.WriteTop(index_, index, taken ? Map(View{}, {value}) : value);
  }

  void ShareTop(int index, const Shape& shape) override {
    section_.values_[tops_[index]] = Emit(View{}, {Bottom(0)}, shape);
  }

 private:
  SectionGraph& section_;
  const LayerSlot& slot_;
  std::vector<ValueId> bottom_values_;
  std::set<ValueId> top_values_;
  ValueId first_new_;
};

SectionGraph::SectionGraph(const ExecutionContext& context, const SectionRequest& request)
    : graph(context.target.real), context_(context), request_(request) {
  for (int layer = request.first; layer <= request.last; ++layer) {
    const LayerSlot& slot = *context.layers[layer];
    slot.Blame([&] {
      LayerLowering lowering(*this, layer, slot);
      slot.ops->Lower(lowering);
    });
  }
  ConnectData();
  if (request.backward) ConnectSeeds();
}

PortId SectionGraph::AddPort(Port port) {
  ports.ports.push_back(std::move(port));
  return static_cast<PortId>(ports.ports.size()) - 1;
}

PortId SectionGraph::DiffPort(const BlobBase* blob, int layer) {
  const auto [entry, added] = diff_ports_.try_emplace(blob);
  if (added) entry->second = AddPort({Port::Kind::kDiff, layer, blob});
  return entry->second;
}

bool SectionGraph::ReadLater(const BlobBase* blob) const {
  const auto found = context_.last_use.find(blob);
  return found != context_.last_use.end() && found->second > request_.last;
}

ValueId SectionGraph::ReadBottom(int layer, int index) {
  const LayerSlot& slot = *context_.layers[layer];
  const BlobBase* blob = slot.bottoms[index];
  const auto [entry, is_input] = values_.try_emplace(blob);
  if (is_input) {
    const Shape shape(blob->shape());
    const PortId port = AddPort({Port::Kind::kData, layer, blob});
    entry->second = graph.AddInput(shape, port);
    inputs_.insert(blob);
    input_ports_.emplace(&blob->data_storage(), port);
    // Start from the format that the section before left, unless it is merely a reader's copy.
    const Device device = context_.target.device;
    const auto native = blob->data_storage().WrittenFormat(device, shape);
    if (native && context_.target.tuned &&
        (!IsHalf(native->dtype) || native->dtype == context_.target.compute())) {
      graph.value(entry->second).desc = *native;
    }
  }

  const ValueId id = entry->second;
  Value& value = graph.value(id);
  if (!request_.backward || !slot.needs_backward || !slot.propagate_down[index]) {
    if (!value.needs_gradient) return id;
    return graph.AddNode(View{.detach = true}, {id}, {{value.desc.shape}}, layer).front();
  }
  value.needs_gradient = true;
  propagated_to_.insert(id);
  // Along an in-place chain, the gradient that stays in the blob is that of its earliest version.
  if (has_gradient_.insert(blob).second) {
    if (!request_.lean() || inputs_.contains(blob) || context_.kept_diffs.contains(blob) ||
        (request_.keeps == Keeps::kOnDemand && ReadLater(blob))) {
      value.gradient_to = DiffPort(blob, layer);
    } else if (!ReadLater(blob)) {
      ports.dropped_diffs.push_back({{Port::Kind::kDiff, layer, blob}, index});
    }
  }
  return id;
}

ValueId SectionGraph::ReadParam(int layer, int index, const Shape& shape) {
  const LayerSlot& slot = *context_.layers[layer];
  const BlobBase& blob = slot.param_blob(index);
  if (const auto updated = param_writes_.find(&blob.data_storage());
      updated != param_writes_.end()) {
    return updated->second.value;
  }
  const bool learns = request_.backward && slot.needs_backward && slot.param_learns(index);
  const Storage* diff = learns ? &blob.diff_storage() : nullptr;
  const auto [entry, added] = params_.try_emplace({&blob.data_storage(), diff, shape.dims()});
  if (!added) return entry->second;

  entry->second = graph.AddInput(shape, AddPort({Port::Kind::kParam, layer, nullptr, index}));
  graph.value(entry->second).parameter = true;
  if (learns) {
    Value& value = graph.value(entry->second);
    value.needs_gradient = value.gradient_adds = true;
    value.gradient_to = AddPort({Port::Kind::kParamDiff, layer, nullptr, index});
    const auto [rival, alone] = param_diff_ports_.try_emplace(diff, value.gradient_to);
    if (!alone) ports.ports[rival->second].contended = ports.ports.back().contended = true;
  }
  return entry->second;
}

void SectionGraph::WriteTop(int layer, int index, ValueId value) {
  const BlobBase* blob = context_.layers[layer]->tops[index];
  values_[blob] = value;
  first_writes_.try_emplace(&blob->data_storage(), Write{value, layer, index});
  last_writes_[&blob->data_storage()] = {value, layer, index};
}

void SectionGraph::ConnectData() {
  std::set<const Storage*> kept;
  for (const auto& [blob, value] : values_) {
    if (!request_.lean() || ReadLater(blob)) kept.insert(&blob->data_storage());
  }
  for (const auto& [storage, write] : last_writes_) {
    const auto [first_input, last_input] = input_ports_.equal_range(storage);
    const BlobBase* blob = context_.layers[write.layer]->tops[write.index];
    const Port port{Port::Kind::kData, write.layer, blob, 0, /*written=*/true};
    // An input is written back even by a lean pass, as it would otherwise show a stale value.
    if (!kept.contains(storage) && first_input == last_input) {
      auto& dropped = ports.dropped_data.emplace_back(SectionPorts::Dropped{port, write.index});
      if (request_.keeps != Keeps::kOnDemand) continue;
      dropped.tap = AddPort(port);
      graph.taps().push_back({write.value, dropped.tap, storage->demanded()});
      continue;
    }
    const Write& first = first_writes_.at(storage);
    for (auto input = first_input; input != last_input; ++input) {
      ports.ports[input->second].overwriter = {first.layer, first.index};
    }
    graph.value(write.value).port = AddPort(port);
  }
  for (const auto& [storage, write] : param_writes_) {
    graph.value(write.value).port =
        AddPort({Port::Kind::kParam, write.layer, nullptr, write.index, /*written=*/true});
  }
}

void SectionGraph::ConnectSeeds() {
  for (const auto& [blob, id] : values_) {
    Value& value = graph.value(id);
    if (!value.needs_gradient || propagated_to_.contains(id)) continue;
    // A user may have put a gradient into a diff that no layer writes.
    const bool users = request_.keeps == Keeps::kOnDemand && !has_gradient_.contains(blob);
    if (!request_.lean() || ReadLater(blob) || users)
      value.gradient_from = DiffPort(blob, request_.last);
  }
}

}  // namespace caffe::core

#include "caffe/net/section/direction.hpp"

#include "caffe/compiler/runtime/lanes.hpp"
#include "caffe/ops/loss/softmax.hpp"

namespace caffe::core {

Section::Direction::Direction(Section& section, Compiled& compiled, const ForwardRecord& record,
                              bool backward, bool replays)
    : section_(section),
      context_(section.context_),
      compiled_(compiled),
      record_(record),
      backward_(backward),
      replays_(replays) {
  const std::vector<Program::Binding>& bindings = compiled.program.bindings(backward);
  storages_.reserve(bindings.size());
  for (const Program::Binding& binding : bindings)
    storages_.push_back(port(binding).kind == Port::Kind::kKey ? nullptr
                                                               : &StorageOf(port(binding)));
}

void Section::Direction::Bind(Fingerprint& fingerprint) {
  const auto lock = section_.LockWeights();
  Program& program = compiled_.program;
  RefreshFoldedWeights();
  std::vector<Storage*> results;
  ForEachStorage([&](Storage& storage, bool written) {
    storage.BeforePass(device());
    if (written) results.push_back(&storage);
  });
  Storage::AnnounceChanges(results);
  for (size_t i = 0; const Program::Binding& binding : program.bindings(backward_)) {
    context_.layers[port(binding).layer]->Blame([&] {
      program.Bind(binding.value, Resolve(binding, storages_[i++], fingerprint), fingerprint);
    });
  }
  Lanes& lanes = context_.lanes != nullptr ? *context_.lanes : Lanes::OfThisThread(device());
  program.Bind(backward_, section_.arena_.data(), lanes, context_.faults, fingerprint);
  if (backward_ && context_.overlapped != nullptr) {
    claimed_ = context_.overlapped->Claim(section_.first_, fingerprint);
  }
}

void Section::Direction::Enqueue(Stream stream, Trace* trace) {
  if (claimed_.begin < claimed_.end) return EnqueueAndSend(*context_.overlapped, stream, trace);
  compiled_.program.Enqueue(backward_, stream, context_.profile, trace);
  for (const Addition& each : additions_) Add(each, stream);
}

void Section::Direction::Finish() {
  ForEachStorage([&](Storage& storage, bool written) {
    if (written) storage.AfterPass(device());
  });
  if (replays_ || compiled_.recomputation) return;
  const SectionPorts& ports = compiled_.ports;
  for (const auto& [port, index, tap] : backward_ ? ports.dropped_diffs : ports.dropped_data) {
    const LayerSlot& slot = *context_.layers[port.layer];
    Storage& storage = context_.MemoryOf(port)->storage();
    if (storage.discarded()) continue;
    storage.Discard(Text("the ", backward_ ? "diff" : "data", " of blob \"",
                         backward_ ? slot.param().bottom(index) : slot.param().top(index),
                         "\" was not kept, because the last pass was lean; pin the blob, or run "
                         "a pass with lean off"));
  }
}

void Section::Direction::RealizeInputs() const {
  ForEachStorage([](Storage& storage, bool written) {
    if (!written) storage.Realize();
  });
}

void Section::Direction::Add(const Addition& addition, Stream stream) const {
  ConvertTensor(device(), *addition.desc, addition.from, addition.desc->Plain(context_.target.real),
                addition.to, /*accumulate=*/true, stream);
}

void Section::Direction::EnqueueAndSend(GradientBuckets& buckets, Stream stream, Trace* trace) {
  Communicator& ranks = buckets.ranks();
  const std::unordered_map<const Storage*, int> bucket_of = buckets.DiffsOf(claimed_);
  const auto add_to = [&](int bucket, Stream on) {
    for (const Addition& each : additions_) {
      const auto found = bucket_of.find(each.diff);
      if ((found != bucket_of.end() ? found->second : -1) == bucket) Add(each, on);
    }
  };
  Stream exchanges = ranks.Follow(stream);
  Milestones milestones{.values = std::vector<std::vector<ValueId>>(claimed_.end - claimed_.begin),
                        .written = [&](Stream lane) { ranks.Follow(lane); },
                        .reached =
                            [&](int milestone) {
                              add_to(claimed_.begin + milestone, exchanges);
                              buckets.Send(claimed_.begin + milestone, exchanges, trace);
                            },
                        .between = [&] { ranks.Poll(); }};
  for (const Program::Binding& binding : compiled_.program.bindings(backward_)) {
    if (!binding.write || port(binding).kind != Port::Kind::kParamDiff) continue;
    const auto found = bucket_of.find(&StorageOf(port(binding)));
    if (found == bucket_of.end()) continue;
    milestones.values[found->second - claimed_.begin].push_back(binding.value);
  }
  compiled_.program.Enqueue(backward_, stream, context_.profile, trace, &milestones);
  add_to(-1, stream);
  // A graph must end with all its streams joined. The CPU goes on, and waits only at the end.
  if (device() == Device::kGpu) ranks.Finish(stream);
}

Storage& Section::Direction::StorageOf(const Port& port) const {
  if (port.kind == Port::Kind::kFolded) return *port.folded;
  if (!port.is_data()) return context_.BlobOf(port).diff_storage();
  if (replays_ || port.overwriter) return record_.ValueOf(context_, port);
  return context_.BlobOf(port).data_storage();
}

void Section::Direction::RefreshFoldedWeights() {
  for (size_t i = 0; i < compiled_.folded.size(); ++i) {
    const Folding& folding = compiled_.program.foldings()[i];
    std::vector<Storage*> sources;
    sources.reserve(folding.inputs.size());
    for (const Value& input : folding.inputs) {
      sources.push_back(input.port == kNoPort ? nullptr
                                              : &StorageOf(compiled_.ports.ports[input.port]));
    }
    context_.layers[folding.layer]->Blame(
        [&] { compiled_.folded[i]->Refresh(folding, context_.target, sources); });
  }
}

void* Section::Direction::Resolve(const Program::Binding& binding, Storage* storage,
                                  Fingerprint& fingerprint) {
  const Port& source = port(binding);
  if (source.kind == Port::Kind::kKey) {
    section_.key_.Reserve(device(), sizeof(uint64_t));
    if (!backward_) {
      Poke(device(), section_.key_.data(), &record_.pass.key, sizeof(uint64_t));
    }
    return section_.key_.data();
  }
  const TensorDesc& desc = compiled_.program.desc(binding.value);
  if (!binding.write) return const_cast<void*>(storage->Read(device(), desc));
  if (source.kind != Port::Kind::kParamDiff || (storage->zero() && !source.contended)) {
    return storage->Write(device(), desc);
  }
  Buffer& spare = compiled_.spares[binding.port];
  spare.Reserve(device(), desc.bytes());
  additions_.push_back({&desc, spare.data(), storage->Modify(device()), storage});
  fingerprint.Add(additions_.back().to);
  return spare.data();
}

}  // namespace caffe::core

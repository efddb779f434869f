#include "caffe/net/section.hpp"

#include <algorithm>

#include "caffe/net/gradient_buckets.hpp"
#include "caffe/ops/loss/softmax.hpp"

namespace caffe::core {

struct Section::Compiled {
  std::vector<int64_t> key;
  SectionRequest request;
  SectionPorts ports;
  Program program;
  /// By port: where a parameter's gradient is written when it has to be added to an earlier one.
  std::map<PortId, Buffer> spares;
  /// For each of the program's foldings.
  std::vector<FoldedWeights*> folded;
};

/// One direction of one program, tied to the blobs as they are now.
class Section::Half : public Work {
 public:
  Half(Section& section, Compiled& compiled, bool backward)
      : section_(section), net_(section.net_), compiled_(compiled), backward_(backward) {}

  void Bind(Fingerprint& fingerprint) override {
    const auto lock = section_.LockWeights();
    Program& program = compiled_.program;
    if (!backward_ && !compiled_.request.recompute) SaveOverwrittenInputs();
    RefreshFoldedWeights();
    ForEachStorage([&](Storage& storage, bool) { storage.BeforePass(device()); });
    for (const Program::Binding& binding : program.bindings(backward_)) {
      net_.layers_[port(binding).layer]->Blame(
          [&] { program.Bind(binding.value, Resolve(binding, fingerprint), fingerprint); });
    }
    program.Bind(backward_, section_.arena_.data(), net_.faults(), fingerprint);
    if (backward_ && net_.overlapped_ != nullptr) {
      claimed_ = net_.overlapped_->Claim(compiled_.request.backward_first, fingerprint);
    }
  }

  void Enqueue(Stream stream) override {
    if (claimed_.begin < claimed_.end) return EnqueueAndSend(*net_.overlapped_, stream);
    compiled_.program.Enqueue(backward_, stream, net_.profile_);
    for (const Addition& each : additions_) Add(each, stream);
  }

  void Finish() override {
    ForEachStorage([&](Storage& storage, bool written) {
      if (written) storage.AfterPass(device());
    });
    const SectionPorts& ports = compiled_.ports;
    for (const auto& [layer, index] : backward_ ? ports.dropped_diffs : ports.dropped_data) {
      const LayerSlot& slot = *net_.layers_[layer];
      Storage& storage =
          backward_ ? slot.bottoms[index]->diff_storage() : slot.tops[index]->data_storage();
      if (storage.discarded()) continue;
      storage.Discard(Text("the ", backward_ ? "diff" : "data", " of blob \"",
                           backward_ ? slot.param().bottom(index) : slot.param().top(index),
                           "\" was not kept, because the last pass was lean; pin the blob, or run "
                           "a pass with lean off"));
    }
  }

 private:
  struct Addition {
    const TensorDesc* desc;
    const void* from;
    void* to;
    const Storage* diff;
  };

  void Add(const Addition& addition, Stream stream) const {
    ConvertTensor(device(), *addition.desc, addition.from, addition.desc->Plain(net_.target().real),
                  addition.to, /*accumulate=*/true, stream);
  }

  /// Sends each claimed bucket to the other ranks as soon as its last writer is done.
  void EnqueueAndSend(GradientBuckets& buckets, Stream stream) {
    Communicator& ranks = buckets.ranks();
    const std::unordered_map<const Storage*, int> bucket_of = buckets.DiffsOf(claimed_);
    const auto add_to = [&](int bucket, Stream on) {
      for (const Addition& each : additions_) {
        const auto found = bucket_of.find(each.diff);
        if ((found != bucket_of.end() ? found->second : -1) == bucket) Add(each, on);
      }
    };
    Stream exchanges = ranks.Follow(stream);
    Milestones milestones{
        .values = std::vector<std::vector<ValueId>>(claimed_.end - claimed_.begin),
        .written = [&](Stream lane) { ranks.Follow(lane); },
        .reached =
            [&](int milestone) {
              add_to(claimed_.begin + milestone, exchanges);
              buckets.Send(claimed_.begin + milestone, exchanges);
            },
        .between = [&] { ranks.Poll(); }};
    for (const Program::Binding& binding : compiled_.program.bindings(backward_)) {
      if (!binding.write || port(binding).kind != Port::Kind::kParamDiff) continue;
      const auto found = bucket_of.find(&section_.StorageOf(port(binding)));
      if (found == bucket_of.end()) continue;
      milestones.values[found->second - claimed_.begin].push_back(binding.value);
    }
    compiled_.program.Enqueue(backward_, stream, net_.profile_, &milestones);
    add_to(-1, stream);
    // A graph must end with all its streams joined. The CPU goes on, and waits only at the end.
    if (device() == Device::kGpu) ranks.Finish(stream);
  }

  Device device() const { return net_.target().device; }
  const Port& port(const Program::Binding& binding) const {
    return compiled_.ports.ports[binding.port];
  }

  template <typename Visit>
  void ForEachStorage(Visit visit) const {
    for (const Program::Binding& binding : compiled_.program.bindings(backward_)) {
      if (port(binding).kind != Port::Kind::kKey)
        visit(section_.StorageOf(port(binding)), binding.write);
    }
  }

  void SaveOverwrittenInputs() {
    for (const Port& each : compiled_.ports.ports) {
      if (each.shadow) net_.SaveShadow(each.shadow->first, each.shadow->second);
    }
  }

  void RefreshFoldedWeights() {
    for (size_t i = 0; i < compiled_.folded.size(); ++i) {
      const Folding& folding = compiled_.program.foldings()[i];
      std::vector<Storage*> sources;
      sources.reserve(folding.inputs.size());
      for (const Value& input : folding.inputs) {
        sources.push_back(input.port == kNoPort
                              ? nullptr
                              : &section_.StorageOf(compiled_.ports.ports[input.port]));
      }
      net_.layers_[folding.layer]->Blame(
          [&] { compiled_.folded[i]->Refresh(folding, net_.target(), sources); });
    }
  }

  void* Resolve(const Program::Binding& binding, Fingerprint& fingerprint) {
    const Port& source = port(binding);
    if (source.kind == Port::Kind::kKey) {
      section_.key_.Reserve(device(), sizeof(uint64_t));
      if (!backward_) {
        Poke(device(), section_.key_.data(), &net_.keys_[section_.first_], sizeof(uint64_t));
      }
      return section_.key_.data();
    }
    Storage& storage = section_.StorageOf(source);
    const TensorDesc& desc = compiled_.program.desc(binding.value);
    if (!binding.write) return const_cast<void*>(storage.Read(device(), desc));
    if (source.kind != Port::Kind::kParamDiff || (storage.zero() && !source.contended)) {
      return storage.Write(device(), desc);
    }
    Buffer& spare = compiled_.spares[binding.port];
    spare.Reserve(device(), desc.bytes());
    additions_.push_back({&desc, spare.data(), storage.Modify(device()), &storage});
    fingerprint.Add(additions_.back().to);
    return spare.data();
  }

  Section& section_;
  Executor& net_;
  Compiled& compiled_;
  bool backward_;
  std::vector<Addition> additions_;
  GradientBuckets::Range claimed_;
};

Section::Section(Executor& net, int first, int last) : net_(net), first_(first), last_(last) {}
Section::~Section() = default;

Storage& Section::StorageOf(const Port& port) const {
  if (port.kind == Port::Kind::kFolded) return *port.folded;
  if (port.shadow) {
    const auto shadow = net_.shadows_.find(*port.shadow);
    if (shadow != net_.shadows_.end() && shadow->second.valid) return shadow->second.storage;
  }
  const BlobBase& blob =
      port.blob != nullptr ? *port.blob : net_.layers_[port.layer]->param_blob(port.param);
  const bool diff = port.kind == Port::Kind::kDiff || port.kind == Port::Kind::kParamDiff;
  return diff ? blob.diff_storage() : blob.data_storage();
}

std::unique_lock<std::mutex> Section::LockWeights() const {
  if (net_.shared_ == nullptr) return {};
  return std::unique_lock(net_.shared_->mutex);
}

static void AppendShape(std::vector<int64_t>& words, const BlobBase& blob) {
  words.push_back(blob.num_axes());
  words.insert(words.end(), blob.shape().begin(), blob.shape().end());
}

void Section::Reshape() {
  const auto survey = [&] {
    std::vector<int64_t> words;
    words.reserve(blobs_seen_.size());
    for (int layer = first_; layer <= last_; ++layer) {
      for (const auto* blobs : {&net_.layers_[layer]->bottoms, &net_.layers_[layer]->tops}) {
        for (const BlobBase* blob : *blobs) {
          AppendShape(words, *blob);
          words.push_back(reinterpret_cast<intptr_t>(blob->data().get()));
        }
      }
    }
    return words;
  };
  if (survey() == blobs_seen_) return;
  for (int layer = first_; layer <= last_; ++layer) {
    LayerSlot& slot = *net_.layers_[layer];
    slot.Blame([&] { slot.Reshape(); });
  }
  blobs_seen_ = survey();
}

SectionRequest Section::Whole(bool lean, bool backward) const {
  const auto begin = net_.layers_.begin();
  const bool any = backward && std::any_of(begin + first_, begin + last_ + 1,
                                           [](const auto& slot) { return slot->needs_backward; });
  return {first_, last_, any ? first_ : last_ + 1, lean};
}

std::vector<int64_t> Section::Key(const SectionRequest& request) const {
  std::vector<int64_t> key = {request.last, request.backward_first, request.lean,
                              request.recompute};
  key.reserve(blobs_seen_.size() * 2);
  for (int layer = first_; layer <= request.last; ++layer) {
    const LayerSlot& slot = *net_.layers_[layer];
    for (const BlobBase* blob : slot.bottoms.empty() ? slot.tops : slot.bottoms)
      AppendShape(key, *blob);
    if (request.backward())
      key.insert(key.end(), slot.propagate_down.begin(), slot.propagate_down.end());
    if (slot.param().batch_norm_param().across_ranks()) {
      key.push_back(reinterpret_cast<intptr_t>(net_.ranks_));
    }
    for (int i = 0; i < slot.param_count(); ++i) {
      key.push_back(int64_t{slot.param_blob(i).count()} * 2 + (slot.param_learns(i) ? 1 : 0));
    }
  }
  return key;
}

Section::Compiled& Section::Compile(const SectionRequest& request) {
  constexpr size_t kMostPrograms = 16;
  std::vector<int64_t> key = Key(request);
  if (const auto known = std::ranges::find(programs_, key, &Compiled::key);
      known != programs_.end()) {
    programs_.splice(programs_.begin(), programs_, known);
    return programs_.front();
  }
  SectionGraph built(net_, request);
  const Blame blame = [&](int layer) { LayerSlot::RethrowFrom(net_.layers_[layer]->site); };
  // Where shapes keep changing, timing kernels for each would cost far more than it gains.
  Target target = net_.target();
  target.policy.deterministic |= programs_.size() == kMostPrograms;
  Program program(
      std::move(built.graph), target,
      {.backward = request.backward(),
       .keep_saved = !request.lean,
       .ports = static_cast<PortId>(built.ports.ports.size()),
       .layer_name = [this](int layer) { return net_.layers_[layer]->param().name(); },
       .planned = [&](const Program& plan) { CheckMemory(plan, built.ports, request.last); }},
      blame);
  programs_.push_front({std::move(key), request, std::move(built.ports), std::move(program)});
  AddFoldedPorts(programs_.front());
  if (programs_.size() > kMostPrograms) {
    if (saved_ == &programs_.back()) saved_ = nullptr;
    programs_.pop_back();
  }
  return programs_.front();
}

/// Gives up before kernels are timed, which at a batch that is far too large would take minutes.
void Section::CheckMemory(const Program& program, const SectionPorts& ports, int last) {
  if (net_.target().device != Device::kGpu) return;
  std::map<ValueId, size_t> blobs;
  for (const bool backward : {false, true}) {
    for (const Program::Binding& binding : program.bindings(backward)) {
      if (binding.port < std::ssize(ports.ports) && ports.ports[binding.port].blob != nullptr)
        blobs[binding.value] = program.desc(binding.value).bytes();
    }
  }
  size_t bytes = program.arena_bytes();
  for (const auto& [value, size] : blobs) bytes += size;
  net_.bytes_per_element_ = static_cast<double>(bytes) / net_.TopElements(first_, last);

  const size_t more = program.arena_bytes() - std::min(program.arena_bytes(), arena_.size());
  constexpr size_t kWorthAsking = 256 << 20;
  if (more > kWorthAsking && more > GpuBytesFree()) throw OutOfGpuMemory::For(more);
}

void Section::AddFoldedPorts(Compiled& compiled) {
  const auto lock = LockWeights();
  // A layer that is called by itself is layer 0 whatever its place, so it keeps its own.
  const bool shared = net_.shared_ != nullptr && net_.last_layer() > 0;
  FoldedWeightsByLayer& folded = shared ? net_.shared_->folded : folded_;
  std::vector<Port>& ports = compiled.ports.ports;
  for (const Folding& folding : compiled.program.foldings()) {
    std::vector<int64_t> key = {folding.layer, folding.outputs[0].desc.shape.count(),
                                folding.outputs[1].desc.shape.count()};
    for (const Value& input : folding.inputs) {
      const bool present = input.port != kNoPort;
      key.insert(key.end(),
                 {present ? ports[input.port].layer : -1, present ? ports[input.port].param : -1});
    }
    FoldedWeights& weights = folded.try_emplace(key, folding).first->second;
    compiled.folded.push_back(&weights);
    for (int output = 0; output < std::ssize(folding.outputs); ++output) {
      ports.push_back(
          {.kind = Port::Kind::kFolded, .layer = folding.layer, .folded = &weights.output(output)});
    }
  }
}

void Section::Launch(Compiled& compiled, bool forward, bool backward, std::span<Work* const> then) {
  const Device device = net_.target().device;
  saved_ = nullptr;
  if (forward) arena_.Reserve(device, compiled.program.arena_bytes());
  Half forward_half(*this, compiled, false);
  Half backward_half(*this, compiled, true);
  std::vector<Work*> sequence;
  if (forward) sequence.push_back(&forward_half);
  if (backward) sequence.push_back(&backward_half);
  sequence.insert(sequence.end(), then.begin(), then.end());
  net_.Watch([&] {
    launcher_.Run(device, sequence, /*may_capture=*/net_.profile_ == nullptr, net_.ranks_);
  });
  ran_backward_ = backward;
  // A lean backward pass reuses the memory of what it has finished with.
  if (!backward || !compiled.request.lean) saved_ = &compiled;
}

void Section::Forward(bool lean, bool save) {
  Reshape();
  Compiled* compiled = nullptr;
  if (save && can_save_) {
    try {
      compiled = &Compile(Whole(lean, true));
    } catch (const NetError&) {
      // Perhaps a layer has no gradient. That is an error only once a backward pass is asked for,
      // which then compiles again; any other error comes up again right away.
      can_save_ = false;
    }
  }
  Launch(compiled != nullptr ? *compiled : Compile(Whole(lean, false)), true, false, {});
}

void Section::Run(bool lean, bool backward, std::span<Work* const> then) {
  Reshape();
  const SectionRequest request = Whole(lean, backward);
  Launch(Compile(request), true, request.backward(), then);
}

void Section::Backward(int last, int first) {
  SectionRequest request{first_, last, first};
  if (saved_ != nullptr) {
    request.lean = saved_->request.lean;
    request.recompute = saved_->request.recompute;
    if (Key(request) == saved_->key) return Launch(*saved_, false, true, {});
  }
  Launch(Compile({first_, last, first, /*lean=*/false, /*recompute=*/true}), true, true, {});
}

std::vector<std::string> Section::StepNames() const {
  if (programs_.empty()) return {};
  std::vector<std::string> names = programs_.front().program.StepNames(false);
  if (ran_backward_)
    std::ranges::move(programs_.front().program.StepNames(true), std::back_inserter(names));
  return names;
}

}  // namespace caffe::core

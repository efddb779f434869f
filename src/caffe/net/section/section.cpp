#include "caffe/net/section/section.hpp"

#include <algorithm>

#include "caffe/net/section/direction.hpp"

namespace caffe::core {

Section::Section(ExecutionContext& context, int first, int last)
    : context_(context), first_(first), last_(last) {
  std::set<const BlobBase*> all, shaping;
  for (int layer = first; layer <= last; ++layer) {
    const LayerSlot& slot = *context.layers[layer];
    const std::vector<BlobBase*>& sources = slot.bottoms.empty() ? slot.tops : slot.bottoms;
    shaping.insert(sources.begin(), sources.end());
    all.insert(slot.bottoms.begin(), slot.bottoms.end());
    all.insert(slot.tops.begin(), slot.tops.end());
  }
  blobs_.assign(all.begin(), all.end());
  shaping_.assign(shaping.begin(), shaping.end());
}
Section::~Section() = default;

std::unique_lock<std::mutex> Section::LockWeights() const {
  if (context_.shared == nullptr) return {};
  return std::unique_lock(context_.shared->mutex);
}

static void AppendShape(std::vector<int64_t>& words, const BlobBase& blob) {
  words.push_back(blob.num_axes());
  for (const int size : blob.shape()) words.push_back(size);
}

void Section::Reshape() {
  const auto describe_blobs = [&] {
    std::vector<int64_t> words;
    words.reserve(blobs_seen_.size());
    for (const BlobBase* blob : blobs_) {
      AppendShape(words, *blob);
      words.push_back(reinterpret_cast<intptr_t>(blob->data().get()));
    }
    return words;
  };
  if (describe_blobs() == blobs_seen_) return;
  for (int layer = first_; layer <= last_; ++layer) {
    LayerSlot& slot = *context_.layers[layer];
    slot.Blame([&] { slot.Reshape(); });
  }
  blobs_seen_ = describe_blobs();
}

std::vector<int64_t> Section::Key(const SectionRequest& request) const {
  std::vector<int64_t> key = {request.backward, static_cast<int64_t>(request.keeps)};
  key.reserve(blobs_seen_.size() * 2);
  for (const BlobBase* blob : shaping_) AppendShape(key, *blob);
  for (int layer = first_; layer <= last_; ++layer) {
    const LayerSlot& slot = *context_.layers[layer];
    if (request.backward)
      key.insert(key.end(), slot.propagate_down.begin(), slot.propagate_down.end());
    for (int i = 0, count = slot.param_count(); i < count; ++i) {
      const bool learns = request.backward && slot.param_learns(i);
      key.push_back(int64_t{slot.param_blob(i).count()} * 2 + (learns ? 1 : 0));
    }
  }
  return key;
}

bool Section::Matches(const Compiled& compiled, const std::vector<int64_t>& key) const {
  return compiled.key == key &&
         (!compiled.ports.depends_on_ranks || compiled.ranks == context_.ranks);
}

constexpr size_t kMostPrograms = 16;

Section::Compiled& Section::Compile(Keeps keeps, bool backward) {
  const SectionRequest request{first_, last_, backward && context_.NeedsBackward(first_, last_),
                               keeps};
  std::vector<int64_t> key = Key(request);
  const auto forget = [&](auto compiled) {
    if (saved_ == &*compiled) saved_ = nullptr;
    programs_.erase(compiled);
  };
  const auto known =
      std::ranges::find_if(programs_, [&](const Compiled& each) { return Matches(each, key); });
  if (known != programs_.end()) {
    const auto should_open = [&](const Tap& tap) {
      return !tap.open && context_.MemoryOf(known->ports.ports[tap.port])->storage().demanded();
    };
    if (std::ranges::none_of(known->program.taps(), should_open)) {
      programs_.splice(programs_.begin(), programs_, known);
      return programs_.front();
    }
    forget(known);
  }
  programs_.push_front(Build(request, std::move(key)));
  AddFoldedPorts(programs_.front());
  if (programs_.size() > kMostPrograms) forget(std::prev(programs_.end()));
  return programs_.front();
}

Section::Compiled Section::Build(SectionRequest request, std::vector<int64_t> key) {
  SectionGraph built(context_, request);
  std::shared_ptr<Recomputation> recomputation;
  if (request.keeps == Keeps::kOnDemand) {
    const SectionRequest whole{first_, last_, request.backward};
    // A rank cannot repeat by itself what it has computed with the others.
    if ((built.ports.depends_on_ranks && context_.ranks != nullptr) ||
        (built.ports.dropped_data.empty() && built.ports.dropped_diffs.empty())) {
      Compiled compiled = Build(whole, std::move(key));
      compiled.asked = request.keeps;
      return compiled;
    }
    recomputation = std::make_shared<Recomputation>(context_, built, SectionGraph(context_, whole),
                                                    request.backward);
  }
  const Blame blame = [&](int layer) { LayerSlot::RethrowFrom(context_.layers[layer]->site); };
  // Where shapes keep changing, timing kernels for each would cost far more than it gains.
  Target target = context_.target;
  target.policy.deterministic |= programs_.size() == kMostPrograms;
  Program program(
      std::move(built.graph), target,
      {.backward = request.backward,
       .keep_saved = !request.lean(),
       .checkpoints = context_.checkpoints,
       .ports = static_cast<PortId>(built.ports.ports.size()),
       .rewrites = context_.rewrites,
       .layer_name = [this](int layer) { return context_.layers[layer]->param().name(); },
       .planned = [&](const Program& plan) { CheckMemory(plan, built.ports); }},
      blame);
  std::set<PortId> unwritten;
  for (const SectionPorts::Dropped& dropped : built.ports.dropped_data)
    unwritten.insert(dropped.tap);
  for (const Tap& tap : program.taps()) {
    if (tap.open) unwritten.erase(tap.port);
  }
  if (recomputation) recomputation->Follow(target, program.taps());
  return {std::move(key),
          request,
          request.keeps,
          context_.ranks,
          std::move(built.ports),
          std::move(program),
          std::move(recomputation),
          std::move(unwritten)};
}

/// Gives up before kernels are timed, which at a batch that is far too large would take minutes.
void Section::CheckMemory(const Program& program, const SectionPorts& ports) {
  if (context_.target.device != Device::kGpu) return;
  std::map<ValueId, size_t> blobs;
  for (const bool backward : {false, true}) {
    for (const Program::Binding& binding : program.bindings(backward)) {
      if (binding.port < std::ssize(ports.ports) && ports.ports[binding.port].blob != nullptr)
        blobs[binding.value] = program.desc(binding.value).bytes();
    }
  }
  size_t bytes = program.arena_bytes();
  for (const auto& [value, size] : blobs) bytes += size;
  context_.bytes_per_element = static_cast<double>(bytes) / context_.TopElements(first_, last_);

  const size_t more = program.arena_bytes() - std::min(program.arena_bytes(), arena_.size());
  constexpr size_t kWorthAsking = 256 << 20;
  if (more > kWorthAsking && more > GpuBytesFree()) throw OutOfGpuMemory::For(more);
}

void Section::AddFoldedPorts(Compiled& compiled) {
  const auto lock = LockWeights();
  // A layer that is called by itself is layer 0 whatever its place, so it keeps its own.
  const bool shared = context_.shared != nullptr && !context_.lone;
  FoldedWeightsByLayer& folded = shared ? context_.shared->folded : folded_;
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

void Section::Defer(const Compiled& compiled, ForwardRecord& record, Mode mode) {
  const auto defer = [&](const Port& port) {
    deferred_->Defer(context_.MemoryOf(port)->storage(), port);
  };
  // First, since that ends the last pass's hold on its saved values, whose memory then serves
  // again.
  if (mode != Mode::kBackward) {
    deferred_ = std::make_shared<DeferredPass>(compiled.recomputation, context_.target.device,
                                               record.pass.key);
    for (const SectionPorts::Dropped& dropped : compiled.ports.dropped_data) {
      if (compiled.unwritten.contains(dropped.tap)) defer(dropped.port);
    }
  }
  if (mode == Mode::kForward) return;
  for (const SectionPorts::Dropped& dropped : compiled.ports.dropped_diffs) defer(dropped.port);
  std::set<PortId> seeds;
  for (const Program::Binding& binding : compiled.program.bindings(/*backward=*/true)) {
    const Port& port = compiled.ports.ports[binding.port];
    if (port.kind == Port::Kind::kDiff && !binding.write && seeds.insert(binding.port).second)
      deferred_->AddInput(port, record.Save(context_, port));
  }
}

void Section::Launch(Compiled& compiled, ForwardRecord& record, Mode mode,
                     std::span<Work* const> then, const std::function<void()>& launched) {
  const Device device = context_.target.device;
  const bool forward = mode != Mode::kBackward;
  const bool backward = mode == Mode::kBackward || mode == Mode::kBoth;
  saved_ = nullptr;
  if (forward) arena_.Reserve(device, compiled.program.arena_bytes());
  std::optional<Direction> forward_work, backward_work;
  std::vector<Work*> sequence;
  if (forward) {
    sequence.push_back(
        &forward_work.emplace(*this, compiled, record, /*backward=*/false, mode == Mode::kReplay));
  }
  if (backward) {
    sequence.push_back(
        &backward_work.emplace(*this, compiled, record, /*backward=*/true, /*replays=*/false));
  }
  (forward ? forward_work : backward_work)->RealizeInputs();
  sequence.insert(sequence.end(), then.begin(), then.end());
  const bool may_capture = context_.profile == nullptr && mode != Mode::kReplay;
  context_.Watch([&] {
    launcher_.Run(device, sequence, context_.trace.get(), may_capture, context_.ranks,
                  record.pass.stream);
  });
  if (launched) launched();
  ran_backward_ = backward;
  // A lean backward pass reuses the memory of what it has finished with.
  if (!backward || !compiled.request.lean()) saved_ = &compiled;
  if (!compiled.recomputation) return;
  // Whoever holds a pointer or a view must find the new contents there.
  for (const bool diffs : {false, true}) {
    if (!(diffs ? backward : forward)) continue;
    deferred_->SetDone(diffs);
    for (const auto& dropped : diffs ? compiled.ports.dropped_diffs : compiled.ports.dropped_data)
      context_.MemoryOf(dropped.port)->storage().AfterPass(device);
  }
}

void Section::LaunchAndRecord(Compiled& compiled, ForwardRecord& record, Mode mode,
                              std::span<Work* const> then) {
  // A single layer cannot be cut, so if it keeps its state it is not replayed. Neither can it fuse
  // with another, so nothing has to know whether its tops have been edited.
  const bool single = first_ == last_;
  const bool keeps_state = compiled.request.backward && !compiled.request.lean();
  const bool may_replay = record.pass.replayable && !context_.lone && !(single && keeps_state) &&
                          context_.NeedsBackward(first_, last_);
  const std::vector<Port>& ports = compiled.ports.ports;
  const auto save_inputs = [&] {
    deferred_ = nullptr;
    if (compiled.recomputation) Defer(compiled, record, mode);
    for (const Port& port : ports) {
      if (!port.overwriter && !((may_replay || deferred_) && port.is_data() && !port.written))
        continue;
      context_.layers[port.layer]->Blame([&] {
        const std::shared_ptr<SavedValue>& value = record.Save(context_, port);
        if (deferred_) deferred_->AddInput(port, value);
      });
    }
  };
  const auto changes_input = [](const Port& port) {
    return port.overwriter || (port.kind == Port::Kind::kParam && port.written);
  };
  if (context_.target.device == Device::kGpu && mode == Mode::kForward && then.empty() &&
      std::ranges::none_of(ports, changes_input)) {
    Launch(compiled, record, mode, then, save_inputs);  // Which the GPU then need not wait for.
  } else {
    save_inputs();
    Launch(compiled, record, mode, then);
  }
  if (!may_replay || single) return;
  for (const Port& port : ports) {
    if (port.written) record.Save(context_, port);
  }
}

Section::Compiled& Section::CompileForward(Keeps keeps, bool save) {
  Reshape();
  try {
    if (save && can_save_) return Compile(keeps, /*backward=*/true);
  } catch (const NetError&) {
    // Perhaps a layer has no gradient. That is an error only once a backward pass is asked for,
    // which then compiles again; any other error comes up again right away.
    can_save_ = false;
  }
  return Compile(keeps, /*backward=*/false);
}

void Section::CompileBackward(Keeps keeps) {
  Reshape();
  Compile(keeps, /*backward=*/true);
  can_save_ = true;
}

void Section::Forward(ForwardRecord& record, bool save) {
  LaunchAndRecord(CompileForward(record.pass.keeps, save), record, Mode::kForward, {});
}

void Section::Run(ForwardRecord& record, bool backward, const std::function<void()>& after_forward,
                  std::span<Work* const> then) {
  Reshape();
  Compiled& compiled = Compile(record.pass.keeps, backward);
  const bool both = compiled.request.backward;
  if (both && after_forward) {
    LaunchAndRecord(compiled, record, Mode::kForward, {});
    after_forward();
    return Backward(record, then);
  }
  LaunchAndRecord(compiled, record, both ? Mode::kBoth : Mode::kForward, then);
  if (after_forward) after_forward();
}

void Section::Replay(ForwardRecord& record, bool save, ReplayValues& values) {
  Compiled& compiled = CompileForward(record.pass.keeps, save);
  // A graph's written ports come after all that it reads.
  for (const Port& port : compiled.ports.ports) {
    if (!port.is_data()) continue;
    Storage& real = context_.BlobOf(port).data_storage();
    if (port.written) values[&real] = std::make_shared<SavedValue>(real);
    const auto value = values.find(&real);
    if (value == values.end()) continue;
    record.Set(context_, port, value->second);
    if (save && port.overwriter)
      context_.overwritten.Add(*port.overwriter, real, value->second, record.pass.time);
  }
  Launch(compiled, record, Mode::kReplay);
  record.DropOutputs();
}

bool Section::ReadyForBackward() const {
  return saved_ != nullptr &&
         Matches(*saved_, Key({first_, last_, /*backward=*/true, saved_->asked}));
}

void Section::Backward(ForwardRecord& record, std::span<Work* const> then) {
  if (saved_->recomputation) Defer(*saved_, record, Mode::kBackward);
  Launch(*saved_, record, Mode::kBackward, then);
}

void Section::ReleaseArena() {
  saved_ = nullptr;
  deferred_ = nullptr;
  arena_ = {};
}

std::vector<std::string> Section::StepNames() const {
  if (programs_.empty()) return {};
  std::vector<std::string> names = programs_.front().program.StepNames(false);
  if (ran_backward_)
    std::ranges::move(programs_.front().program.StepNames(true), std::back_inserter(names));
  return names;
}

}  // namespace caffe::core

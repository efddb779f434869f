#include "caffe/net/section/deferred_pass.hpp"

#include <algorithm>
#include <deque>

#include "caffe/compiler/runtime/folded_weights.hpp"
#include "caffe/compiler/runtime/lanes.hpp"
#include "caffe/device/on_gpu.hpp"
#include "caffe/ops/loss/softmax.hpp"

namespace caffe::core {

Recomputation::Recomputation(const ExecutionContext& context, const SectionGraph& lean,
                             SectionGraph whole, bool backward)
    : rewrites_(context.rewrites != nullptr ? *context.rewrites : Rewrites::For(context.target)),
      backward_(backward),
      checkpoints_(context.checkpoints),
      layer_count_(context.layers.size()),
      tapped_{lean.graph, lean.ports.ports},
      whole_{std::move(whole.graph), std::move(whole.ports.ports)} {
  for (Tap& tap : tapped_.graph.taps()) tap.open = true;
}

void Recomputation::Follow(const Target& target, const std::vector<Tap>& taps) {
  target_ = target;
  for (const Tap& tap : taps) tappable_.insert(tapped_.ports[tap.port].key());
}

Program& Recomputation::Compile(Plan& plan, bool lean) const {
  if (plan.program) return *plan.program;
  const ProgramOptions options{.backward = backward_,
                               .keep_saved = !lean,
                               .checkpoints = checkpoints_,
                               .ports = static_cast<PortId>(plan.ports.size()),
                               .rewrites = &rewrites_};
  return plan.program.emplace(plan.graph, target_, options, [](int /*layer*/) { throw; });
}

DeferredPass::DeferredPass(std::shared_ptr<Recomputation> recomputation, Device device,
                           uint64_t key)
    : recomputation_(std::move(recomputation)),
      gpu_(device == Device::kGpu ? CurrentGpu() : -1),
      key_(key) {}

void DeferredPass::Defer(Storage& storage, const Port& port) {
  storage.Defer([self = shared_from_this(), key = port.key()](Storage& asked) {
    const std::scoped_lock lock(self->recomputation_->mutex_);
    OnGpu(self->gpu_, [&] { self->Fill(asked, key); });
  });
}

void DeferredPass::AddInput(const Port& port, std::shared_ptr<SavedValue> value) {
  inputs_.emplace_back(port.key(), std::move(value));
}

void DeferredPass::Fill(Storage& storage, const Port::Key& port) {
  Recomputation& from = *recomputation_;
  const bool tapped = from.tappable_.contains(port);
  const bool is_diff = port.kind == Port::Kind::kDiff;
  if (!(is_diff ? backward_done_ : forward_done_))
    throw Error("the pass that was to compute this blob has failed; run the net again");
  std::optional<Results>& results = tapped ? tapped_ : is_diff ? diffs_ : data_;
  if (!results) results = Recompute(tapped ? from.tapped_ : from.whole_, tapped, is_diff);
  const auto result = results->find(port);
  if (result == results->end()) return storage.Zero();
  const Device device = from.target_.device;
  const auto& [desc, memory] = result->second;
  CopyBytes(device, storage.Write(device, desc), memory.data(), desc.bytes());
  results->erase(result);
}

DeferredPass::Results DeferredPass::Recompute(Recomputation::Plan& plan, bool lean, bool backward) {
  const Target& target = recomputation_->target_;
  const Device device = target.device;
  Program& program = recomputation_->Compile(plan, lean);
  const std::map<Port::Key, std::shared_ptr<SavedValue>> inputs(inputs_.begin(), inputs_.end());
  const auto saved = [&](PortId port) -> Storage* {
    const auto found = port == kNoPort ? inputs.end() : inputs.find(plan.ports[port].key());
    return found != inputs.end() ? &found->second->contents() : nullptr;
  };

  std::deque<FoldedWeights> folded;
  for (const Folding& folding : program.foldings()) {
    std::vector<Storage*> sources;
    sources.reserve(folding.inputs.size());
    for (const Value& input : folding.inputs) sources.push_back(saved(input.port));
    folded.emplace_back(folding).Refresh(folding, target, sources);
  }
  const Buffer arena(device, program.arena_bytes()), key(device, sizeof key_);
  const Buffer faults(device, recomputation_->layer_count_ * sizeof(LabelFault));
  ZeroBytes(device, faults.data(), faults.size());
  Poke(device, key.data(), &key_, sizeof key_);

  std::map<ValueId, Buffer> scratch;
  Results results;
  const auto resolve = [&](const Program::Binding& binding) -> const void* {
    const TensorDesc& desc = program.desc(binding.value);
    if (const ptrdiff_t beyond = binding.port - std::ssize(plan.ports); beyond >= 0)
      return folded[beyond / 2].output(static_cast<int>(beyond % 2)).Read(device, desc);
    const Port& port = plan.ports[binding.port];
    if (port.kind == Port::Kind::kKey) return key.data();
    if (Storage* value = binding.write ? nullptr : saved(binding.port))
      return value->Read(device, desc);
    const auto [entry, is_new] = scratch.try_emplace(binding.value, device, desc.bytes());
    // A diff that the pass did not read, since nothing sends a gradient there.
    if (is_new && !binding.write) ZeroBytes(device, entry->second.data(), desc.bytes());
    if (binding.write && port.kind == (backward ? Port::Kind::kDiff : Port::Kind::kData))
      results[port.key()] = {desc, entry->second};
    return entry->second.data();
  };
  for (const bool direction : {false, true}) {
    if (direction && !backward) break;
    Fingerprint unused;
    for (const Program::Binding& binding : program.bindings(direction))
      program.Bind(binding.value, const_cast<void*>(resolve(binding)), unused);
    program.Bind(direction, arena.data(), Lanes::OfThisThread(device), faults.data<LabelFault>(),
                 unused);
    program.Enqueue(direction, kMainStream, /*profile=*/nullptr, /*trace=*/nullptr);
  }
  if (device == Device::kGpu) Synchronize();  // The memory above is about to be freed.
  return results;
}

}  // namespace caffe::core

#include "caffe/net/executor.hpp"

#include <algorithm>

#include "caffe/base/scope_guards.hpp"
#include "caffe/compiler/runtime/trace.hpp"
#include "caffe/device/on_gpu.hpp"
#include "caffe/net/gradient_buckets.hpp"
#include "caffe/net/layer_error.hpp"
#include "caffe/net/section/stages.hpp"
#include "caffe/ops/loss/softmax.hpp"

namespace caffe::core {

void LayerSlot::RethrowFrom(const std::string& site) {
  if (site.empty()) throw;
  try {
    throw;
  } catch (const OutOfGpuMemory& error) {
    throw OutOfGpuMemory(site, ": ", error.what());
  } catch (const DeviceError& error) {
    throw DeviceError(site, ": ", error.what());
  } catch (const FileError& error) {
    throw FileError(site, ": ", error.what());
  } catch (const Error& error) {
    throw LayerError(site, error.what());
  }
}

namespace {

/// While the result lives, the blobs of a stage hold what they did before later layers overwrote
/// them in place, so that its backward pass finds them as its forward pass left them.
auto RestoreBlobs(const ExecutionContext& context, const Stage& stage) {
  std::map<Storage*, Storage*> swaps;
  for (int layer = stage.first; layer <= stage.last; ++layer) {
    for (const auto* blobs : {&context.layers[layer]->bottoms, &context.layers[layer]->tops}) {
      for (const BlobBase* blob : *blobs) {
        Storage& now = blob->data_storage();
        Storage& before = context.overwritten.AsLeftBy(stage.last, stage.record->pass.time, now);
        if (&before != &now && before.bytes() == now.bytes()) swaps.emplace(&now, &before);
      }
    }
  }
  auto swap = [swaps = std::move(swaps)] {
    for (const auto& [now, before] : swaps) now->Swap(*before);
  };
  swap();
  return ScopeExit(std::move(swap));
}

std::vector<Work*> TailOf(const Pass& pass) {
  std::vector<Work*> tail = {pass.buckets, pass.then};
  std::erase(tail, nullptr);
  return tail;
}

}  // namespace

Executor::Executor(std::vector<std::unique_ptr<LayerSlot>> layers, const RunOptions& options,
                   bool expect_backward)
    : context_{std::move(layers)},
      stages_(std::make_unique<Stages>(context_)),
      options_(options),
      expect_backward_(expect_backward),
      first_backward_(context_.last_layer() + 1) {
  for (int layer = context_.last_layer(); layer >= 0; --layer) {
    const LayerSlot& slot = *context_.layers[layer];
    for (const BlobBase* bottom : slot.bottoms) context_.last_use.try_emplace(bottom, layer);
    if (slot.needs_backward) first_backward_ = layer;
  }
}

Executor::~Executor() = default;

void Executor::set_target(const Target& target) {
  const int gpu = target.device == Device::kGpu ? CurrentGpu() : -1;
  if (gpu >= 0 && gpu_ >= 0 && gpu != gpu_) {
    throw DeviceError("this net lives on GPU ", gpu_, ", but the current one is ", gpu);
  }
  if (target == context_.target && faults_.data() != nullptr) return;
  RequireSupported(target);
  // Its kernels may still report a fault.
  if (context_.target.device == Device::kGpu) OnGpu(gpu_, [] { Synchronize(); });
  const size_t bytes = context_.layers.size() * sizeof(LabelFault);
  faults_ = gpu >= 0 ? Buffer::Pinned(bytes) : Buffer(Device::kCpu, bytes);
  ZeroBytes(Device::kCpu, faults_.data(), bytes);
  context_.faults = faults_.data<LabelFault>();
  gpu_ = std::max(gpu_, gpu);
  merge_stages_ = target.tuned && (merge_stages_ || !context_.target.tuned);
  context_.target = target;
  if (!target.tuned) stages_->CutEverywhere(0, context_.last_layer());
  stages_->ForgetPrograms();
}

bool Executor::FollowCaller(const CallingNet* caller, Device device, DType real) {
  const ExecutionContext* net = caller != nullptr ? caller->context : nullptr;
  const bool alike = net != nullptr && net->target.device == device && net->target.real == real;
  // A layer may compute on another device, or in another type, than its net; that is in full
  // precision.
  set_target(alike ? net->target
                   : Target{device, real, net != nullptr ? Precision::kFp32 : Caffe::precision(),
                            /*tuned=*/true, Caffe::kernel_policy()});
  context_.lone = true;
  context_.faults = alike ? net->faults + caller->layer : faults_.data<LabelFault>();
  context_.lanes = alike ? net->lanes : nullptr;
  context_.trace = alike ? net->trace : nullptr;
  context_.shared = net != nullptr ? net->shared : nullptr;
  return alike;
}

void Executor::Keep(const BlobBase* blob, bool with_diff) {
  const bool new_data = std::exchange(context_.last_use[blob], INT_MAX) != INT_MAX;
  const bool new_diff = with_diff && context_.kept_diffs.insert(blob).second;
  // Programs compiled before now would drop it.
  if ((new_data || new_diff) && faults_.data() != nullptr) stages_->ForgetPrograms();
}

void Executor::RequireRange(int first, int last) const {
  if (first >= 0 && last <= context_.last_layer()) return;
  throw Error("layers ", first, " to ", last, " are out of range; the net has ",
              context_.layers.size());
}

void Executor::Reshape() {
  for (const auto& slot : context_.layers) slot->Blame([&] { slot->Reshape(); });
}

template <typename Call>
void Executor::RunOpaque(int layer, bool backward, Call call) {
  const LayerSlot& slot = *context_.layers[layer];
  for (int i = 0; context_.target.device == Device::kGpu && i < slot.param_count(); ++i) {
    slot.Blame([&] { slot.param_blob(i).data_storage().RequireCurrentGpu(); });
  }
  const auto run = [&] { slot.Blame([&] { call(CallingNet{options_, &context_, layer}); }); };
  const auto label = [&] {
    return Trace::Label{"lane 0", Text(slot.param().name(), ": ", slot.param().type()),
                        backward ? "backward" : "forward"};
  };
  if (context_.profile == nullptr) return Traced(context_.trace.get(), kMainStream, label, run);
  context_.profile->Measure(
      context_.target.device, layer, backward, 0,
      [&](StepProfile& step) {
        step.name = slot.param().type();
        step.layers = {layer};
        if (slot.bottoms.empty() || slot.tops.empty()) return;
        step.slow =
            "runs itself, on fp32 blobs in Caffe's order: nothing fuses across it, and its "
            "blobs may be converted or copied to the host";
      },
      run);
}

template <typename Call>
void Executor::WithMemoryAdvice(bool backward, Call call) {
  try {
    call();
  } catch (const OutOfGpuMemory& error) {
    if (context_.lone || context_.layers.empty()) throw;  // The layer's net gives the advice.
    size_t arenas = 0;
    stages_->ForEachSection([&](const Section& section) { arenas += section.arena_bytes(); });
    throw OutOfGpuMemory(error.what(), ". ", MemoryAdvice(DemandOf(context_, arenas, backward)));
  }
}

void Executor::BeginForward(int first, int last, bool lean) {
  RequireRange(first, last);
  if (first == 0 && last == context_.last_layer() && (merge_stages_ || (lean && stages_->cut()))) {
    stages_->Merge();
    merge_stages_ = false;
  }
  stages_->CutBefore(first);
  stages_->CutBefore(last + 1);
  // All at once, or each stage's results would be copied for the old records of the later stages.
  for (int layer = first; layer <= last; layer = stages_->Of(layer).last + 1) {
    Stages::ResetRecord(stages_->Of(layer));
  }
}

void Executor::ForwardStage(Stage& stage, bool save) {
  if (stage.section) return stage.section->Forward(*stage.record, save);
  LayerSlot& slot = *context_.layers[stage.first];
  RunOpaque(stage.first, false, [&](const CallingNet& net) {
    slot.Reshape();
    const auto pairs = static_cast<int>(std::min(slot.bottoms.size(), slot.tops.size()));
    for (int top = 0; top < pairs && first_backward_ < stage.first; ++top) {
      if (slot.bottoms[top] != slot.tops[top]) continue;
      stage.record->Save(context_, {.kind = Port::Kind::kData,
                                    .layer = stage.first,
                                    .blob = slot.tops[top],
                                    .overwriter = std::pair(stage.first, top)});
    }
    slot.Forward(net);
  });
}

void Executor::Forward(int first, int last, bool lean, uint64_t key) {
  if (first > last) return;
  BeginForward(first, last, lean);
  // Outside training, whoever runs backward mostly does so to look at blobs and diffs. All tops of
  // a layer that is called by itself are wanted.
  const bool whole = (expect_backward_ && !trains_) || context_.lone;
  const Keeps keeps = lean ? Keeps::kPinned : whole ? Keeps::kAll : Keeps::kOnDemand;
  for (int layer = first; layer <= last; layer = stages_->Of(layer).last + 1) {
    Stage& stage = stages_->Of(layer);
    stage.record->pass = {++clock_, key, keeps};
    WithMemoryAdvice(expect_backward_, [&] { ForwardStage(stage, expect_backward_); });
  }
}

void Executor::CutForBackward(int layer) {
  if (layer > context_.last_layer()) return;
  const Stage& stage = stages_->Of(layer);
  // Each cut costs a replay of the stage. If it is being cut again and again, bisecting its longer
  // piece keeps the total near linear.
  if (stage.first < layer && stage.record->original) {
    stages_->CutBefore(
        std::midpoint(layer, layer - stage.first > stage.last - layer ? stage.first : stage.last));
  }
  stages_->CutBefore(layer);
}

void Executor::BackwardStages(int last, int first, bool after_edits) {
  for (int layer = last; layer >= std::max(first, first_backward_);) {
    Stage& stage = stages_->Of(layer);
    if (context_.NeedsBackward(stage.first, stage.last)) {
      // Fused layers keep masks and converted copies in place of the blobs that they stand for, so
      // only single layers see an edit as BVLC Caffe's do.
      if (after_edits && stage.first < stage.last &&
          stage.record->EditedSince(context_, stage.first, stage.last, edit_flag_)) {
        stages_->CutEverywhere(stage.first, stage.last);
        continue;
      }
      if (stage.section && !stage.section->ReadyForBackward()) stages_->Replay(stage);
      const auto restored = RestoreBlobs(context_, stage);
      if (stage.section) {
        stage.section->Backward(*stage.record);
      } else {
        RunOpaque(layer, true,
                  [&](const CallingNet& net) { context_.layers[layer]->Backward(net); });
      }
    }
    layer = stage.first - 1;
  }
}

void Executor::Backward(int last, int first) {
  if (first > last) return;
  RequireRange(first, last);
  expect_backward_ = true;
  if (last < first_backward_) return;
  CutForBackward(last + 1);
  // The layers before first_backward_ do nothing, so leaving them out needs no cut.
  if (first > first_backward_) CutForBackward(first);
  WithMemoryAdvice(/*backward=*/true, [&] { BackwardStages(last, first, /*after_edits=*/true); });
}

void Executor::Run(const Pass& pass) {
  context_.overlapped = pass.overlap ? pass.buckets : nullptr;
  const ScopeExit end([this] { context_.overlapped = nullptr; });
  WithMemoryAdvice(pass.backward, [&] { RunLayers(pass); });
}

void Executor::RunLayers(const Pass& pass) {
  const int last = context_.last_layer();
  if (last >= 0) BeginForward(0, last, pass.lean);
  for (int layer = 0; layer <= last; layer = stages_->Of(layer).last + 1) {
    Stage& stage = stages_->Of(layer);
    stage.record->pass = {++clock_, pass.key, pass.lean ? Keeps::kPinned : Keeps::kOnDemand,
                          /*replayable=*/!pass.lean};
    const bool rest_is_here = stage.last == last && !(pass.backward && first_backward_ < layer);
    if (stage.section && rest_is_here) {
      stage.record->pass.stream = pass.stream;
      return stage.section->Run(*stage.record, pass.backward, pass.after_forward, TailOf(pass));
    }
    ForwardStage(stage, pass.backward);
  }
  if (pass.after_forward) pass.after_forward();
  if (pass.backward) BackwardStages(last, 0, /*after_edits=*/false);
  RunTail(pass);
}

void Executor::RunTail(const Pass& pass) {
  const std::vector<Work*> tail = TailOf(pass);
  if (tail.empty()) return;
  context_.Watch([&] {
    tail_launcher_.Run(context_.target.device, tail, context_.trace.get(), /*may_capture=*/true,
                       context_.ranks);
  });
}

void Executor::ForgetPrograms() {
  stages_->ForgetPrograms();
  merge_stages_ = true;
  tail_launcher_ = {};
}

void Executor::CheckLabels(bool wait, int first, int last) {
  if (faults_.data() == nullptr || first > last) return;
  const bool on_gpu = context_.target.device == Device::kGpu;
  if (wait && on_gpu) OnGpu(gpu_, [] { Synchronize(); });
  const std::span faults(faults_.data<LabelFault>(), context_.layers.size());
  for (int layer = first; layer <= std::min(last, context_.last_layer()); ++layer) {
    if (faults[layer].classes == 0) continue;
    if (on_gpu) OnGpu(gpu_, [] { Synchronize(); });  // So that the report is whole.
    const LabelFault report = faults[layer];
    std::ranges::fill(faults, LabelFault{});
    const LayerSlot& slot = *context_.layers[layer];
    slot.Blame(
        [&] { throw Error(slot.lowerable()->DescribeBadLabel(report.label, report.classes)); });
  }
}

std::vector<std::string> Executor::StepNames() const {
  std::vector<std::string> names;
  for (int layer = 0; layer <= context_.last_layer(); layer = stages_->Of(layer).last + 1) {
    if (const auto& section = stages_->Of(layer).section) {
      std::ranges::move(section->StepNames(), std::back_inserter(names));
    } else {
      names.push_back(context_.layers[layer]->param().type());
    }
  }
  return names;
}

int64_t Executor::graph_launches() const {
  int64_t launches = tail_launcher_.graph_launches();
  stages_->ForEachSection([&](const Section& section) { launches += section.graph_launches(); });
  return launches;
}

}  // namespace caffe::core

#include "caffe/net/executor.hpp"

#include <algorithm>
#include <climits>

#include "caffe/compiler/runtime/trace.hpp"
#include "caffe/device/on_gpu.hpp"
#include "caffe/net/gradient_buckets.hpp"
#include "caffe/net/layer_error.hpp"
#include "caffe/net/section.hpp"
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

/// The net that is running a layer of its own on this thread, for as long as this lives.
struct CallingNet {
  CallingNet(const Target& target, LabelFault* fault, SharedWeights* shared)
      : target(target), fault(fault), shared(shared) {}
  CallingNet(const CallingNet&) = delete;
  CallingNet& operator=(const CallingNet&) = delete;
  ~CallingNet() { innermost = outer; }

  static inline thread_local const CallingNet* innermost = nullptr;
  Target target;
  LabelFault* fault;
  SharedWeights* shared;
  const CallingNet* outer = std::exchange(innermost, this);
};

}  // namespace

/// While it lives, puts back what in-place layers overwrote, so that the backward pass of an
/// earlier stage finds its blobs as it left them.
class Executor::Undo {
 public:
  explicit Undo(Executor& net) : next_(net.shadows_.rbegin()), end_(net.shadows_.rend()) {}
  Undo(const Undo&) = delete;
  Undo& operator=(const Undo&) = delete;
  ~Undo() {
    for (; !undone_.empty(); undone_.pop_back()) Swap(*undone_.back());
  }

  void Beyond(int layer) {
    for (; next_ != end_ && next_->first.first > layer; ++next_) {
      Shadow& shadow = next_->second;
      if (!shadow.valid || shadow.storage.bytes() != shadow.blob->data_storage().bytes()) continue;
      Swap(shadow);
      undone_.push_back(&shadow);
    }
  }

 private:
  static void Swap(Shadow& shadow) { shadow.storage.Swap(shadow.blob->data_storage()); }

  decltype(shadows_)::reverse_iterator next_, end_;
  std::vector<Shadow*> undone_;
};

Executor::Executor(std::vector<std::unique_ptr<LayerSlot>> layers, bool expect_backward)
    : layers_(std::move(layers)), expect_backward_(expect_backward), keys_(layers_.size()) {
  first_backward_ = last_layer() + 1;
  for (int layer = last_layer(); layer >= 0; --layer) {
    for (const BlobBase* bottom : layers_[layer]->bottoms) last_use_.try_emplace(bottom, layer);
    if (layers_[layer]->needs_backward) first_backward_ = layer;
  }
  Partition();
}

Executor::~Executor() = default;

void Executor::set_target(const Target& target) {
  const int gpu = target.device == Device::kGpu ? CurrentGpu() : -1;
  if (gpu >= 0 && gpu_ >= 0 && gpu != gpu_) {
    throw DeviceError("this net lives on GPU ", gpu_, ", but the current one is ", gpu);
  }
  if (target == target_ && faults_.data() != nullptr) return;
  RequireSupported(target);
  // Its kernels may still report a fault.
  if (target_.device == Device::kGpu) OnGpu(gpu_, [] { Synchronize(); });
  const size_t bytes = layers_.size() * sizeof(LabelFault);
  faults_ = gpu >= 0 ? Buffer::Pinned(bytes) : Buffer(Device::kCpu, bytes);
  ZeroBytes(Device::kCpu, faults_.data(), bytes);
  gpu_ = std::max(gpu_, gpu);
  target_ = target;
  Partition();
}

bool Executor::FollowCaller(Device device, DType real) {
  const CallingNet* caller = CallingNet::innermost;
  const bool alike =
      caller != nullptr && caller->target.device == device && caller->target.real == real;
  callers_fault_ = alike ? caller->fault : nullptr;
  shared_ = caller != nullptr ? caller->shared : nullptr;
  // A layer may compute on another device, or in another type, than its net; that is in full
  // precision.
  set_target(alike ? caller->target
                   : Target{device, real, caller != nullptr ? Precision::kFp32 : Caffe::precision(),
                            /*tuned=*/true, Caffe::kernel_policy()});
  return alike;
}

void Executor::Keep(const BlobBase* blob, bool with_diff) {
  const bool new_data = std::exchange(last_use_[blob], INT_MAX) != INT_MAX;
  const bool new_diff = with_diff && kept_diffs_.insert(blob).second;
  // Programs compiled before now would drop it.
  if ((new_data || new_diff) && faults_.data() != nullptr) Partition();
}

void Executor::Partition() {
  stages_.clear();
  cut_ = false;
  for (int first = 0, last = 0; first <= last_layer(); first = ++last) {
    const bool lowers = layers_[first]->ops != nullptr;
    while (lowers && target_.tuned && last < last_layer() && layers_[last + 1]->ops != nullptr)
      ++last;
    stages_[first] = {first, last,
                      lowers ? std::make_unique<Section>(*this, first, last) : nullptr};
  }
}

void Executor::CutBefore(int layer) {
  if (layer > last_layer() || stages_.contains(layer)) return;
  Stage& stage = std::prev(stages_.upper_bound(layer))->second;
  stages_[layer] = {layer, stage.last, std::make_unique<Section>(*this, layer, stage.last)};
  stage = {stage.first, layer - 1, std::make_unique<Section>(*this, stage.first, layer - 1)};
  cut_ = true;
}

void Executor::RequireRange(int first, int last) const {
  if (first >= 0 && last <= last_layer()) return;
  throw Error("layers ", first, " to ", last, " are out of range; the net has ", layers_.size());
}

void Executor::Reshape() {
  for (const auto& slot : layers_) slot->Blame([&] { slot->Reshape(); });
}

void Executor::SaveShadow(int layer, int top) {
  Shadow& shadow = shadows_[{layer, top}];
  if (shadow.valid) return;
  shadow.blob = layers_[layer]->tops[top];
  layers_[layer]->Blame(
      [&] { shadow.storage.CopyFrom(shadow.blob->data_storage(), target_.device); });
  shadow.valid = true;
}

template <typename Call>
void Executor::RunOpaque(int layer, bool backward, Call call) {
  const LayerSlot& slot = *layers_[layer];
  for (int i = 0; target_.device == Device::kGpu && i < slot.param_count(); ++i) {
    slot.Blame([&] { slot.param_blob(i).data_storage().RequireCurrentGpu(); });
  }
  const CallingNet caller(target_, faults() + layer, shared_);
  const auto label = [&] {
    return Trace::Label{"lane 0", Text(slot.param().name(), ": ", slot.param().type()),
                        backward ? "backward" : "forward"};
  };
  if (profile_ == nullptr) return Traced(kMainStream, label, [&] { slot.Blame(call); });
  profile_->Measure(
      target_.device, layer, backward, 0,
      [&](StepProfile& step) {
        step.name = slot.param().type();
        step.layers = {layer};
        if (slot.bottoms.empty() || slot.tops.empty()) return;
        step.slow =
            "runs itself, on fp32 blobs in Caffe's order: nothing fuses across it, and its "
            "blobs may be converted or copied to the host";
      },
      [&] { slot.Blame(call); });
}

template <typename Call>
void Executor::WithMemoryAdvice(bool backward, Call call) {
  try {
    call();
  } catch (const OutOfGpuMemory& error) {
    if (CallingNet::innermost != nullptr || layers_.empty()) throw;  // The user's net advises.
    throw OutOfGpuMemory(error.what(), ". ", MemoryAdvice(Demand(backward)));
  }
}

void Executor::BeginForward(int first, int last, bool lean, uint64_t key) {
  RequireRange(first, last);
  if (lean && cut_) Partition();
  CutBefore(first);
  CutBefore(last + 1);
  std::fill(keys_.begin() + first, keys_.begin() + last + 1, key);
  for (auto stale = shadows_.lower_bound({first, 0}); stale != shadows_.end(); ++stale) {
    stale->second.valid = false;
  }
}

void Executor::ForwardStage(Stage& stage, bool lean, bool save) {
  if (stage.section) return stage.section->Forward(lean, save);
  LayerSlot& slot = *layers_[stage.first];
  RunOpaque(stage.first, false, [&] {
    slot.Reshape();
    for (int top = 0; top < std::ssize(slot.tops) && AnyBackwardBefore(stage.first); ++top) {
      if (top < std::ssize(slot.bottoms) && slot.bottoms[top] == slot.tops[top])
        SaveShadow(stage.first, top);
    }
    slot.Forward();
  });
}

void Executor::Forward(int first, int last, bool lean, uint64_t key) {
  if (first > last) return;
  BeginForward(first, last, lean, key);
  for (auto stage = stages_.find(first); stage != stages_.end() && stage->first <= last; ++stage) {
    WithMemoryAdvice(expect_backward_,
                     [&] { ForwardStage(stage->second, lean, expect_backward_); });
  }
}

void Executor::BackwardStages(int last, int first) {
  Undo undo(*this);
  first = std::max(first, first_backward_);
  for (auto entry = std::make_reverse_iterator(stages_.upper_bound(last));
       entry != stages_.rend() && entry->second.last >= first; ++entry) {
    Stage& stage = entry->second;
    const int to = std::min(last, stage.last);
    // Layers before first_backward_ do nothing, so they do not make the range a partial one.
    const int from = first == first_backward_ ? stage.first : std::max(first, stage.first);
    if (std::none_of(layers_.begin() + from, layers_.begin() + to + 1,
                     [](const auto& slot) { return slot->needs_backward; })) {
      continue;
    }
    undo.Beyond(to);
    if (stage.section) {
      stage.section->Backward(to, from);
    } else {
      RunOpaque(to, true, [&] { layers_[to]->Backward(); });
    }
  }
}

void Executor::Backward(int last, int first) {
  if (first > last) return;
  RequireRange(first, last);
  expect_backward_ = true;
  WithMemoryAdvice(/*backward=*/true, [&] { BackwardStages(last, first); });
}

static std::vector<Work*> TailOf(const Pass& pass) {
  std::vector<Work*> tail = {pass.buckets, pass.then};
  std::erase(tail, nullptr);
  return tail;
}

void Executor::Run(const Pass& pass) {
  overlapped_ = pass.overlap ? pass.buckets : nullptr;
  try {
    WithMemoryAdvice(pass.backward, [&] { RunLayers(pass); });
  } catch (...) {
    overlapped_ = nullptr;
    throw;
  }
  overlapped_ = nullptr;
}

void Executor::RunLayers(const Pass& pass) {
  if (!layers_.empty()) {
    BeginForward(0, last_layer(), pass.lean, pass.key);
    for (auto& [first, stage] : stages_) {
      const bool rest_is_here =
          stage.last == last_layer() && !(pass.backward && AnyBackwardBefore(first));
      if (stage.section && rest_is_here)
        return stage.section->Run(pass.lean, pass.backward, TailOf(pass));
      ForwardStage(stage, pass.lean, pass.backward);
    }
    if (pass.backward) BackwardStages(last_layer(), 0);
  }
  RunTail(pass);
}

void Executor::RunTail(const Pass& pass) {
  const std::vector<Work*> tail = TailOf(pass);
  if (!tail.empty()) Watch([&] { tail_launcher_.Run(target_.device, tail, true, ranks_); });
}

void Executor::Watch(const std::function<void()>& launch) const {
  if (ranks_ != nullptr) return ranks_->Watch(launch);
  launch();
}

void Executor::ForgetPrograms() {
  Partition();
  tail_launcher_ = {};
}

void Executor::CheckLabels(bool wait) {
  if (faults_.data() == nullptr) return;
  if (wait && target_.device == Device::kGpu) OnGpu(gpu_, [] { Synchronize(); });
  const std::span faults(faults_.data<LabelFault>(), layers_.size());
  const auto fault =
      std::ranges::find_if(faults, [](const LabelFault& f) { return f.classes != 0; });
  if (fault == faults.end()) return;
  if (target_.device == Device::kGpu) Synchronize();  // So that the report is whole.
  const LabelFault report = *fault;
  std::ranges::fill(faults, LabelFault{});
  const LayerSlot& slot = *layers_[fault - faults.begin()];
  slot.Blame(
      [&] { throw Error(slot.lowerable()->DescribeBadLabel(report.label, report.classes)); });
}

std::vector<std::string> Executor::StepNames() const {
  std::vector<std::string> names;
  for (const auto& [first, stage] : stages_) {
    if (stage.section) {
      std::ranges::move(stage.section->StepNames(), std::back_inserter(names));
    } else {
      names.push_back(layers_[first]->param().type());
    }
  }
  return names;
}

int64_t Executor::graph_launches() const {
  int64_t launches = tail_launcher_.graph_launches();
  for (const auto& [first, stage] : stages_) {
    launches += stage.section ? stage.section->graph_launches() : 0;
  }
  return launches;
}

}  // namespace caffe::core

#include "caffe/compiler/runtime/program.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "caffe/compiler/passes/rewrites.hpp"
#include "caffe/compiler/runtime/lanes.hpp"
#include "caffe/compiler/runtime/trace.hpp"
#include "caffe/device/memory.hpp"
#include "caffe/device/openmp.hpp"
#include "caffe/error.hpp"
#include "caffe/ops/loss/softmax.hpp"
#include "caffe/ops/movement/movement.hpp"

namespace caffe::core {

/// Calls the functions of a Milestones as one run of a direction goes through its steps.
class Program::MilestoneTracker {
 public:
  MilestoneTracker(const Program& program, const Direction& direction, const Milestones* milestones)
      : milestones_(milestones) {
    if (milestones == nullptr) return;
    std::vector<int> writers(program.graph_.value_count(), -1);
    for (int step = direction.begin; step < direction.end; ++step) {
      for (const ValueId output : program.graph_.nodes()[step].outputs) {
        if (output != kAbsent) writers[MemoryOwner(program.graph_, output)] = step;
      }
    }
    for (const std::vector<ValueId>& values : milestones->values) {
      std::map<int, int> last_of_lane;
      int last = -1;
      for (const ValueId value : values) {
        int& step = last_of_lane[program.schedule_.slots[writers[value]].lane];
        step = std::max(step, writers[value]);
        last = std::max(last, step);
      }
      for (const auto& [lane, step] : last_of_lane) last_writers_.insert(step);
      due_.push_back(last);
    }
    Reach(direction.begin - 1);
  }

  void After(int step, Stream stream) {
    if (milestones_ == nullptr) return;
    if (last_writers_.contains(step)) milestones_->written(stream);
    Reach(step);
    milestones_->between();
  }

 private:
  void Reach(int step) {
    for (; next_ < std::ssize(due_) && due_[next_] <= step; ++next_) milestones_->reached(next_);
  }

  const Milestones* milestones_;
  std::set<int> last_writers_;
  std::vector<int> due_;
  int next_ = 0;
};

Program::Program(Graph graph, const Target& target, const ProgramOptions& options,
                 const Blame& blame)
    : graph_(std::move(graph)),
      device_(target.device),
      precision_(target.precision),
      layer_name_(options.layer_name) {
  const Rewrites rewrites = options.rewrites != nullptr ? *options.rewrites : Rewrites::For(target);
  foldings_ =
      RunPasses(graph_, target, rewrites,
                {options.backward, options.keep_saved, options.ports, options.checkpoints}, blame);
  const bool use_lanes = device_ == Device::kGpu && target.tuned;
  schedule_ = MakeSchedule(graph_, {use_lanes, options.keep_saved});

  const std::vector<Node>& nodes = graph_.nodes();
  const auto split = static_cast<int>(std::ranges::count(nodes, false, &Node::backward));
  directions_ = {Direction{0, split}, Direction{split, static_cast<int>(nodes.size())}};
  for (Direction& direction : directions_) ListBindings(direction);
  if (options.planned) options.planned(*this);
  MakeKernels(target, blame);
}

/// Blobs have their limit, but values between and inside layers, and padded ones, can be larger.
static void RequireIndexable(const Signature& signature, Device device) {
  const int64_t limit = device == Device::kGpu ? kMostGpuElements : INT32_MAX;
  for (const auto* operands : {&signature.in, &signature.out}) {
    for (const TensorDesc& operand : *operands) {
      if (!operand.present() || operand.Whole().stored_count() <= limit) continue;
      throw Error("a tensor of ", operand, " has ", operand.Whole().stored_count(),
                  " elements, and the limit on this device is ", limit, "; use a smaller batch");
    }
  }
}

void Program::MakeKernels(const Target& target, const Blame& blame) {
  const std::vector<Node>& nodes = graph_.nodes();
  kernels_.resize(nodes.size());
  done_.resize(nodes.size());
  bound_.resize(graph_.value_count());
  const auto unless_empty = [&](const Node& node, const auto& use) {
    const Signature signature = SignatureOf(graph_, node);
    const auto holds_something = [](const TensorDesc& desc) { return desc.bytes() > 0; };
    try {
      RequireIndexable(signature, device_);
      if (std::ranges::any_of(signature.out, holds_something)) use(*node.provider, signature);
    } catch (const Error&) {
      blame(node.layer);
    }
  };
  std::vector<std::vector<Kernel>> prepared;
  for (const Node& node : nodes) {
    unless_empty(node, [&](const Provider& provider, const Signature& signature) {
      if (provider.prepare) prepared.push_back(provider.prepare(node.op, target, signature));
    });
  }
  for (size_t step = 0; step < nodes.size(); ++step) {
    unless_empty(nodes[step], [&](const Provider& provider, const Signature& signature) {
      kernels_[step] = provider.make(nodes[step].op, target, signature);
    });
    const Schedule::Slot& slot = schedule_.slots[step];
    // A profile runs every step on lane 0.
    for (const int lane : {0, slot.lane}) {
      workspace_bytes_[lane] = std::max(workspace_bytes_[lane], kernels_[step].workspace_bytes);
    }
    for (const int earlier : slot.after) {
      if (!done_[earlier]) done_[earlier].emplace();
    }
  }
}

void Program::ListBindings(Direction& direction) const {
  std::set<ValueId> listed;
  for (int step = direction.begin; step < direction.end; ++step) {
    const Node& node = graph_.nodes()[step];
    for (const bool write : {false, true}) {
      for (const ValueId operand : write ? node.outputs : node.inputs) {
        if (operand == kAbsent) continue;
        const ValueId owner = MemoryOwner(graph_, operand);
        const PortId port = graph_.value(owner).port;
        if (port != kNoPort && listed.insert(owner).second) {
          direction.bindings.push_back({owner, port, write});
        }
      }
    }
  }
  std::stable_partition(direction.bindings.begin(), direction.bindings.end(),
                        [](const Binding& binding) { return !binding.write; });
}

std::vector<std::string> Program::StepNames(bool backward) const {
  std::vector<std::string> names;
  for (int step = directions_[backward].begin; step < directions_[backward].end; ++step) {
    names.push_back(graph_.nodes()[step].op.name());
  }
  return names;
}

void Program::Bind(ValueId value, void* memory, Fingerprint& fingerprint) {
  bound_[value] = memory;
  fingerprint.Add(memory);
}

void Program::Bind(bool backward, void* arena, Lanes& lanes, LabelFault* faults,
                   Fingerprint& fingerprint) {
  arena_ = static_cast<std::byte*>(arena);
  lanes_ = &lanes;
  faults_ = faults;
  fingerprint.Add(serial_ * 2 + (backward ? 1 : 0));
  fingerprint.Add(arena);
  fingerprint.Add(faults);
  for (int lane = 0; lane < kLanes; ++lane) {
    if (workspace_bytes_[lane] == 0) continue;
    lanes.workspaces[lane].Reserve(device_, workspace_bytes_[lane]);
    fingerprint.Add(workspaces_[lane] = lanes.workspaces[lane].data());
  }
}

void* Program::Address(ValueId value) const {
  if (value == kAbsent) return nullptr;
  const Value& view = graph_.value(value);
  if (view.alias_of != kAbsent)
    return static_cast<std::byte*>(Address(view.alias_of)) + view.alias_offset;
  return view.port != kNoPort ? bound_[value] : arena_ + schedule_.offsets[value];
}

void Program::RunStep(int step, Stream stream, int lane, Trace* trace) {
  if (!kernels_[step].run) return;
  if (device_ == Device::kCpu) AdaptSpinning();
  const Node& node = graph_.nodes()[step];
  std::vector<void*> operands;
  operands.reserve(node.inputs.size() + node.outputs.size());
  for (const ValueId input : node.inputs) operands.push_back(Address(input));
  for (const ValueId output : node.outputs) operands.push_back(Address(output));
  const std::span<void* const> all = operands;
  const auto label = [&] {
    StepProfile entry;
    Describe(step, entry);
    return Trace::Label{Text("lane ", lane),
                        Text(layer_name_ ? layer_name_(node.layer) : "", ": ", entry.name),
                        Text(node.backward ? "backward, " : "forward, ", entry.detail)};
  };
  Traced(trace, stream, label, [&] {
    kernels_[step].run({device_, stream, all.first(node.inputs.size()),
                        all.last(node.outputs.size()), workspaces_[lane], faults_ + node.layer});
  });
}

void Program::RunOnLanes(const Direction& direction, Stream stream, Trace* trace,
                         MilestoneTracker& tracker) {
  Lanes& lanes = *lanes_;
  std::array<bool, kLanes> used{};
  for (int step = direction.begin; step < direction.end; ++step)
    used[schedule_.slots[step].lane] = true;
  std::array<Stream, kLanes> streams{stream};
  if (std::any_of(used.begin() + 1, used.end(), std::identity())) lanes.started->Record(stream);
  for (int lane = 1; lane < kLanes; ++lane) {
    streams[lane] = lanes.side[lane - 1].stream.get();
    if (used[lane]) lanes.started->Block(streams[lane]);
  }

  for (int step = direction.begin; step < direction.end; ++step) {
    const Schedule::Slot& slot = schedule_.slots[step];
    for (const int earlier : slot.after) done_[earlier]->Block(streams[slot.lane]);
    RunStep(step, streams[slot.lane], slot.lane, trace);
    if (done_[step]) done_[step]->Record(streams[slot.lane]);
    tracker.After(step, streams[slot.lane]);
  }

  for (int lane = 1; lane < kLanes; ++lane) {
    if (!used[lane]) continue;
    lanes.side[lane - 1].finished.Record(streams[lane]);
    lanes.side[lane - 1].finished.Block(stream);
  }
}

std::vector<size_t> Program::LiveBytes() const {
  const std::vector<Node>& nodes = graph_.nodes();
  std::vector<int> first(graph_.value_count(), -1);
  std::vector<int> last(graph_.value_count());
  for (int step = 0; step < std::ssize(nodes); ++step) {
    for (const auto* operands : {&nodes[step].inputs, &nodes[step].outputs}) {
      for (const ValueId operand : *operands) {
        if (operand == kAbsent) continue;
        const ValueId owner = MemoryOwner(graph_, operand);
        if (first[owner] < 0) first[owner] = step;
        last[owner] = step;
      }
    }
  }
  std::vector<size_t> live(nodes.size() + 1);  // First as changes from step to step.
  for (ValueId id = 0; id < graph_.value_count(); ++id) {
    if (first[id] < 0 || graph_.value(id).port != kNoPort) continue;
    live[first[id]] += desc(id).bytes();
    live[last[id] + 1] -= desc(id).bytes();
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  return live;
}

/// The precision of the first 16-bit operand, or `otherwise` if there is none.
static std::string_view PrecisionOfOperands(const Signature& signature, Precision otherwise) {
  for (const auto* operands : {&signature.in, &signature.out}) {
    for (const TensorDesc& operand : *operands) {
      if (operand.dtype == DType::kBF16) return "bf16";
      if (operand.dtype == DType::kF16) return "fp16";
    }
  }
  // Other ops have bytes too, as masks.
  const bool reads_codes = !signature.in.empty() && signature.in[0].dtype == DType::kU8;
  return reads_codes ? "int8" : PrecisionName(otherwise);
}

void Program::Describe(int step, StepProfile& entry) const {
  const Node& node = graph_.nodes()[step];
  const Kernel& kernel = kernels_[step];
  const Signature signature = SignatureOf(graph_, node);
  entry.name = node.op.name();
  entry.cost = CostOf(node.op, signature);
  const auto first = [](const std::vector<TensorDesc>& operands) {
    const auto found = std::ranges::find_if(operands, &TensorDesc::present);
    return found == operands.end() ? TensorDesc{} : *found;
  };
  entry.detail = Text(first(signature.in), " -> ", first(signature.out));
  if (!kernel.note.empty()) entry.detail += Text(" [", kernel.note, "]");

  const bool reference = node.provider->backend == Backend::kReference;
  const bool tf32 = precision_ == Precision::kTf32 && entry.cost.operations > 0 && !reference;
  entry.layers = node.Layers();
  entry.engine = reference ? "reference" : kernel.engine.empty() ? "caffe" : kernel.engine;
  entry.precision = PrecisionOfOperands(signature, tf32 ? Precision::kTf32 : Precision::kFp32);
  entry.slow = kernel.slow;
  if (entry.slow.empty() && node.Is<Convert>()) {
    entry.slow = signature.in[0] == signature.out[0]
                     ? "only copies, because two blobs must hold the same values"
                     : "only converts, because its neighbours work in different types or layouts";
  } else if (entry.slow.empty() && reference) {
    entry.slow = "no tuned kernel takes this op with these settings, so the plain one runs";
  }
  entry.workspace_bytes = kernel.workspace_bytes;
  if (live_bytes_.empty()) live_bytes_ = LiveBytes();
  entry.live_bytes = live_bytes_[step];
  entry.program = {serial_, arena_bytes(),
                   std::reduce(workspace_bytes_.begin(), workspace_bytes_.end())};
}

void Program::Enqueue(bool backward, Stream stream, Profile* profile, Trace* trace,
                      const Milestones* milestones) {
  const Direction& direction = directions_[backward];
  MilestoneTracker tracker(*this, direction, milestones);
  if (profile == nullptr && device_ == Device::kGpu)
    return RunOnLanes(direction, stream, trace, tracker);
  for (int step = direction.begin; step < direction.end; ++step) {
    if (profile == nullptr) {
      RunStep(step, stream, 0, trace);
    } else {
      profile->Measure(
          device_, graph_.nodes()[step].layer, backward, step,
          [&](StepProfile& entry) { Describe(step, entry); },
          [&] { RunStep(step, stream, 0, trace); });
    }
    tracker.After(step, stream);
  }
}

}  // namespace caffe::core

#pragma once

#include <array>
#include <optional>

#include "caffe/backend/kernel.hpp"
#include "caffe/compiler/passes/folding.hpp"
#include "caffe/compiler/passes/memory/schedule.hpp"
#include "caffe/compiler/runtime/launcher.hpp"
#include "caffe/compiler/runtime/profile.hpp"

namespace caffe::core {

class Program;
struct Lanes;
struct Rewrites;

struct ProgramOptions {
  bool backward = false;
  /// See ScheduleOptions.
  bool keep_saved = false;
  /// Whether the backward pass computes activations again, so that few of them are kept.
  bool checkpoints = false;
  /// How many ports the graph has; the outputs of foldings get the next ones.
  PortId ports = 0;
  /// If not null, the optional passes to run in place of those that suit the target.
  const Rewrites* rewrites = nullptr;
  /// For traces.
  std::function<std::string(int layer)> layer_name;
  /// Called once the arena and the bindings are known, before kernels are made, which takes time.
  std::function<void(const Program&)> planned;
};

/// Lets work outside a program start as soon as the values that it needs have been written.
struct Milestones {
  /// For each milestone, values that are bindings.
  std::vector<std::vector<ValueId>> values;
  /// Called for a stream just after its last write to a milestone's values.
  std::function<void(Stream)> written;
  /// Called for each milestone in turn, after those calls.
  std::function<void(int milestone)> reached;
  /// Called after every step.
  std::function<void()> between;
};

/// A compiled graph: a kernel for each node, and a place for each value. Its two directions,
/// forward and backward, run separately, and share what the first leaves in the arena.
class Program {
 public:
  /// A tensor outside the arena that one direction reads or writes.
  struct Binding {
    ValueId value;
    PortId port;
    bool write;
  };

  /// Runs every pass on a forward graph, and makes the kernels.
  Program(Graph graph, const Target& target, const ProgramOptions& options, const Blame& blame);

  size_t arena_bytes() const { return schedule_.arena_bytes; }
  const std::vector<Folding>& foldings() const { return foldings_; }
  /// Those of the graph's taps that it can serve.
  const std::vector<Tap>& taps() const { return graph_.taps(); }
  /// Reads come before writes.
  const std::vector<Binding>& bindings(bool backward) const {
    return directions_[backward].bindings;
  }
  const TensorDesc& desc(ValueId value) const { return graph_.value(value).desc; }
  std::vector<std::string> StepNames(bool backward) const;

  /// Before each run of a direction, gives the address of one of its bindings.
  void Bind(ValueId value, void* memory, Fingerprint& fingerprint);
  /// Before each run of a direction, gives the rest of its memory. `faults` has an entry per layer.
  void Bind(bool backward, void* arena, Lanes& lanes, LabelFault* faults, Fingerprint& fingerprint);

  /// With a profile, the steps run one at a time on the main stream.
  void Enqueue(bool backward, Stream stream, Profile* profile, Trace* trace,
               const Milestones* milestones = nullptr);

 private:
  struct Direction {
    int begin = 0, end = 0;  // Of its nodes.
    std::vector<Binding> bindings;
  };

  class MilestoneTracker;

  void MakeKernels(const Target& target, const Blame& blame);
  void ListBindings(Direction& direction) const;
  void* Address(ValueId value) const;
  void RunStep(int step, Stream stream, int lane, Trace* trace);
  void RunOnLanes(const Direction& direction, Stream stream, Trace* trace,
                  MilestoneTracker& tracker);
  /// For each step, the bytes of the arena that are in use.
  std::vector<size_t> LiveBytes() const;
  void Describe(int step, StepProfile& entry) const;

  Graph graph_;
  Device device_;
  Precision precision_;
  std::function<std::string(int)> layer_name_;
  std::vector<Folding> foldings_;
  Schedule schedule_;
  std::vector<Kernel> kernels_;
  std::array<Direction, 2> directions_;
  std::array<size_t, kLanes> workspace_bytes_{};
  /// Recorded after the steps that another lane waits for.
  std::vector<std::optional<Event>> done_;
  uint64_t serial_ = Fingerprint::NewSerial();
  mutable std::vector<size_t> live_bytes_;  // Once a step has been described.

  std::vector<void*> bound_;  // By value.
  std::array<void*, kLanes> workspaces_{};
  Lanes* lanes_ = nullptr;
  std::byte* arena_ = nullptr;
  LabelFault* faults_ = nullptr;
};

}  // namespace caffe::core

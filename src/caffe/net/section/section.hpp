#pragma once

#include <list>

#include "caffe/compiler/runtime/program.hpp"
#include "caffe/net/section/deferred_pass.hpp"
#include "caffe/net/shared_weights.hpp"

namespace caffe::core {

/// Consecutive built-in layers, and the programs compiled from them for each shape and purpose.
class Section {
 public:
  Section(ExecutionContext& context, int first, int last);
  ~Section();

  int first() const { return first_; }
  int last() const { return last_; }

  /// Runs the pass that `record` describes, and completes the record. With `save`, it keeps what a
  /// backward pass needs.
  void Forward(ForwardRecord& record, bool save);
  /// Forward, then backward if `backward`, then `then`: as one launch, unless `after_forward` is
  /// set.
  void Run(ForwardRecord& record, bool backward, const std::function<void()>& after_forward,
           std::span<Work* const> then);
  /// Like Forward, but it reads and writes `values` in place of blobs and parameters.
  void Replay(ForwardRecord& record, bool save, ReplayValues& values);

  /// Whether the last forward pass or replay has kept what Backward needs.
  bool ReadyForBackward() const;
  /// Throws NetError if a layer lacks the gradient that it is asked for.
  void CompileBackward(Keeps keeps);
  void Backward(ForwardRecord& record, std::span<Work* const> then = {});

  /// Frees the arena, and with it what has been kept for a backward pass. The programs stay.
  void ReleaseArena();
  size_t arena_bytes() const { return arena_.size(); }
  std::vector<std::string> StepNames() const;
  int64_t graph_launches() const { return launcher_.graph_launches(); }

 private:
  struct Compiled;
  class Direction;
  /// Which directions a launch runs.
  enum class Mode { kForward, kReplay, kBackward, kBoth };

  /// Reshapes the layers if a blob has changed since the last time.
  void Reshape();
  std::vector<int64_t> Key(const SectionRequest& request) const;
  bool Matches(const Compiled& compiled, const std::vector<int64_t>& key) const;
  Compiled& Compile(Keeps keeps, bool backward);
  Compiled Build(SectionRequest request, std::vector<int64_t> key);
  Compiled& CompileForward(Keeps keeps, bool save);
  void CheckMemory(const Program& program, const SectionPorts& ports);
  void AddFoldedPorts(Compiled& compiled);
  void LaunchAndRecord(Compiled& compiled, ForwardRecord& record, Mode mode,
                       std::span<Work* const> then);
  void Launch(Compiled& compiled, ForwardRecord& record, Mode mode,
              std::span<Work* const> then = {}, const std::function<void()>& launched = {});
  /// Leaves the blobs that a launch drops to `deferred_`, and gives that what the launch reads.
  void Defer(const Compiled& compiled, ForwardRecord& record, Mode mode);
  /// Holds nothing unless the weights are shared.
  std::unique_lock<std::mutex> LockWeights() const;

  ExecutionContext& context_;
  int first_, last_;
  /// Each once: all bottoms and tops, and those whose shapes decide the program.
  std::vector<const BlobBase*> blobs_, shaping_;
  std::vector<int64_t> blobs_seen_;  // The shapes and memories that the layers were reshaped for.
  std::list<Compiled> programs_;     // The most recently used first.
  Compiled* saved_ = nullptr;        // The program whose forward pass the arena holds.
  std::shared_ptr<DeferredPass> deferred_;  // The last forward pass, if it was on demand.
  bool ran_backward_ = false;
  bool can_save_ = true;
  FoldedWeightsByLayer folded_;  // Unless they are shared.
  Buffer arena_, key_;
  Launcher launcher_;
};

}  // namespace caffe::core

#pragma once

#include <list>

#include "caffe/compiler/runtime/program.hpp"
#include "caffe/net/section_graph.hpp"
#include "caffe/net/shared_weights.hpp"

namespace caffe::core {

/// Consecutive built-in layers, and the programs compiled from them for each shape and purpose.
class Section {
 public:
  Section(Executor& net, int first, int last);
  ~Section();

  /// Reshapes the layers if a blob has changed since the last time.
  void Reshape();
  /// `save` keeps what a backward pass needs.
  void Forward(bool lean, bool save);
  /// Forward, then backward if `backward`, then `then`, as one launch.
  void Run(bool lean, bool backward, std::span<Work* const> then);
  /// For layers [first, last] of the section. Unless the last forward pass saved exactly what this
  /// needs, that is first computed again from the section's inputs.
  void Backward(int last, int first);

  size_t arena_bytes() const { return arena_.size(); }
  std::vector<std::string> StepNames() const;
  int64_t graph_launches() const { return launcher_.graph_launches(); }

 private:
  struct Compiled;
  class Half;

  SectionRequest Whole(bool lean, bool backward) const;
  std::vector<int64_t> Key(const SectionRequest& request) const;
  Compiled& Compile(const SectionRequest& request);
  void CheckMemory(const Program& program, const SectionPorts& ports, int last);
  void AddFoldedPorts(Compiled& compiled);
  void Launch(Compiled& compiled, bool forward, bool backward, std::span<Work* const> then);
  Storage& StorageOf(const Port& port) const;
  /// Holds nothing unless the weights are shared.
  std::unique_lock<std::mutex> LockWeights() const;

  Executor& net_;
  int first_, last_;
  std::vector<int64_t> blobs_seen_;  // The shapes and memories that the layers were reshaped for.
  std::list<Compiled> programs_;     // The most recently used first.
  Compiled* saved_ = nullptr;        // Whose forward pass the arena holds.
  bool ran_backward_ = false;
  bool can_save_ = true;
  FoldedWeightsByLayer folded_;  // Unless they are shared.
  Buffer arena_, key_;
  Launcher launcher_;
};

}  // namespace caffe::core

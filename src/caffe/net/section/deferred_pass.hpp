// Blobs on demand. A pass runs the lean program, and the blobs that it leaves out are computed from
// its saved inputs if somebody asks for them. None of this refers to the net, which by then may
// have other shapes, or be gone.
#pragma once

#include <mutex>
#include <optional>

#include "caffe/compiler/passes/rewrites.hpp"
#include "caffe/compiler/runtime/program.hpp"
#include "caffe/net/section/forward_record.hpp"
#include "caffe/net/section/section_graph.hpp"

namespace caffe::core {

/// How the blobs that one program leaves out are computed. It serves all passes of that program.
class Recomputation {
 public:
  /// `lean` is the program's own graph, before any pass, and `whole` the one that keeps all blobs.
  Recomputation(const ExecutionContext& context, const SectionGraph& lean, SectionGraph whole,
                bool backward);

  /// Notes what the program was compiled for, and the taps that it has, open or not.
  void Follow(const Target& target, const std::vector<Tap>& taps);

 private:
  friend class DeferredPass;

  /// A graph that is compiled when it is first needed.
  struct Plan {
    Graph graph;
    std::vector<Port> ports;
    std::optional<Program> program;
  };

  Program& Compile(Plan& plan, bool lean) const;

  Target target_;
  Rewrites rewrites_;
  bool backward_, checkpoints_;
  size_t layer_count_;
  /// A blob that can be tapped always comes from `tapped_`, so that it has the same bits whether
  /// the pass wrote it or not.
  Plan tapped_, whole_;
  std::set<Port::Key> tappable_;
  /// Several threads may read the blobs of one pass.
  std::mutex mutex_;
};

/// One pass that has left out some blobs.
class DeferredPass : public std::enable_shared_from_this<DeferredPass> {
 public:
  DeferredPass(std::shared_ptr<Recomputation> recomputation, Device device, uint64_t key);

  /// Makes `storage` get the contents of `port` from this pass when they are first asked for.
  void Defer(Storage& storage, const Port& port);
  /// Keeps what the pass read from a port.
  void AddInput(const Port& port, std::shared_ptr<SavedValue> value);
  /// Notes that the pass has run forward, or also backward. Until then, those blobs are an error.
  void SetDone(bool backward) { (backward ? backward_done_ : forward_done_) = true; }

 private:
  struct Tensor {
    TensorDesc desc;
    Buffer memory;
  };
  using Results = std::map<Port::Key, Tensor>;

  void Fill(Storage& storage, const Port::Key& port);
  Results Recompute(Recomputation::Plan& plan, bool lean, bool backward);

  std::shared_ptr<Recomputation> recomputation_;
  int gpu_;
  uint64_t key_;
  bool forward_done_ = false, backward_done_ = false;
  std::vector<std::pair<Port::Key, std::shared_ptr<SavedValue>>> inputs_;
  std::optional<Results> tapped_, data_, diffs_;
};

}  // namespace caffe::core

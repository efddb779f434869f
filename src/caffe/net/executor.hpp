// Runs a list of layers. Each run of consecutive built-in layers is a Section, compiled into one
// program; a layer of any other kind is called in between. Asking for part of the list cuts the
// sections there, so running one layer at a time is the same machinery with every cut made.
#pragma once

#include <climits>
#include <memory>

#include "caffe/compiler/runtime/launcher.hpp"
#include "caffe/compiler/runtime/profile.hpp"
#include "caffe/net/memory_advice.hpp"
#include "caffe/net/section/execution_context.hpp"

namespace caffe::core {

class Stages;
struct Stage;

/// A pass over the whole net.
struct Pass {
  /// Keeps only the net's inputs, outputs, losses and pinned blobs, and nothing that a later
  /// Backward could start from. Otherwise the other blobs are computed on demand.
  bool lean = false;
  bool backward = false;
  /// Keys the random numbers that ops draw.
  uint64_t key = 0;
  /// If set, is called once the forward pass has been enqueued, which is then a launch of its own.
  std::function<void()> after_forward;
  /// Runs last, such as a solver's update; where possible in the same CUDA graph.
  Work* then = nullptr;
  /// If not null, averages the gradients over ranks before `then` runs.
  GradientBuckets* buckets = nullptr;
  /// Whether the averaging starts while the backward pass still runs.
  bool overlap = true;
  /// Where a lean pass's last layers run if they are built-in. It waits for the main stream, and
  /// the caller must order the readers of the results after it.
  Stream stream = kMainStream;
};

class Executor {
 public:
  /// Unless `expect_backward`, forward passes save nothing until there has been a backward one.
  Executor(std::vector<std::unique_ptr<LayerSlot>> layers, const RunOptions& options,
           bool expect_backward);
  ~Executor();

  /// For the passes that follow. Throws DeviceError if the target cannot be run.
  void set_target(const Target& target);
  const Target& target() const { return context_.target; }
  /// For the executor inside a layer, before that layer's Forward or Backward uses it. If `caller`
  /// is a net that runs on this device, takes over its settings, reports bad labels to it, and
  /// returns true.
  bool FollowCaller(const CallingNet* caller, Device device, DType real);
  /// Makes lean passes keep the blob's data and, if `with_diff`, compute its diff.
  void Keep(const BlobBase* blob, bool with_diff);

  // None of these waits for the GPU, unless a layer that is not built in does, or Backward has to
  // find out whether a blob that a user has had access to was edited.
  void Reshape();
  void Forward(int first, int last, bool lean, uint64_t key);
  void Backward(int last, int first);
  void Run(const Pass& pass);
  /// Runs only what follows the layers in a Pass.
  void RunTail(const Pass& pass);

  /// While `ranks` is not null, they all run the same passes, and layers may exchange values.
  void set_ranks(Communicator* ranks) { context_.ranks = ranks; }
  /// Before the first pass. The layers then leave their parameters unchanged.
  void set_shared_weights(SharedWeights* shared) { context_.shared = shared; }
  /// Before the first pass. Keeps built-in layers from updating statistics, such as BatchNorm's.
  void FreezeStatistics() { context_.frozen_statistics = true; }
  /// Before the first pass. Passes that run both ways keep few activations, and compute the others
  /// again.
  void CheckpointActivations() { context_.checkpoints = true; }
  /// Says that its backward passes are for the weights' sake, so that blobs are left on demand.
  void set_trains() { trains_ = true; }
  /// Runs on these streams and workspaces, and not on those of the calling thread.
  void set_lanes(Lanes* lanes) { context_.lanes = lanes; }
  /// Before the first pass. Compiles with these optional passes, whatever suits the target.
  void set_rewrites(const Rewrites* rewrites) { context_.rewrites = rewrites; }
  /// Drops all programs and CUDA graphs, which may refer to ranks that are about to go.
  void ForgetPrograms();

  /// Throws NetError if a kernel of layers [first, last] has met a label that is out of range.
  /// Unless `wait`, it looks only at what the GPU has already finished, and costs next to nothing.
  void CheckLabels(bool wait, int first = 0, int last = INT_MAX);

  /// While `profile` is not null, steps run one by one and their times are added to it.
  void set_profile(Profile* profile) { context_.profile = profile; }
  /// While `trace` is not null, all that runs is added to it.
  void set_trace(std::shared_ptr<Trace> trace) { context_.trace = std::move(trace); }
  /// The kernels that the last pass ran, section by section: "Convolution", "NormalizeGrad" and so
  /// on.
  std::vector<std::string> StepNames() const;
  int64_t graph_launches() const;
  /// Whether the layer is called between sections, as all are that are not built in.
  bool RunsItself(int layer) const { return context_.layers[layer]->ops == nullptr; }
  const std::vector<std::unique_ptr<LayerSlot>>& layers() const { return context_.layers; }
  const ExecutionContext& context() const { return context_; }

 private:
  void RequireRange(int first, int last) const;
  void BeginForward(int first, int last, bool lean);
  void ForwardStage(Stage& stage, bool save);
  void CutForBackward(int layer);
  void BackwardStages(int last, int first, bool after_edits);
  void RunLayers(const Pass& pass);
  /// Runs a pass. If the GPU's memory runs out, the error says which batch size would fit.
  template <typename Call>
  void WithMemoryAdvice(bool backward, Call call);
  /// Calls a layer that runs itself.
  template <typename Call>
  void RunOpaque(int layer, bool backward, Call call);

  ExecutionContext context_;
  std::unique_ptr<Stages> stages_;
  RunOptions options_;
  bool expect_backward_;
  bool trains_ = false;
  int first_backward_ = 0;     // The first layer that needs a backward pass.
  bool merge_stages_ = false;  // Whether the next whole forward pass undoes the cuts.
  uint64_t clock_ = 0;         // The time of the latest ForwardRecord.

  int gpu_ = -1;   // The one that holds the blobs, once there has been a pass on a GPU.
  Buffer faults_;  // A LabelFault for each layer, unless a calling net has them.
  Buffer edit_flag_;
  Launcher tail_launcher_;
};

}  // namespace caffe::core

// Runs a list of layers. Each run of consecutive built-in layers is a Section, compiled into one
// program; a layer of any other kind is called in between. Asking for part of the list cuts the
// sections there, so running one layer at a time is the same machinery with every cut made.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <unordered_map>

#include "caffe/backend/kernel.hpp"
#include "caffe/compiler/runtime/launcher.hpp"
#include "caffe/compiler/runtime/profile.hpp"
#include "caffe/compiler/runtime/storage.hpp"
#include "caffe/net/layer_slot.hpp"
#include "caffe/net/memory_advice.hpp"

namespace caffe::core {

class Communicator;
class GradientBuckets;
class Section;
struct SharedWeights;

/// A pass over the whole net.
struct Pass {
  /// Keeps only the net's inputs, outputs, losses and pinned blobs.
  bool lean = false;
  bool backward = false;
  /// Keys the random numbers that ops draw.
  uint64_t key = 0;
  /// Runs last, such as a solver's update; where possible in the same CUDA graph.
  Work* then = nullptr;
  /// If not null, averages the gradients over ranks before that,
  GradientBuckets* buckets = nullptr;
  /// starting while the backward pass still runs.
  bool overlap = true;
};

class Executor {
 public:
  /// Unless `expect_backward`, forward passes save nothing until there has been a backward one.
  Executor(std::vector<std::unique_ptr<LayerSlot>> layers, bool expect_backward);
  ~Executor();

  /// For the passes that follow. Throws DeviceError if the target cannot be run.
  void set_target(const Target& target);
  const Target& target() const { return target_; }
  /// For the executor of one layer that calls it from its own Forward or Backward. If a net is
  /// running that layer, takes over its settings, reports bad labels to it, and returns true.
  bool FollowCaller(Device device, DType real);
  /// Makes lean passes keep the blob's data and, if `with_diff`, compute its diff.
  void Keep(const BlobBase* blob, bool with_diff);

  // None of these waits for the GPU, unless a layer that is not built in does.
  void Reshape();
  void Forward(int first, int last, bool lean, uint64_t key);
  void Backward(int last, int first);
  void Run(const Pass& pass);
  /// Runs only what follows the layers in a Pass.
  void RunTail(const Pass& pass);

  /// While `ranks` is not null, they all run the same passes, and layers may exchange values.
  void set_ranks(Communicator* ranks) { ranks_ = ranks; }
  /// Before the first pass. The layers then leave their parameters unchanged.
  void set_shared_weights(SharedWeights* shared) { shared_ = shared; }
  /// Drops all programs and CUDA graphs, which may refer to ranks that are about to go.
  void ForgetPrograms();

  /// Throws NetError if a kernel has met a label that is out of range. Unless `wait`, it looks
  /// only at what the GPU has already finished, and costs next to nothing.
  void CheckLabels(bool wait);

  /// While `profile` is not null, steps run one by one and their times are added to it.
  void set_profile(Profile* profile) { profile_ = profile; }
  /// The kernels that the last pass ran, section by section: "Convolution", "NormalizeGrad" and so
  /// on.
  std::vector<std::string> StepNames() const;
  int64_t graph_launches() const;
  /// Whether the layer is called between sections, as all are that are not built in.
  bool RunsItself(int layer) const { return layers_[layer]->ops == nullptr; }
  const std::vector<std::unique_ptr<LayerSlot>>& layers() const { return layers_; }

 private:
  friend class Section;
  friend class SectionGraph;
  class Undo;

  /// What a top held before an in-place layer overwrote it, for the backward passes that need it.
  struct Shadow {
    const BlobBase* blob = nullptr;
    Storage storage{0, DType::kNone};
    bool valid = false;
  };
  /// Layers [first, last]. Without a section, it is one layer that runs itself.
  struct Stage {
    int first, last;
    std::unique_ptr<Section> section;
  };

  int last_layer() const { return static_cast<int>(layers_.size()) - 1; }
  LabelFault* faults() const {
    return callers_fault_ != nullptr ? callers_fault_ : faults_.data<LabelFault>();
  }
  void RequireRange(int first, int last) const;
  void Partition();
  void CutBefore(int layer);
  void BeginForward(int first, int last, bool lean, uint64_t key);
  void ForwardStage(Stage& stage, bool lean, bool save);
  void BackwardStages(int last, int first);
  bool AnyBackwardBefore(int layer) const { return first_backward_ < layer; }
  void RunLayers(const Pass& pass);
  /// Surrounds a launch, which with ranks may wait for them.
  void Watch(const std::function<void()>& launch) const;
  void SaveShadow(int layer, int top);
  /// Runs a pass. If the GPU's memory runs out, the error says which batch size would fit.
  template <typename Call>
  void WithMemoryAdvice(bool backward, Call call);
  MemoryDemand Demand(bool backward) const;
  /// Those of the tops of layers [first, last]; at least 1.
  double TopElements(int first, int last) const;
  template <typename Call>
  void RunOpaque(int layer, bool backward, Call call);

  std::vector<std::unique_ptr<LayerSlot>> layers_;
  /// The last layer that reads each blob; beyond the net for those that lean passes keep.
  std::unordered_map<const BlobBase*, int> last_use_;
  std::set<const BlobBase*> kept_diffs_;
  int first_backward_ = 0;
  bool expect_backward_;

  Target target_;
  int gpu_ = -1;   // The one that holds the blobs, once there has been a pass on a GPU.
  Buffer faults_;  // A LabelFault for each layer, which the host can read at any time.
  std::map<int, Stage> stages_;  // By first layer.
  bool cut_ = false;
  std::map<std::pair<int, int>, Shadow> shadows_;  // By layer and top.
  std::vector<uint64_t> keys_;                     // With which each layer last ran.
  /// The GPU memory that the last program to be compiled needs for each element of its tops.
  double bytes_per_element_ = 0;
  Launcher tail_launcher_;
  Profile* profile_ = nullptr;
  Communicator* ranks_ = nullptr;
  SharedWeights* shared_ = nullptr;
  GradientBuckets* overlapped_ = nullptr;  // During a Pass that has them.
  LabelFault* callers_fault_ = nullptr;
};

}  // namespace caffe::core

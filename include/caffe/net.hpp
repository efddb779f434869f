#pragma once

#include <optional>

#include "caffe/blob.hpp"
#include "caffe/common.hpp"
#include "caffe/layer.hpp"
#include "caffe/proto/caffe.pb.h"
#include "caffe/source_lines.hpp"

namespace caffe {

namespace core {
class Executor;
struct Pass;
struct RunOptions;
}  // namespace core

/// What loading weights does about a layer that is stored in another shape than the net's.
enum class OnMismatch {
  kThrow,
  kSkip,  ///< The layer keeps its values, which in a new net are those of its fillers.
};

/// Layers joined by named blobs. Every pass runs a plan compiled for the current shapes, device
/// and precision. One thread at a time may use a Net. Errors in a layer are thrown as NetError.
template <typename Dtype>
class Net {
 public:
  explicit Net(const NetParameter& param, const SourceLines& lines = {});
  explicit Net(const string& file, Phase phase, int level = 0,
               const vector<string>* stages = nullptr);
  /// For the library's own use (model/run_options.hpp).
  Net(const NetParameter& param, const SourceLines& lines, const core::RunOptions& options);
  virtual ~Net();

  /// Builds the net afresh, from the layers that `param.state()` includes.
  void Init(const NetParameter& param, const SourceLines& lines = {});

  // Running. Ranges of layers include both ends, and a forward one returns its layers' loss.

  const Blobs<Dtype>& Forward(Dtype* loss = nullptr);
  /// Copies `inputs` into the input blobs first.
  const Blobs<Dtype>& Forward(const Blobs<Dtype>& inputs, Dtype* loss = nullptr);
  const Blobs<Dtype>& ForwardPrefilled(Dtype* loss = nullptr) { return Forward(loss); }
  Dtype ForwardFromTo(int first, int last);
  Dtype ForwardFrom(int first) { return ForwardFromTo(first, last_layer()); }
  Dtype ForwardTo(int last) { return ForwardFromTo(0, last); }

  /// Overwrites the diffs of blobs, and adds to those of parameters.
  void Backward();
  void BackwardFromTo(int last, int first);
  void BackwardFrom(int last) { BackwardFromTo(last, 0); }
  void BackwardTo(int first) { BackwardFromTo(last_layer(), first); }

  Dtype ForwardBackward();
  /// Passes changed input shapes on to every blob. Forward does so too.
  void Reshape();
  void ClearParamDiffs();
  /// Subtracts each learnable parameter's diff from its data.
  void Update();

  /// Overrides Caffe::precision() for this net.
  void set_precision(std::optional<Precision> precision) { precision_ = precision; }
  /// If neither has been chosen, a net whose default_forward_type is FLOAT16 takes fp16 on a GPU.
  Precision precision() const;
  /// Whole passes of a lean net keep only its inputs, outputs and pinned blobs. Reading another
  /// blob afterwards throws, where otherwise it would be computed on demand.
  void set_lean(bool lean) { lean_ = lean; }
  bool lean() const { return lean_; }
  /// Makes passes write the blob's data and diff, even if they could fuse it away.
  void Pin(const string& blob);
  /// Runs one layer at a time on the plain kernels, in fp32 or fp64: slow, but a check on the rest.
  void set_reference(bool reference) { reference_ = reference; }
  /// Logs the mean magnitude of every blob and gradient in each pass.
  void set_debug_info(bool enabled) { debug_info_ = enabled; }

  /// Called with a layer's index. A net with callbacks runs one layer at a time.
  class Callback {
   public:
    virtual ~Callback() = default;
    /// If false, an after_backward callback leaves the net's layers fused. Its calls then all come
    /// at the end of Backward, and not at all in a solver's passes.
    virtual bool needs_each_layer() const { return true; }

   protected:
    virtual void run(int layer) = 0;
    friend class Net;
  };
  /// The caller keeps ownership.
  void add_before_forward(Callback* callback) { before_forward_.push_back(callback); }
  void add_after_forward(Callback* callback) { after_forward_.push_back(callback); }
  void add_before_backward(Callback* callback) { before_backward_.push_back(callback); }
  void add_after_backward(Callback* callback) { after_backward_.push_back(callback); }
  /// From all four lists.
  void remove_callback(Callback* callback);
  /// Whether callbacks or `debug_info` make the layers run one at a time.
  bool layer_by_layer() const;
  const vector<Callback*>& before_forward() const { return before_forward_; }
  const vector<Callback*>& after_forward() const { return after_forward_; }
  const vector<Callback*>& before_backward() const { return before_backward_; }
  const vector<Callback*>& after_backward() const { return after_backward_; }

  /// For solvers and tools: a whole pass that does not wait for the GPU (net/executor.hpp).
  void Run(const core::Pass& pass);
  core::Executor& executor() { return *executor_; }
  const core::RunOptions& options() const { return *options_; }

  // Weights. Layers are matched by name. After an error, nothing has changed.

  void CopyTrainedLayersFrom(const NetParameter& weights);
  /// Reads a .caffemodel, or an HDF5 model, which is known by its content.
  void CopyTrainedLayersFrom(const string& file);
  void CopyTrainedLayersFrom(const NetParameter& weights, OnMismatch on_mismatch);
  void CopyTrainedLayersFrom(const string& file, OnMismatch on_mismatch);
  void CopyTrainedLayersFromBinaryProto(const string& file);
  void CopyTrainedLayersFromHDF5(const string& file);
  /// Uses the memory of `owner`'s weights from now on.
  void ShareTrainedLayersWith(const Net* owner);
  /// Makes parameters of one name use one memory. Init has done so.
  void ShareWeights();
  void ToProto(NetParameter* param, bool write_diff = false) const;
  void ToHDF5(const string& file, bool write_diff = false) const;

  // Inspection. The inserted Split layers and their tops are listed too.

  const string& name() const { return name_; }
  Phase phase() const { return phase_; }
  /// What it was built from: the layers that its state includes, without their weights.
  const NetParameter& definition() const { return definition_; }

  const vector<shared_ptr<Layer<Dtype>>>& layers() const { return layers_; }
  const vector<string>& layer_names() const { return layer_names_; }
  bool has_layer(const string& name) const { return layer_names_index_.contains(name); }
  /// Null, with a warning, if there is none.
  shared_ptr<Layer<Dtype>> layer_by_name(const string& name) const;

  const vector<shared_ptr<Blob<Dtype>>>& blobs() const { return blobs_; }
  const vector<string>& blob_names() const { return blob_names_; }
  bool has_blob(const string& name) const { return blob_names_index_.contains(name); }
  /// Null, with a warning, if there is none.
  shared_ptr<Blob<Dtype>> blob_by_name(const string& name) const;
  const vector<Dtype>& blob_loss_weights() const { return blob_loss_weights_; }

  /// The tops of Input layers, and the blobs that no layer reads, in the order of their names.
  const Blobs<Dtype>& input_blobs() const { return net_input_blobs_; }
  const Blobs<Dtype>& output_blobs() const { return net_output_blobs_; }
  const vector<int>& input_blob_indices() const { return net_input_blob_indices_; }
  const vector<int>& output_blob_indices() const { return net_output_blob_indices_; }
  int num_inputs() const { return static_cast<int>(net_input_blobs_.size()); }
  int num_outputs() const { return static_cast<int>(net_output_blobs_.size()); }

  /// By layer.
  const vector<Blobs<Dtype>>& bottom_vecs() const { return bottom_vecs_; }
  const vector<Blobs<Dtype>>& top_vecs() const { return top_vecs_; }
  const vector<int>& bottom_ids(int layer) const { return bottom_id_vecs_.at(layer); }
  const vector<int>& top_ids(int layer) const { return top_id_vecs_.at(layer); }
  const vector<bool>& layer_need_backward() const { return layer_need_backward_; }
  const vector<vector<bool>>& bottom_need_backward() const { return bottom_need_backward_; }

  /// The blobs of all layers. An owner is the index of the earlier one of the same name, or -1.
  const vector<shared_ptr<Blob<Dtype>>>& params() const { return params_; }
  const vector<int>& param_owners() const { return param_owners_; }
  const vector<string>& param_display_names() const { return param_display_names_; }
  const map<string, int>& param_names_index() const { return param_names_index_; }

  /// Those of params() that own their memory, with their `lr_mult` and `decay_mult`.
  const Blobs<Dtype>& learnable_params() const { return learnable_params_; }
  const vector<float>& params_lr() const { return params_lr_; }
  const vector<float>& params_weight_decay() const { return params_weight_decay_; }
  const vector<bool>& has_params_lr() const { return has_params_lr_; }
  const vector<bool>& has_params_decay() const { return has_params_decay_; }
  /// Multiplies the `lr_mult` and `decay_mult` of one of learnable_params().
  void ScaleMultipliers(int id, float lr, float decay) {
    params_lr_.at(id) *= lr;
    params_weight_decay_.at(id) *= decay;
  }

  /// Copies `param` without the layers that its state excludes.
  static void FilterNet(const NetParameter& param, NetParameter* filtered);
  static bool StateMeetsRule(const NetState& state, const NetStateRule& rule, const string& layer);

 protected:
  string name_;
  Phase phase_ = TEST;
  bool debug_info_ = false;

  vector<shared_ptr<Layer<Dtype>>> layers_;
  vector<string> layer_names_;
  map<string, int> layer_names_index_;
  vector<Blobs<Dtype>> bottom_vecs_, top_vecs_;
  vector<vector<int>> bottom_id_vecs_, top_id_vecs_;
  vector<bool> layer_need_backward_;
  vector<vector<bool>> bottom_need_backward_;

  vector<shared_ptr<Blob<Dtype>>> blobs_;
  vector<string> blob_names_;
  map<string, int> blob_names_index_;
  vector<Dtype> blob_loss_weights_;
  Blobs<Dtype> net_input_blobs_, net_output_blobs_;
  vector<int> net_input_blob_indices_, net_output_blob_indices_;

  vector<shared_ptr<Blob<Dtype>>> params_;
  vector<int> param_owners_, learnable_param_ids_;
  vector<string> param_display_names_;
  map<string, int> param_names_index_;
  Blobs<Dtype> learnable_params_;
  vector<float> params_lr_, params_weight_decay_;
  vector<bool> has_params_lr_, has_params_decay_;

  vector<Callback*> before_forward_, after_forward_, before_backward_, after_backward_;

 private:
  class Builder;

  int last_layer() const { return static_cast<int>(layers_.size()) - 1; }
  void Configure();
  void WarnOfZeroWeights() const;
  void RunForward(int first, int last, bool lean, uint64_t key);
  void LogForward(int layer) const;
  void LogBackward(int layer) const;
  void LogParameterNorms() const;

  NetParameter definition_;
  std::unique_ptr<const core::RunOptions> options_;
  std::unique_ptr<core::Executor> executor_;
  std::optional<Precision> precision_;
  bool asks_for_fp16_ = false;
  bool has_run_ = false;
  bool lean_ = false;
  bool reference_ = false;

  DISABLE_COPY_AND_ASSIGN(Net);
};

}  // namespace caffe

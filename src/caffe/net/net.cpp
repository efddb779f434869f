#include "caffe/net.hpp"

#include "caffe/base/suggest.hpp"
#include "caffe/model/run_options.hpp"
#include "caffe/net/executor.hpp"
#include "caffe/util/upgrade_proto.hpp"

namespace caffe {

template <typename Dtype>
Net<Dtype>::Net(const NetParameter& param, const SourceLines& lines) : Net(param, lines, {}) {}

template <typename Dtype>
Net<Dtype>::Net(const NetParameter& param, const SourceLines& lines,
                const core::RunOptions& options)
    : options_(std::make_unique<core::RunOptions>(options)) {
  Init(param, lines);
}

template <typename Dtype>
Net<Dtype>::Net(const string& file, Phase phase, int level, const vector<string>* stages)
    : options_(std::make_unique<core::RunOptions>()) {
  NetParameter param;
  SourceLines lines;
  ReadNetParamsFromTextFileOrDie(file, &param, &lines);
  NetState& state = *param.mutable_state();
  state.set_phase(phase);
  state.set_level(level);
  if (stages != nullptr) {
    for (const string& stage : *stages) state.add_stage(stage);
  }
  Init(param, lines);
}

template <typename Dtype>
Net<Dtype>::~Net() = default;

template <typename Dtype>
Precision Net<Dtype>::precision() const {
  if (precision_) return *precision_;
  const bool own = asks_for_fp16_ && Caffe::mode() == Caffe::GPU && !Caffe::has_precision();
  return own ? Precision::kFp16 : Caffe::precision();
}

template <typename Dtype>
void Net<Dtype>::ShareWeights() {
  for (size_t i = 0; i < params_.size(); ++i) {
    if (param_owners_[i] < 0) continue;
    params_[i]->ShareData(*params_[param_owners_[i]]);
    params_[i]->ShareDiff(*params_[param_owners_[i]]);
  }
}

template <typename Dtype>
shared_ptr<Layer<Dtype>> Net<Dtype>::layer_by_name(const string& name) const {
  if (has_layer(name)) return layers_[layer_names_index_.at(name)];
  LOG(WARNING) << "The net has no layer \"" << name << '"' << core::Suggestion(name, layer_names_);
  return nullptr;
}

template <typename Dtype>
shared_ptr<Blob<Dtype>> Net<Dtype>::blob_by_name(const string& name) const {
  if (has_blob(name)) return blobs_[blob_names_index_.at(name)];
  LOG(WARNING) << "The net has no blob \"" << name << '"' << core::Suggestion(name, blob_names_);
  return nullptr;
}

template <typename Dtype>
void Net<Dtype>::Pin(const string& blob) {
  if (!has_blob(blob)) {
    throw Error("the net has no blob \"", blob, "\"", core::Suggestion(blob, blob_names_));
  }
  executor_->Keep(blob_by_name(blob).get(), /*with_diff=*/true);
}

template <typename Dtype>
void Net<Dtype>::WarnOfZeroWeights() const {
  bool has_weights = false;
  for (const Blob<Dtype>* param : learnable_params_) {
    if (param->num_axes() < 2) continue;
    const core::Storage& storage = param->data_storage();
    const auto is_zero = [](Dtype value) { return value == 0; };
    if (!storage.zero() && (storage.held_on(core::Device::kGpu) ||
                            !std::ranges::all_of(param->host_data(), is_zero))) {
      return;
    }
    has_weights = true;
  }
  LOG_IF(WARNING, has_weights)
      << "All weights of the " << Phase_Name(phase_) << " net are zero. Load trained ones, or give "
      << "its layers a weight_filler: hidden layers that start at zero learn nothing";
}

template <typename Dtype>
void Net<Dtype>::Configure() {
  if (!std::exchange(has_run_, true) && options_->logs()) WarnOfZeroWeights();
  executor_->set_target({core::ModeDevice(), core::kDTypeOf<Dtype>,
                         reference_ ? Precision::kFp32 : precision(), !reference_,
                         Caffe::kernel_policy()});
}

template <typename Dtype>
void Net<Dtype>::remove_callback(Callback* callback) {
  for (auto* list : {&before_forward_, &after_forward_, &before_backward_, &after_backward_}) {
    std::erase(*list, callback);
  }
}

template <typename Dtype>
bool Net<Dtype>::layer_by_layer() const {
  return debug_info_ || !before_forward_.empty() || !after_forward_.empty() ||
         !before_backward_.empty() ||
         std::ranges::any_of(after_backward_, &Callback::needs_each_layer);
}

template <typename Dtype>
void Net<Dtype>::RunForward(int first, int last, bool lean, uint64_t key) {
  Configure();
  if (!layer_by_layer()) return executor_->Forward(first, last, lean, key);
  for (int layer = first; layer <= last; ++layer) {
    for (Callback* callback : before_forward_) callback->run(layer);
    executor_->Forward(layer, layer, /*lean=*/false, key);
    if (debug_info_) LogForward(layer);
    for (Callback* callback : after_forward_) callback->run(layer);
  }
}

template <typename Dtype>
Dtype Net<Dtype>::ForwardFromTo(int first, int last) {
  RunForward(first, last, lean_ && first == 0 && last == last_layer(), Caffe::random_key());
  executor_->CheckLabels(/*wait=*/true, first, last);
  Dtype loss = 0;
  for (int layer = first; layer <= last; ++layer)
    loss += layers_[layer]->WeightedLoss(top_vecs_[layer]);
  return loss;
}

template <typename Dtype>
const Blobs<Dtype>& Net<Dtype>::Forward(Dtype* loss) {
  const Dtype total = ForwardFromTo(0, last_layer());
  if (loss != nullptr) *loss = total;
  return net_output_blobs_;
}

template <typename Dtype>
const Blobs<Dtype>& Net<Dtype>::Forward(const Blobs<Dtype>& inputs, Dtype* loss) {
  if (inputs.size() > net_input_blobs_.size()) {
    throw Error("the net has ", num_inputs(), " inputs, but ", inputs.size(), " were given");
  }
  for (size_t i = 0; i < inputs.size(); ++i) net_input_blobs_[i]->CopyFrom(*inputs[i]);
  return Forward(loss);
}

template <typename Dtype>
void Net<Dtype>::BackwardFromTo(int last, int first) {
  Configure();
  const bool fused = !layer_by_layer();
  if (fused) executor_->Backward(last, first);
  for (int layer = last; layer >= first; --layer) {
    for (Callback* callback : before_backward_) callback->run(layer);
    if (!fused) executor_->Backward(layer, layer);
    if (debug_info_ && layer_need_backward_[layer]) LogBackward(layer);
    for (Callback* callback : after_backward_) callback->run(layer);
  }
}

template <typename Dtype>
void Net<Dtype>::Backward() {
  BackwardFromTo(last_layer(), 0);
  if (debug_info_) LogParameterNorms();
}

template <typename Dtype>
Dtype Net<Dtype>::ForwardBackward() {
  const Dtype loss = ForwardFromTo(0, last_layer());
  Backward();
  return loss;
}

template <typename Dtype>
void Net<Dtype>::Run(const core::Pass& pass) {
  Configure();
  if (!layer_by_layer()) return executor_->Run(pass);
  RunForward(0, last_layer(), /*lean=*/false, pass.key);
  if (pass.after_forward) pass.after_forward();
  if (pass.backward) Backward();
  executor_->RunTail(pass);
}

template <typename Dtype>
void Net<Dtype>::Reshape() {
  executor_->Reshape();
}

template <typename Dtype>
void Net<Dtype>::ClearParamDiffs() {
  for (Blob<Dtype>* param : learnable_params_) param->diff_storage().Zero();
}

template <typename Dtype>
void Net<Dtype>::Update() {
  for (Blob<Dtype>* param : learnable_params_) param->Update();
}

template <typename Dtype>
void Net<Dtype>::LogForward(int layer) const {
  const string prefix = Text("    [Forward] Layer ", layer_names_[layer], ", ");
  for (const int id : top_id_vecs_[layer]) {
    LOG_IF(INFO, options_->logs()) << prefix << "top blob " << blob_names_[id]
                                   << " data: " << blobs_[id]->asum_data() / blobs_[id]->count();
  }
  const LayerParameter& param = layers_[layer]->layer_param();
  for (int i = 0; const auto& blob : layers_[layer]->blobs()) {
    const bool named = i < param.param_size() && !param.param(i).name().empty();
    LOG_IF(INFO, options_->logs())
        << prefix << "param blob " << (named ? param.param(i).name() : Text(i))
        << " data: " << blob->asum_data() / blob->count();
    ++i;
  }
}

template <typename Dtype>
void Net<Dtype>::LogBackward(int layer) const {
  const string prefix = Text("    [Backward] Layer ", layer_names_[layer], ", ");
  for (size_t i = 0; i < bottom_id_vecs_[layer].size(); ++i) {
    if (!bottom_need_backward_[layer][i]) continue;
    const int id = bottom_id_vecs_[layer][i];
    LOG_IF(INFO, options_->logs()) << prefix << "bottom blob " << blob_names_[id]
                                   << " diff: " << blobs_[id]->asum_diff() / blobs_[id]->count();
  }
  const auto& blobs = layers_[layer]->blobs();
  for (int i = 0; i < std::ssize(blobs); ++i) {
    if (!layers_[layer]->param_propagate_down(i)) continue;
    LOG_IF(INFO, options_->logs())
        << prefix << "param blob " << i << " diff: " << blobs[i]->asum_diff() / blobs[i]->count();
  }
}

template <typename Dtype>
void Net<Dtype>::LogParameterNorms() const {
  const auto total = [&](Dtype (Blob<Dtype>::*sum)() const) {
    double result = 0;
    for (const Blob<Dtype>* param : learnable_params_) result += (param->*sum)();
    return result;
  };
  LOG_IF(INFO, options_->logs()) << "    [Backward] All net params (data, diff): L1 norm = ("
                                 << total(&Blob<Dtype>::asum_data) << ", "
                                 << total(&Blob<Dtype>::asum_diff) << "); L2 norm = ("
                                 << std::sqrt(total(&Blob<Dtype>::sumsq_data)) << ", "
                                 << std::sqrt(total(&Blob<Dtype>::sumsq_diff)) << ")";
}

INSTANTIATE_CLASS(Net);

}  // namespace caffe

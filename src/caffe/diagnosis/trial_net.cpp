#include "caffe/diagnosis/trial_net.hpp"

#include "caffe/base/random.hpp"
#include "caffe/layer_state.hpp"
#include "caffe/net/executor.hpp"

namespace caffe::core {
namespace {

/// From 1/2 to 1 times `scale`, of either sign, and exact in every precision.
void PutRandomGradient(Blob<float>& blob, uint64_t key, float scale) {
  const std::span<float> gradient = blob.mutable_host_diff();
  RandomBits bits{};
  for (size_t i = 0; i < gradient.size(); ++i) {
    if (i % 4 == 0) bits = Philox(key, 1, i);
    const uint32_t word = bits.word[i % 4];
    gradient[i] = static_cast<float>(64 + word % 64) * (word >> 31 != 0 ? -scale : scale) / 128;
  }
}

}  // namespace

TrialNet::TrialNet(const FixedBatchNet& source, const Configuration& configuration)
    : configuration_(configuration), forced_(source.param.force_backward()) {
  configuration_.MakeCurrent();
  net_ = std::make_unique<Net<float>>(source.param, source.lines);
  net_->set_reference(configuration.reference);
  net_->add_after_forward(&unfuser_);
  formats_.resize(net_->blobs().size());
  for (int layer = 0; layer < std::ssize(net_->layers()); ++layer) {
    auto* stateful = dynamic_cast<StatefulLayer*>(net_->layers()[layer].get());
    if (stateful == nullptr) continue;
    if (auto state = stateful->SaveState()) first_states_[layer] = std::move(*state);
  }
  ChooseOutputs();
}

bool TrialNet::has_loss() const {
  return std::ranges::any_of(net_->blob_loss_weights(), [](float weight) { return weight != 0; });
}

/// Any rounding can flip a layer's discrete decision, and a saturated Softmax hides errors in its
/// scores. For those layers, the scores in their bottom are compared.
void TrialNet::ChooseOutputs() {
  const std::set<std::string> deciders = {"Accuracy", "ArgMax", "Threshold"};
  for (int layer = 0; layer < std::ssize(net_->layers()); ++layer) {
    const std::string& type = net_->layers()[layer]->layer_param().type();
    for (const int top : net_->top_ids(layer)) {
      if (net_->blob_loss_weights()[top] != 0) outputs_.insert(top);
      if (std::ranges::count(net_->output_blob_indices(), top) == 0) continue;
      if (deciders.contains(type)) {
        outputs_.erase(top);
      } else {
        outputs_.insert(top);
      }
      if (deciders.contains(type) || type == "Softmax") {
        if (const int scores = net_->bottom_ids(layer)[0]; scores != top) outputs_.insert(scores);
      }
    }
  }
  for (const int id : outputs_) net_->executor().Keep(net_->blobs()[id].get(), /*with_diff=*/false);
  for (const Blob<float>* input : net_->input_blobs()) net_->executor().Keep(input, forced_);
}

void TrialNet::PutBottom(int index, const HostTensor& tensor) {
  Blob<float>& blob = *net_->bottom_vecs()[layer_][index];
  PutData(tensor, blob);
  const std::optional<TensorDesc>& format = bottom_formats_[index];
  if (!format || format->shape != Shape(blob.shape())) return;
  // Kernels follow the format of their input. Reading converts, and writing leaves that copy alone.
  blob.data_storage().Read(configuration_.device, *format);
  blob.data_storage().Write(configuration_.device, *format);
}

void TrialNet::PutParams(int layer, const HostTensors& params) {
  const auto& blobs = net_->layers()[layer]->blobs();
  for (size_t i = 0; i < params.size(); ++i) {
    PutData(params[i], *blobs.at(i));
    blobs[i]->diff_storage().Zero();
  }
  if (const auto state = first_states_.find(layer); state != first_states_.end())
    dynamic_cast<StatefulLayer&>(*net_->layers()[layer]).RestoreState(state->second);
}

bool TrialNet::MoveTo(int layer, HostTensors& bottoms) {
  configuration_.MakeCurrent();
  layer_ = layer;
  bottom_formats_.clear();
  bool any_half = false;
  for (int i = 0; i < std::ssize(bottoms); ++i) {
    const auto& format = bottom_formats_.emplace_back(formats_[net_->bottom_ids(layer)[i]]);
    if (!format || !IsHalf(format->dtype)) continue;
    any_half = true;
    PutBottom(i, bottoms[i]);
    bottoms[i] = CopyOfData(bottoms[i].name, *net_->bottom_vecs()[layer][i]);
  }
  return any_half;
}

/// As a solver does for fp16: the gradients are as large as they can be without overflow.
template <typename Run>
TrialResults TrialNet::WithLossScale(Run run) {
  configuration_.MakeCurrent();
  if (configuration_.precision != Precision::kFp16) return run(1.0F);
  for (int exponent = 15;; exponent -= 3) {
    const float scale = std::ldexp(1.0F, exponent);
    TrialResults results = run(scale);
    if (!AllFinite(results.backward) && exponent > -12) continue;
    for (HostTensor& gradient : results.backward) {
      for (float& value : gradient.values) value /= scale;
    }
    return results;
  }
}

TrialResults TrialNet::RunLayer(const HostTensors& bottoms, const HostTensors& params,
                                const Trial& trial) {
  return WithLossScale([&](float scale) { return RunLayerOnce(bottoms, params, trial, scale); });
}

TrialResults TrialNet::RunLayerOnce(const HostTensors& bottoms, const HostTensors& params,
                                    const Trial& trial, float scale) {
  Layer<float>& layer = *net_->layers()[layer_];
  const Blobs<float>& bottom_blobs = net_->bottom_vecs()[layer_];
  const Blobs<float>& tops = net_->top_vecs()[layer_];
  for (int i = 0; i < std::ssize(bottoms); ++i) PutBottom(i, bottoms[i]);
  PutParams(layer_, params);
  Caffe::set_random_seed(trial.seed);
  net_->ForwardFromTo(layer_, layer_);

  TrialResults results;
  for (size_t i = 0; i < tops.size(); ++i) {
    const int id = net_->top_ids(layer_)[i];
    formats_[id] =
        tops[i]->data_storage().WrittenFormat(configuration_.device, Shape(tops[i]->shape()));
    results.forward.push_back(CopyOfData(Text("top \"", net_->blob_names()[id], '"'), *tops[i]));
  }
  for (size_t i = 0; i < params.size(); ++i)
    results.forward.push_back(CopyOfData(params[i].name, *layer.blobs()[i]));
  if (!trial.backward) return results;

  // A top may share its diff with a bottom, so these come first.
  for (const Blob<float>* bottom : bottom_blobs) bottom->diff_storage().Zero();
  for (size_t i = 0; i < tops.size(); ++i) {
    PutRandomGradient(*tops[i], DeriveKey(layer_, i), scale);
    if (trial.noise == 0) continue;
    Perturb(tops[i]->mutable_host_data(), trial.noise, DeriveKey(trial.noise_key, 2 * i));
    Perturb(tops[i]->mutable_host_diff(), trial.noise, DeriveKey(trial.noise_key, 2 * i + 1));
  }
  net_->BackwardFromTo(layer_, layer_);
  for (size_t i = 0; i < bottoms.size(); ++i) {
    if (!net_->bottom_need_backward()[layer_][i]) continue;
    const std::string& name = net_->blob_names()[net_->bottom_ids(layer_)[i]];
    results.backward.push_back(
        CopyOfDiff(Text("the gradient of bottom \"", name, '"'), *bottom_blobs[i]));
  }
  for (int i = 0; i < std::ssize(params); ++i) {
    if (layer.param_propagate_down(i))
      results.backward.push_back(
          CopyOfDiff("the gradient of " + params[i].name, *layer.blobs()[i]));
  }
  return results;
}

TrialResults TrialNet::RunNet(const HostTensors& inputs, const std::vector<HostTensors>& params,
                              const Trial& trial) {
  net_->remove_callback(&unfuser_);
  if (!trial.fused) net_->add_after_forward(&unfuser_);
  return WithLossScale([&](float scale) { return RunNetOnce(inputs, params, trial, scale); });
}

TrialResults TrialNet::RunNetOnce(const HostTensors& inputs, const std::vector<HostTensors>& params,
                                  const Trial& trial, float scale) {
  for (size_t i = 0; i < inputs.size(); ++i) PutData(inputs[i], *net_->input_blobs().at(i));
  for (int layer = 0; layer < std::ssize(params); ++layer) PutParams(layer, params[layer]);
  for (const auto& blob : net_->blobs()) blob->diff_storage().Zero();
  for (size_t id = 0; id < net_->blobs().size(); ++id) {
    if (const float weight = net_->blob_loss_weights()[id]; weight != 0)
      std::ranges::fill(net_->blobs()[id]->mutable_host_diff(), weight * scale);
  }
  if (trial.backward && !has_loss()) {
    for (const int id : net_->output_blob_indices())
      PutRandomGradient(*net_->blobs()[id], id, scale);
  }
  Caffe::set_random_seed(trial.seed);
  net_->Run({.lean = true, .backward = trial.backward, .key = Caffe::random_key()});
  net_->executor().CheckLabels(/*wait=*/true);

  TrialResults results;
  for (const int id : outputs_) {
    results.forward.push_back(
        CopyOfData(Text("blob \"", net_->blob_names()[id], '"'), *net_->blobs()[id]));
  }
  if (!trial.backward) return results;
  for (int index = static_cast<int>(params.size()) - 1; index >= 0; --index) {
    Layer<float>& layer = *net_->layers()[index];
    // Together, since one of them alone, such as a bias's before a BatchNorm, may be only rounding.
    HostTensor all{Text("the gradient of layer \"", net_->layer_names()[index], '"')};
    for (int i = 0; i < std::ssize(layer.blobs()); ++i) {
      if (!layer.param_propagate_down(i) || !net_->layer_need_backward()[index]) continue;
      const std::span<const float> gradient = layer.blobs()[i]->host_diff();
      all.values.insert(all.values.end(), gradient.begin(), gradient.end());
    }
    if (all.values.empty()) continue;
    results.backward.push_back(std::move(all));
    results.owners.push_back(index);
  }
  for (size_t i = 0; forced_ && i < inputs.size(); ++i) {
    results.backward.push_back(
        CopyOfDiff(Text("the gradient of input \"", inputs[i].name, '"'), *net_->input_blobs()[i]));
    results.owners.push_back(-1);
  }
  return results;
}

}  // namespace caffe::core

// How a recurrent layer keeps its states between forward passes.
#include "caffe/layers/recurrent_layer.hpp"

#include "caffe/compiler/runtime/storage.hpp"
#include "caffe/net/layer_slot.hpp"

namespace caffe {

template <typename Dtype>
RecurrentLayer<Dtype>::RecurrentLayer(const LayerParameter& param, int states)
    : Base(param), states_(states), kept_(param.recurrent_param().expose_hidden() ? 0 : states) {}

template <typename Dtype>
Blobs<Dtype> RecurrentLayer<Dtype>::WithStates(Blobs<Dtype> blobs, Blob<Dtype> State::*which) {
  for (State& state : kept_) blobs.push_back(&(state.*which));
  return blobs;
}

template <typename Dtype>
vector<bool> RecurrentLayer<Dtype>::WithStates(vector<bool> propagate_down) const {
  propagate_down.insert(propagate_down.end(), kept_.size(), false);
  return propagate_down;
}

template <typename Dtype>
void RecurrentLayer<Dtype>::ShapeStates(const Blob<Dtype>& x) {
  // Lower says what is wrong with an x of fewer axes.
  const core::Shape shape{1, x.num_axes() > 1 ? x.shape(1) : 0,
                          this->layer_param_.recurrent_param().num_output()};
  for (State& state : kept_) state.before.Reshape(shape.ToInts());
}

template <typename Dtype>
void RecurrentLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  LOG_IF(WARNING, this->layer_param_.recurrent_param().debug_info())
      << "Layer " << this->layer_param_.name()
      << ": recurrent_param.debug_info logs nothing, as there is no inner net; "
         "the net's own debug_info shows this layer's blobs";
  ShapeStates(*bottom.front());
  Base::LayerSetUp(WithStates(bottom, &State::before), WithStates(top, &State::after));
}

template <typename Dtype>
void RecurrentLayer<Dtype>::Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  ShapeStates(*bottom.front());
  Base::Reshape(WithStates(bottom, &State::before), WithStates(top, &State::after));
}

template <typename Dtype>
void RecurrentLayer<Dtype>::Reset() {
  for (State& state : kept_) state.after.data_storage().Zero();
}

template <typename Dtype>
std::optional<string> RecurrentLayer<Dtype>::SaveState() {
  if (kept_.empty()) return std::nullopt;
  BlobProtoVector saved;
  for (const State& state : kept_) state.after.ToProto(saved.add_blobs());
  return saved.SerializeAsString();
}

template <typename Dtype>
void RecurrentLayer<Dtype>::RestoreState(const string& state) {
  BlobProtoVector saved;
  if (!saved.ParseFromString(state)) throw Error("its saved state is damaged");
  for (int i = 0; i < std::min<int>(saved.blobs_size(), kept_.size()); ++i) {
    kept_[i].after.FromProto(saved.blobs(i));
  }
}

// This waits for the next forward pass, because a backward pass still reads the states before.
template <typename Dtype>
void RecurrentLayer<Dtype>::CarryStates() {
  for (State& state : kept_) {
    state.before.data_storage().CopyFrom(state.after.data_storage(), core::ModeDevice());
  }
}

template <typename Dtype>
void RecurrentLayer<Dtype>::Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  CarryStates();
  Base::Forward_cpu(WithStates(bottom, &State::before), WithStates(top, &State::after));
}

template <typename Dtype>
void RecurrentLayer<Dtype>::Forward_gpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  CarryStates();
  Base::Forward_gpu(WithStates(bottom, &State::before), WithStates(top, &State::after));
}

template <typename Dtype>
void RecurrentLayer<Dtype>::Backward_cpu(const Blobs<Dtype>& top,
                                         const vector<bool>& propagate_down,
                                         const Blobs<Dtype>& bottom) {
  Base::Backward_cpu(WithStates(top, &State::after), WithStates(propagate_down),
                     WithStates(bottom, &State::before));
}

template <typename Dtype>
void RecurrentLayer<Dtype>::Backward_gpu(const Blobs<Dtype>& top,
                                         const vector<bool>& propagate_down,
                                         const Blobs<Dtype>& bottom) {
  Base::Backward_gpu(WithStates(top, &State::after), WithStates(propagate_down),
                     WithStates(bottom, &State::before));
}

INSTANTIATE_CLASS(RecurrentLayer);

}  // namespace caffe

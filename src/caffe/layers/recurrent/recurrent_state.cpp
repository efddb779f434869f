// How a recurrent layer keeps its states between forward passes.
#include "caffe/layers/recurrent_layer.hpp"

#include "caffe/compiler/runtime/storage.hpp"

namespace caffe {

template <typename Dtype>
RecurrentLayer<Dtype>::RecurrentLayer(const LayerParameter& param, int states)
    : Base(param), states_(states), kept_(param.recurrent_param().expose_hidden() ? 0 : states) {}

template <typename Dtype>
Blobs<Dtype> RecurrentLayer<Dtype>::kept_states() {
  return WithStates(Blobs<Dtype>());
}

template <typename Dtype>
Blobs<Dtype> RecurrentLayer<Dtype>::WithStates(Blobs<Dtype> blobs) {
  for (Blob<Dtype>& state : kept_) blobs.push_back(&state);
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
  for (Blob<Dtype>& state : kept_) state.Reshape(shape.ToInts());
}

template <typename Dtype>
void RecurrentLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  LOG_IF(WARNING, this->layer_param_.recurrent_param().debug_info())
      << "Layer " << this->layer_param_.name()
      << ": recurrent_param.debug_info logs nothing, as there is no inner net; "
         "the net's own debug_info shows this layer's blobs";
  ShapeStates(*bottom.front());
  Base::LayerSetUp(WithStates(bottom), WithStates(top));
}

template <typename Dtype>
void RecurrentLayer<Dtype>::Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  ShapeStates(*bottom.front());
  Base::Reshape(WithStates(bottom), WithStates(top));
}

template <typename Dtype>
void RecurrentLayer<Dtype>::Reset() {
  for (Blob<Dtype>& state : kept_) state.data_storage().Zero();
}

template <typename Dtype>
std::optional<string> RecurrentLayer<Dtype>::SaveState() {
  if (kept_.empty()) return std::nullopt;
  BlobProtoVector saved;
  for (const Blob<Dtype>& state : kept_) state.ToProto(saved.add_blobs());
  return saved.SerializeAsString();
}

template <typename Dtype>
void RecurrentLayer<Dtype>::RestoreState(const string& state) {
  BlobProtoVector saved;
  if (!saved.ParseFromString(state)) throw Error("its saved state is damaged");
  for (int i = 0; i < std::min<int>(saved.blobs_size(), kept_.size()); ++i) {
    kept_[i].FromProto(saved.blobs(i));
  }
}

template <typename Dtype>
void RecurrentLayer<Dtype>::Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  Base::Forward_cpu(WithStates(bottom), WithStates(top));
}

template <typename Dtype>
void RecurrentLayer<Dtype>::Forward_gpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  Base::Forward_gpu(WithStates(bottom), WithStates(top));
}

template <typename Dtype>
void RecurrentLayer<Dtype>::Backward_cpu(const Blobs<Dtype>& top,
                                         const vector<bool>& propagate_down,
                                         const Blobs<Dtype>& bottom) {
  Base::Backward_cpu(WithStates(top), WithStates(propagate_down), WithStates(bottom));
}

template <typename Dtype>
void RecurrentLayer<Dtype>::Backward_gpu(const Blobs<Dtype>& top,
                                         const vector<bool>& propagate_down,
                                         const Blobs<Dtype>& bottom) {
  Base::Backward_gpu(WithStates(top), WithStates(propagate_down), WithStates(bottom));
}

INSTANTIATE_CLASS(RecurrentLayer);

}  // namespace caffe

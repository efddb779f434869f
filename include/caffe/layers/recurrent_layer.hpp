#pragma once

#include "caffe/layer.hpp"
#include "caffe/layer_state.hpp"
#include "caffe/layers/op_layer.hpp"

namespace caffe {

/// The base of layers that walk along the first axis of x (steps x streams x ...). The second
/// bottom (steps x streams) is 0 where a sequence starts, and an optional third (streams x ...) is
/// an input that is the same at every step.
///
/// With `expose_hidden` the states before the first step are further bottoms, and those after the
/// last are further tops. Without it the layer keeps them from one forward pass to the next, and
/// Lower finds them in the same places, as blobs that it overwrites in place.
template <typename Dtype>
class RecurrentLayer : public OpLayer<Layer<Dtype>>, public StatefulLayer {
 public:
  const char* type() const override { return "Recurrent"; }
  int MinBottomBlobs() const override { return 2 + exposed_states(); }
  int MaxBottomBlobs() const override { return 3 + exposed_states(); }
  int ExactNumTopBlobs() const override { return 1 + exposed_states(); }
  bool AllowForceBackward(const int bottom) const override { return bottom != 1; }

  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  /// Sets the states that the layer keeps to 0.
  virtual void Reset();
  /// The states that the layer keeps; none with `expose_hidden`.
  Blobs<Dtype> kept_states();
  std::optional<string> SaveState() override;
  void RestoreState(const string& state) override;

 protected:
  /// Each of the `states` is 1 x streams x num_output.
  RecurrentLayer(const LayerParameter& param, int states);

  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Forward_gpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Backward_cpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                    const Blobs<Dtype>& bottom) override;
  void Backward_gpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                    const Blobs<Dtype>& bottom) override;

 private:
  using Base = OpLayer<Layer<Dtype>>;

  int exposed_states() const { return kept_.empty() ? states_ : 0; }
  Blobs<Dtype> WithStates(Blobs<Dtype> blobs);
  vector<bool> WithStates(vector<bool> propagate_down) const;
  void ShapeStates(const Blob<Dtype>& x);

  int states_;
  vector<Blob<Dtype>> kept_;
};

CAFFE_EXTERN_CLASS(RecurrentLayer);

}  // namespace caffe

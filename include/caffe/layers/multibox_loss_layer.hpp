#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe::inline forks {

/// SSD's loss. The bottoms are the predicted offsets and class scores, the priors, and the objects
/// as AnnotatedData gives them.
///
/// The number of objects changes with each batch. So that this does not compile a net again, the
/// layer runs by itself, on a copy of them whose shape stays.
template <typename Dtype>
class MultiBoxLossLayer : public OpLayer<LossLayer<Dtype>> {
 public:
  CAFFE_OP_LAYER_MEMBERS(MultiBoxLoss, LossLayer, .bottoms = 4, .differentiable = 2);
  bool lowers() const override { return false; }
  std::string DescribeBadLabel(double label, int classes) const override {
    if (label < 0 || label >= classes) return Base::DescribeBadLabel(label, classes);
    return Text("an object has the label ", label, ", which is the background's");
  }

  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    Base::LayerSetUp(PaddedBottoms(bottom), top);
  }
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    Base::Reshape(PaddedBottoms(bottom), top);
  }

 protected:
  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    Base::Forward_cpu(WithObjects(Caffe::CPU, bottom), top);
  }
  void Forward_gpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    Base::Forward_gpu(WithObjects(Caffe::GPU, bottom), top);
  }
  void Backward_cpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                    const Blobs<Dtype>& bottom) override {
    Base::Backward_cpu(top, Predictions(propagate_down, bottom), PaddedBottoms(bottom));
  }
  void Backward_gpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                    const Blobs<Dtype>& bottom) override {
    Base::Backward_gpu(top, Predictions(propagate_down, bottom), PaddedBottoms(bottom));
  }

 private:
  using Base = OpLayer<LossLayer<Dtype>>;

  /// `bottom`, with `objects_`, made large enough, in the place of the last.
  Blobs<Dtype> PaddedBottoms(const Blobs<Dtype>& bottom);
  /// Also copies the objects.
  Blobs<Dtype> WithObjects(Caffe::Brew mode, const Blobs<Dtype>& bottom);
  /// `propagate_down` for the first two bottoms alone. It clears the diffs wanted of the others.
  static vector<bool> Predictions(vector<bool> propagate_down, const Blobs<Dtype>& bottom);

  Blob<Dtype> objects_;
};

}  // namespace caffe::inline forks

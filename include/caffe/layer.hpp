#pragma once

#include "caffe/blob.hpp"
#include "caffe/common.hpp"
#include "caffe/layer_factory.hpp"
#include "caffe/proto/caffe.pb.h"
#include "caffe/util/math_functions.hpp"

// Layers written for BVLC Caffe use these without including them.
#ifndef CAFFE_OWN_SOURCE
#include "caffe/util/mkl_alternate.hpp"
#if __has_include(<cudnn.h>)
#include "caffe/util/cudnn.hpp"
#endif
#endif

namespace caffe {

namespace core {
struct CallingNet;
}

/// Computes `top` blobs from `bottom` blobs, and gradients the other way.
///
/// A layer of your own overrides Reshape, Forward_cpu and Backward_cpu, and may override the rest.
/// It sees fp32 (or fp64) blobs in Caffe's order, whatever the layers around it use. It reports
/// bad input by throwing Error; its net adds the file, the line and the layer's name.
template <typename Dtype>
class Layer {
 public:
  /// Takes the parameter blobs that `param` holds, if any.
  explicit Layer(const LayerParameter& param);
  virtual ~Layer();

  virtual const char* type() const { return ""; }

  /// Checks the numbers of blobs, calls LayerSetUp and Reshape, and writes each loss weight into
  /// the diff of its top.
  void SetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top);
  /// What is done once, such as making `blobs_`.
  virtual void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {}
  /// Gives the tops the shapes that follow from those of the bottoms.
  virtual void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) = 0;

  /// Reshapes, computes the tops on the device of Caffe::mode(), and returns WeightedLoss(top).
  Dtype Forward(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top);
  /// The middle part of Forward.
  void ComputeTops(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top);
  /// The sum of data times diff over the tops that have a loss weight.
  Dtype WeightedLoss(const Blobs<Dtype>& top) const;
  /// Overwrites the diffs of the bottoms that `propagate_down` marks, and adds to those of blobs().
  void Backward(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                const Blobs<Dtype>& bottom);

  vector<shared_ptr<Blob<Dtype>>>& blobs() { return blobs_; }
  const LayerParameter& layer_param() const { return layer_param_; }
  /// Writes layer_param() with the current blobs().
  virtual void ToProto(LayerParameter* param, bool write_diff = false);

  /// The loss weight of a top.
  Dtype loss(int top) const { return top < std::ssize(loss_) ? loss_[top] : Dtype(0); }
  void set_loss(int top, Dtype weight);
  /// Whether Backward computes the gradient of one of blobs().
  bool param_propagate_down(int index) const {
    return index < std::ssize(param_propagate_down_) && param_propagate_down_[index];
  }
  void set_param_propagate_down(int index, bool wanted);

  // How many blobs the layer takes; -1 means that there is no such rule.
  virtual int ExactNumBottomBlobs() const { return -1; }
  virtual int ExactNumTopBlobs() const { return -1; }
  virtual int MinBottomBlobs() const { return -1; }
  virtual int MinTopBlobs() const { return -1; }
  virtual int MaxBottomBlobs() const { return -1; }
  virtual int MaxTopBlobs() const { return -1; }
  virtual bool EqualNumBottomTopBlobs() const { return false; }
  /// Whether the net should supply the required tops that the prototxt does not name.
  virtual bool AutoTopBlobs() const { return false; }
  /// Whether a net's `force_backward` applies to this bottom.
  virtual bool AllowForceBackward(const int bottom) const { return true; }
  /// Whether a top takes another shape with nearly every batch. A net then calls the top's readers
  /// one by one, because a plan that held them would be compiled again each time.
  virtual bool TopShapeVaries(int top) const { return false; }

  /// For the library's own use. It is null unless a net is calling the layer at this moment.
  const core::CallingNet* calling_net() const { return calling_net_; }
  void set_calling_net(const core::CallingNet* net) { calling_net_ = net; }

 protected:
  virtual void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) = 0;
  virtual void Backward_cpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                            const Blobs<Dtype>& bottom) = 0;
  /// These default to the CPU versions.
  virtual void Forward_gpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top);
  virtual void Backward_gpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                            const Blobs<Dtype>& bottom);

  virtual void CheckBlobCounts(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top);
  void SetLossWeights(const Blobs<Dtype>& top);

  LayerParameter layer_param_;
  Phase phase_;
  vector<shared_ptr<Blob<Dtype>>> blobs_;
  vector<bool> param_propagate_down_;
  vector<Dtype> loss_;

 private:
  const core::CallingNet* calling_net_ = nullptr;

  DISABLE_COPY_AND_ASSIGN(Layer);
};

CAFFE_EXTERN_CLASS(Layer);

}  // namespace caffe

#pragma once

#include <memory>

#include "caffe/layer.hpp"

namespace caffe {

namespace core {

class Lowering;

/// A layer that can describe itself as ops, which a net then compiles with those of its neighbours.
class Lowerable {
 public:
  virtual ~Lowerable() = default;
  virtual void Lower(Lowering& layer) const = 0;
  /// False for settings that the layer runs through Forward_cpu instead.
  virtual bool lowers() const { return true; }
  /// The error message for a label that one of its kernels has refused. By default, that the label
  /// is not below `classes`.
  virtual std::string DescribeBadLabel(double label, int classes) const;
};

/// Runs a Lowerable that is called by itself, and not as part of a net's plan.
template <typename Dtype>
class LoneLayer {
 public:
  LoneLayer(Layer<Dtype>& layer, const Lowerable& ops);
  ~LoneLayer();

  /// Shapes the tops. If `first`, also makes the parameters that the layer does not have yet.
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top, bool first);
  void Forward(Caffe::Brew mode, const Blobs<Dtype>& bottom, const Blobs<Dtype>& top);
  void Backward(Caffe::Brew mode, const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                const Blobs<Dtype>& bottom);

 private:
  struct Plan;
  Plan& PlanFor(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top);

  Layer<Dtype>& layer_;
  const Lowerable& ops_;
  std::unique_ptr<Plan> plan_;
};

CAFFE_EXTERN_CLASS(LoneLayer);

}  // namespace core

/// Gives a built-in layer its set-up, shapes, forward and backward passes, all from its Lower.
/// A net runs a subclass that it does not know through these methods, so overrides take effect.
template <typename Base>
class OpLayer;

template <template <typename> class Base, typename Dtype>
class OpLayer<Base<Dtype>> : public Base<Dtype>, public core::Lowerable {
 public:
  explicit OpLayer(const LayerParameter& param) : Base<Dtype>(param), alone_(*this, *this) {}

  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    Base<Dtype>::LayerSetUp(bottom, top);
    alone_.Reshape(bottom, top, /*first=*/true);
  }
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    alone_.Reshape(bottom, top, /*first=*/false);
  }

 protected:
  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    alone_.Forward(Caffe::CPU, bottom, top);
  }
  void Forward_gpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    alone_.Forward(Caffe::GPU, bottom, top);
  }
  void Backward_cpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                    const Blobs<Dtype>& bottom) override {
    alone_.Backward(Caffe::CPU, top, propagate_down, bottom);
  }
  void Backward_gpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                    const Blobs<Dtype>& bottom) override {
    alone_.Backward(Caffe::GPU, top, propagate_down, bottom);
  }

 private:
  core::LoneLayer<Dtype> alone_;
};

}  // namespace caffe

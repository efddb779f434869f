#pragma once

#include <string>
#include <vector>

#include "caffe/base/tensor_desc.hpp"
#include "caffe/layers/op_layer.hpp"
#include "caffe/model/calling_net.hpp"
#include "caffe/model/mode_device.hpp"

namespace caffe::core {

/// A layer with its blobs, as the executor sees it, whatever its element type.
class LayerSlot {
 public:
  virtual ~LayerSlot() = default;

  virtual const LayerParameter& param() const = 0;
  virtual int param_count() const = 0;
  virtual BlobBase& param_blob(int index) const = 0;
  virtual bool param_learns(int index) const = 0;

  /// Null unless the layer is written as ops, whether or not the net compiles them.
  virtual const Lowerable* lowerable() const = 0;

  virtual void Reshape() = 0;
  virtual void Forward(const CallingNet& net) = 0;
  virtual void Backward(const CallingNet& net) = 0;

  /// Calls `work`, and names this layer in any Error that it throws.
  template <typename Call>
  void Blame(Call work) const {
    try {
      work();
    } catch (const Error&) {
      RethrowFrom(site);
    }
  }
  /// Throws the current Error again, with `site` in front.
  [[noreturn]] static void RethrowFrom(const std::string& site);

  /// `train.prototxt:212: layer "sum3" (Eltwise)`; empty outside a net.
  std::string site;
  /// Null if the layer runs itself.
  const Lowerable* ops = nullptr;
  std::vector<BlobBase*> bottoms, tops;
  bool needs_backward = false;
  std::vector<bool> propagate_down;
};

template <typename Dtype>
class TypedSlot : public LayerSlot {
 public:
  TypedSlot(Layer<Dtype>& layer, const Blobs<Dtype>& bottom, const Blobs<Dtype>& top)
      : layer_(layer), bottom_(bottom), top_(top) {
    bottoms.assign(bottom.begin(), bottom.end());
    tops.assign(top.begin(), top.end());
    propagate_down.resize(bottom.size());
  }

  const LayerParameter& param() const override { return layer_.layer_param(); }
  int param_count() const override { return static_cast<int>(layer_.blobs().size()); }
  BlobBase& param_blob(int index) const override { return *layer_.blobs()[index]; }
  bool param_learns(int index) const override { return layer_.param_propagate_down(index); }
  const Lowerable* lowerable() const override { return dynamic_cast<const Lowerable*>(&layer_); }

  void Reshape() override { layer_.Reshape(bottom_, top_); }
  void Forward(const CallingNet& net) override {
    CallLayer(layer_, net, [&] { layer_.ComputeTops(bottom_, top_); });
  }
  void Backward(const CallingNet& net) override {
    CallLayer(layer_, net, [&] { layer_.Backward(top_, propagate_down, bottom_); });
  }

  bool HasBlobs(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) const {
    return bottom == bottom_ && top == top_;
  }

 private:
  Layer<Dtype>& layer_;
  Blobs<Dtype> bottom_, top_;
};

}  // namespace caffe::core

#pragma once

#include "caffe/layer.hpp"

namespace caffe {

/// Passes on those items of each bottom for which the last bottom, the selector, is not 0.
/// The tops' shapes depend on the selector's values, so on a GPU each pass waits for them.
template <typename Dtype>
class FilterLayer : public Layer<Dtype> {
 public:
  using Layer<Dtype>::Layer;
  const char* type() const override { return "Filter"; }
  int MinBottomBlobs() const override { return 2; }
  int MinTopBlobs() const override { return 1; }
  bool AllowForceBackward(const int bottom) const override { return bottom != selector_; }
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

 protected:
  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    Keep(Caffe::CPU, bottom, top);
  }
  void Forward_gpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    Keep(Caffe::GPU, bottom, top);
  }
  void Backward_cpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                    const Blobs<Dtype>& bottom) override {
    Return(Caffe::CPU, top, propagate_down, bottom);
  }
  void Backward_gpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                    const Blobs<Dtype>& bottom) override {
    Return(Caffe::GPU, top, propagate_down, bottom);
  }

 private:
  /// Consecutive items that are kept: where they start in a bottom and in a top.
  struct Run {
    int bottom, top, items;
  };

  void Keep(Caffe::Brew mode, const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) const;
  void Return(Caffe::Brew mode, const Blobs<Dtype>& top, const vector<bool>& propagate_down,
              const Blobs<Dtype>& bottom) const;

  vector<Run> runs_;
  int selector_ = -1;
  bool setting_up_ = false;
};

}  // namespace caffe

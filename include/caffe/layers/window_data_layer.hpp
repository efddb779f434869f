#pragma once

#include "caffe/layers/pipeline_data_layer.hpp"

namespace caffe {

/// Draws background and foreground windows of images at random, and warps each to a square of
/// `crop_size`, as R-CNN is trained (Girshick et al., 2014).
template <typename Dtype>
class WindowDataLayer : public PipelineDataLayer<Dtype> {
 public:
  explicit WindowDataLayer(const LayerParameter& param) : PipelineDataLayer<Dtype>(param) {}
  const char* type() const override { return "WindowData"; }
  int ExactNumTopBlobs() const override { return 2; }
  void DataLayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  /// Its windows are drawn at random, so no other layer can feed their targets.
  std::optional<SampleOrder> order() const override { return std::nullopt; }
};

CAFFE_EXTERN_CLASS(WindowDataLayer);

}  // namespace caffe

#pragma once

#include "caffe/layers/pipeline_data_layer.hpp"

namespace caffe {

/// Reads the image files that a list of `path label` lines names, or those in a folder for each
/// class, over and over.
template <typename Dtype>
class ImageDataLayer : public PipelineDataLayer<Dtype> {
 public:
  explicit ImageDataLayer(const LayerParameter& param) : PipelineDataLayer<Dtype>(param) {}
  const char* type() const override { return "ImageData"; }
  void DataLayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
};

CAFFE_EXTERN_CLASS(ImageDataLayer);

}  // namespace caffe

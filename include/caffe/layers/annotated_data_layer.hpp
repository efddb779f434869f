#pragma once

#include "caffe/layers/pipeline_data_layer.hpp"

namespace caffe::inline forks {

/// Reads AnnotatedDatums as Data reads Datums, and moves their boxes with the images. The second
/// top is 1 x 1 x objects x 8: image, class, instance, left, top, right, bottom, difficult. A batch
/// without objects has one row of -1.
template <typename Dtype>
class AnnotatedDataLayer : public PipelineDataLayer<Dtype> {
 public:
  explicit AnnotatedDataLayer(const LayerParameter& param) : PipelineDataLayer<Dtype>(param) {}
  const char* type() const override { return "AnnotatedData"; }
  bool TopShapeVaries(int top) const override { return top == 1; }
  void DataLayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
};

CAFFE_EXTERN_CLASS(AnnotatedDataLayer);

}  // namespace caffe::inline forks

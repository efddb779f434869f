#pragma once

#include "caffe/layers/box_layer.hpp"

namespace caffe::inline forks {

/// YOLOv3's detections, from one bottom for each scale. The top is as DetectionOutput's, with
/// classes counted from 1.
template <typename Dtype>
class Yolov3DetectionOutputLayer : public BoxLayer<Dtype> {
 public:
  using BoxLayer<Dtype>::BoxLayer;
  CAFFE_LAYER_RULES(Yolov3DetectionOutput, BoxLayer<Dtype>, .bottoms = core::AtLeast(1), .tops = 1);
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

 protected:
  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
};

}  // namespace caffe::inline forks

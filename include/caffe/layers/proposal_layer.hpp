#pragma once

#include "caffe/layers/box_layer.hpp"

namespace caffe::inline forks {

/// Faster R-CNN's regions, from anchors' probabilities and offsets, and each image's height, width
/// and scale. The top is rows x 5: image, left, top, right, bottom. A second top has their scores.
template <typename Dtype>
class ProposalLayer : public BoxLayer<Dtype> {
 public:
  using BoxLayer<Dtype>::BoxLayer;
  CAFFE_LAYER_RULES(Proposal, BoxLayer<Dtype>, .bottoms = 3, .tops = {1, 2});
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

 protected:
  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
};

}  // namespace caffe::inline forks

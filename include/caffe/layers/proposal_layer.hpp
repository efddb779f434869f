#pragma once

#include "caffe/layers/box_layer.hpp"

namespace caffe {
inline namespace forks {

/// Faster R-CNN's regions, from anchors' probabilities and offsets, and each image's height, width
/// and scale. The top is rows x 5: image, left, top, right, bottom. A second top has their scores.
template <typename Dtype>
class ProposalLayer : public BoxLayer<Dtype> {
 public:
  using BoxLayer<Dtype>::BoxLayer;
  const char* type() const override { return "Proposal"; }
  int ExactNumBottomBlobs() const override { return 3; }
  int MinTopBlobs() const override { return 1; }
  int MaxTopBlobs() const override { return 2; }
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

 protected:
  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
};

}  // namespace forks
}  // namespace caffe

#pragma once

#include "caffe/data_position.hpp"
#include "caffe/layers/base_data_layer.hpp"

namespace caffe {

/// Draws background and foreground windows of images at random, and warps each to a square of
/// `crop_size`, as R-CNN is trained (Girshick et al., 2014).
template <typename Dtype>
class WindowDataLayer : public BasePrefetchingDataLayer<Dtype>, public SeekableData {
 public:
  explicit WindowDataLayer(const LayerParameter& param);
  ~WindowDataLayer() override;

  const char* type() const override { return "WindowData"; }
  int ExactNumBottomBlobs() const override { return 0; }
  int ExactNumTopBlobs() const override { return 2; }
  void DataLayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Forward_gpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

  DataPosition position() const override { return position_; }
  void Seek(const DataPosition& position) override;

 protected:
  void load_batch(Batch<Dtype>* batch) override;

 private:
  class Loader;
  std::unique_ptr<Loader> loader_;
  DataPosition position_;
};

CAFFE_EXTERN_CLASS(WindowDataLayer);

}  // namespace caffe

#pragma once

#include "caffe/layers/base_data_layer.hpp"

namespace caffe {

namespace core {
class Pipeline;
class Source;
}  // namespace core

/// What Data and ImageData share. Background threads read and decode records, and Forward
/// transforms their bytes on the device of Caffe::mode(). The second top, if any, holds the labels.
template <typename Dtype>
class PipelineDataLayer : public BaseDataLayer<Dtype> {
 public:
  explicit PipelineDataLayer(const LayerParameter& param);
  ~PipelineDataLayer() override;

  int ExactNumBottomBlobs() const override { return 0; }
  int MinTopBlobs() const override { return 1; }
  int MaxTopBlobs() const override { return 2; }

  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Forward_gpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

 protected:
  /// Shapes the tops after the first record, and starts prefetching.
  void Start(std::unique_ptr<core::Source> source, uint32_t batch_size, uint64_t seed,
             const Blobs<Dtype>& top);

 private:
  void Deliver(const Blobs<Dtype>& top, Caffe::Brew mode);

  std::shared_ptr<core::Pipeline> pipeline_;
};

CAFFE_EXTERN_CLASS(PipelineDataLayer);

}  // namespace caffe

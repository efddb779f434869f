#pragma once

#include "caffe/data_position.hpp"
#include "caffe/layers/base_data_layer.hpp"

namespace caffe {

namespace core {
class BatchLoader;
class Pipeline;
}  // namespace core

/// What the layers that read images share. Background threads read and decode records, and Forward
/// transforms their bytes on the device of Caffe::mode(). The second top, if any, holds the labels.
template <typename Dtype>
class PipelineDataLayer : public BaseDataLayer<Dtype>, public SeekableData {
 public:
  explicit PipelineDataLayer(const LayerParameter& param);
  ~PipelineDataLayer() override;

  int ExactNumBottomBlobs() const override { return 0; }
  int MinTopBlobs() const override { return 1; }
  int MaxTopBlobs() const override { return 2; }

  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Forward_gpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

  DataPosition position() const override;
  /// With `skip_corrupt`, ranks drift apart, so that each has a position of its own.
  void Seek(const DataPosition& position) override;
  void Reseed(uint64_t seed) override;
  std::optional<SampleOrder> order() const override;
  std::optional<Epoch> CountEpoch() override;
  void CutBatchesAtEpochs() override;
  /// How many times a corrupt record has been left out of the batches so far.
  int64_t skipped() const;
  /// The names that the labels stand for, if the source is a folder of classes.
  vector<string> classes() const override;
  void UseClasses(const vector<string>& names) override;

 protected:
  /// Shapes the tops after the first record, and starts prefetching.
  void Start(std::unique_ptr<core::BatchLoader> loader, const Blobs<Dtype>& top);

 private:
  core::Pipeline& pipeline() const;
  void Deliver(const Blobs<Dtype>& top, Caffe::Brew mode);

  std::shared_ptr<core::Pipeline> pipeline_;
};

CAFFE_EXTERN_CLASS(PipelineDataLayer);

}  // namespace caffe

// What data layers, the library's and users' own, are built on.
#pragma once

#include <exception>

#include "caffe/blob.hpp"
#include "caffe/data_transformer.hpp"
#include "caffe/internal_thread.hpp"
#include "caffe/layer.hpp"
#include "caffe/util/blocking_queue.hpp"

namespace caffe {

/// A layer that makes its tops from no bottoms, and has a `transform_param`.
template <typename Dtype>
class BaseDataLayer : public Layer<Dtype> {
 public:
  explicit BaseDataLayer(const LayerParameter& param);

  /// Sets `output_labels_` and `data_transformer_`, then calls DataLayerSetUp.
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  /// Opens the source and shapes the tops.
  virtual void DataLayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {}
  /// The tops' shapes come from the data, in set-up and in Forward.
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {}

  void Backward_cpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                    const Blobs<Dtype>& bottom) override {}
  void Backward_gpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                    const Blobs<Dtype>& bottom) override {}

 protected:
  TransformationParameter transform_param_;
  shared_ptr<DataTransformer<Dtype>> data_transformer_;
  /// Whether there is a second top.
  bool output_labels_ = false;
};

template <typename Dtype>
class Batch {
 public:
  Blob<Dtype> data_;
  Blob<Dtype> label_;
  /// What load_batch threw, if it failed.
  std::exception_ptr error_;
};

/// A data layer whose load_batch runs on a background thread, up to `data_param.prefetch` batches
/// ahead. A subclass's destructor must call StopInternalThread.
template <typename Dtype>
class BasePrefetchingDataLayer : public BaseDataLayer<Dtype>, public InternalThread {
 public:
  explicit BasePrefetchingDataLayer(const LayerParameter& param);
  ~BasePrefetchingDataLayer() override;

  /// Starts the thread once DataLayerSetUp has returned.
  void LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  /// These give the tops the shapes and values of the next batch, or throw what loading it threw.
  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;
  void Forward_gpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override;

 protected:
  void InternalThreadEntry() override;
  /// Fills `batch->data_` and, if `output_labels_`, `batch->label_`. It may reshape them.
  virtual void load_batch(Batch<Dtype>* batch) = 0;

  vector<shared_ptr<Batch<Dtype>>> prefetch_;
  BlockingQueue<Batch<Dtype>*> prefetch_free_;
  BlockingQueue<Batch<Dtype>*> prefetch_full_;
  /// The batch that Forward took last, and gives back when it is next called.
  Batch<Dtype>* prefetch_current_ = nullptr;
  /// For the subclass to point at one image of a batch, as the target of `data_transformer_`.
  Blob<Dtype> transformed_data_;

 private:
  void Deliver(const Blobs<Dtype>& top, Caffe::Brew mode);
};

CAFFE_EXTERN_CLASS(BaseDataLayer);
CAFFE_EXTERN_CLASS(BasePrefetchingDataLayer);

}  // namespace caffe

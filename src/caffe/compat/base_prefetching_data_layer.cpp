// The base of users' own prefetching layers. The library's layers use the input pipeline instead.
#include "caffe/layers/base_data_layer.hpp"

#include <algorithm>
#include <boost/make_shared.hpp>
#include <utility>

#include "caffe/data/pipeline/overwrite.hpp"
#include "caffe/data/pipeline/setup.hpp"

namespace caffe {

template <typename Dtype>
BasePrefetchingDataLayer<Dtype>::BasePrefetchingDataLayer(const LayerParameter& param)
    : BaseDataLayer<Dtype>(param),
      prefetch_(
          core::PositiveSize("prefetch", param.data_param().prefetch(), core::kMostPrefetch)) {
  for (auto& batch : prefetch_) {
    batch = boost::make_shared<Batch<Dtype>>();
    prefetch_free_.push(batch.get());
  }
}

template <typename Dtype>
BasePrefetchingDataLayer<Dtype>::~BasePrefetchingDataLayer() {
  StopInternalThread();
}

template <typename Dtype>
void BasePrefetchingDataLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom,
                                                 const Blobs<Dtype>& top) {
  BaseDataLayer<Dtype>::LayerSetUp(bottom, top);
  StartInternalThread();
}

template <typename Dtype>
void BasePrefetchingDataLayer<Dtype>::InternalThreadEntry() {
  while (!must_stop()) {
    Batch<Dtype>* const batch = prefetch_free_.pop();
    try {
      load_batch(batch);
    } catch (const ThreadInterrupted&) {
      prefetch_free_.push(batch);
      throw;
    } catch (...) {
      batch->error_ = std::current_exception();
    }
    prefetch_full_.push(batch);
  }
}

template <typename Dtype>
void BasePrefetchingDataLayer<Dtype>::Deliver(const Blobs<Dtype>& top, Caffe::Brew mode) {
  if (!is_started() && prefetch_full_.size() == 0) {
    throw Error("the prefetching thread is not running; call SetUp first");
  }
  const bool first = prefetch_current_ == nullptr;
  if (!first) prefetch_free_.push(std::exchange(prefetch_current_, nullptr));
  Batch<Dtype>& batch = *(prefetch_current_ = prefetch_full_.pop(first ? "" : "Waiting for data"));
  if (batch.error_) std::rethrow_exception(std::exchange(batch.error_, nullptr));

  const auto copy = [mode](const Blob<Dtype>& from, Blob<Dtype>& to) {
    to.ReshapeLike(from);
    const std::span<const Dtype> values = from.host_data();
    if (mode == Caffe::GPU) {
      core::Upload(core::Overwrite(to, core::Device::kGpu), values.data(), values.size_bytes());
    } else {
      std::ranges::copy(values, core::Overwrite(to));
    }
  };
  copy(batch.data_, *top[0]);
  if (this->output_labels_) copy(batch.label_, *top[1]);
}

template <typename Dtype>
void BasePrefetchingDataLayer<Dtype>::Forward_cpu(const Blobs<Dtype>&, const Blobs<Dtype>& top) {
  Deliver(top, Caffe::CPU);
}

template <typename Dtype>
void BasePrefetchingDataLayer<Dtype>::Forward_gpu(const Blobs<Dtype>&, const Blobs<Dtype>& top) {
  Deliver(top, Caffe::GPU);
}

INSTANTIATE_CLASS(BasePrefetchingDataLayer);

}  // namespace caffe

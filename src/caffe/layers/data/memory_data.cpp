#include "caffe/layers/memory_data_layer.hpp"

#include <algorithm>

#include "caffe/data/decode/sample.hpp"
#include "caffe/data/pipeline/overwrite.hpp"
#include "caffe/data/pipeline/setup.hpp"
#include "caffe/format/exact_label.hpp"

namespace caffe {

static size_t ImageCount(const vector<Datum>& datums) { return datums.size(); }
static size_t ImageCount(const vector<cv::Mat>& images) { return core::CountMatrices(images); }

template <typename Dtype>
void MemoryDataLayer<Dtype>::DataLayerSetUp(const Blobs<Dtype>&, const Blobs<Dtype>& top) {
  const MemoryDataParameter& param = this->layer_param_.memory_data_param();
  batch_size_ = core::PositiveSize("batch_size", param.batch_size());
  channels_ = core::PositiveSize("channels", param.channels());
  height_ = core::PositiveSize("height", param.height());
  width_ = core::PositiveSize("width", param.width());
  top[0]->Reshape(batch_size_, channels_, height_, width_);
  top[1]->Reshape(vector<int>{batch_size_});
}

template <typename Dtype>
void MemoryDataLayer<Dtype>::RequireWholeBatches(int64_t samples) const {
  if (batch_size_ == 0) throw Error("a MemoryData layer takes samples only after SetUp");
  if (samples <= 0 || samples % batch_size_ != 0) {
    throw Error("layer ", this->layer_param_.name(), " was given ", samples,
                " samples; it needs a positive multiple of its batch_size, ", batch_size_);
  }
}

template <typename Dtype>
void MemoryDataLayer<Dtype>::RequireAllRead(const char* action) const {
  if (!unread_) return;
  throw Error("layer ", this->layer_param_.name(), " cannot ", action, " while ", samples_ - next_,
              " of the samples added to it are unread; call Forward first");
}

template <typename Dtype>
void MemoryDataLayer<Dtype>::Start(const Dtype* data, const Dtype* labels, int samples) {
  next_ = data_ == nullptr ? next_ % samples : 0;
  data_ = data;
  labels_ = labels;
  samples_ = samples;
}

template <typename Dtype>
void MemoryDataLayer<Dtype>::Seek(const DataPosition& position) {
  core::RequireValid(position);
  next_ = data_ == nullptr ? position.records : position.records % samples_;
}

template <typename Dtype>
void MemoryDataLayer<Dtype>::Reset(Dtype* data, Dtype* labels, int n) {
  if (data == nullptr || labels == nullptr) throw Error("Reset needs both data and labels");
  RequireWholeBatches(n);
  if (this->layer_param_.has_transform_param() && !warned_) {
    LOG(WARNING) << "Layer " << this->layer_param_.name()
                 << " does not apply its transform_param to arrays, only to Datums and cv::Mats";
    warned_ = true;
  }
  Start(data, labels, n);
  unread_ = false;
}

template <typename Dtype>
template <typename Image>
void MemoryDataLayer<Dtype>::Add(const vector<Image>& images, const vector<int>& labels) {
  RequireAllRead("take more samples");
  const size_t count = ImageCount(images);
  RequireWholeBatches(static_cast<int64_t>(count));
  if (labels.size() != count) {
    throw Error("there are ", count, " images, but ", labels.size(), " labels");
  }
  std::ranges::for_each(labels, core::RequireExactLabel<Dtype>);
  const int n = static_cast<int>(count);
  // A new batch, so that a bad image leaves the samples in use as they are.
  auto added = std::make_unique<Batch<Dtype>>();
  added->data_.Reshape(n, channels_, height_, width_);
  added->label_.Reshape(vector<int>{n});
  this->data_transformer_->Transform(images, &added->data_);
  std::ranges::copy(labels, added->label_.mutable_host_data().begin());
  added_ = std::move(added);
  Start(added_->data_.cpu_data(), added_->label_.cpu_data(), n);
  unread_ = true;
}

template <typename Dtype>
void MemoryDataLayer<Dtype>::AddDatumVector(const vector<Datum>& datums) {
  vector<int> labels(datums.size());
  std::ranges::transform(datums, labels.begin(), &Datum::label);
  Add(datums, labels);
}

template <typename Dtype>
void MemoryDataLayer<Dtype>::AddMatVector(const vector<cv::Mat>& images,
                                          const vector<int>& labels) {
  Add(images, labels);
}

template <typename Dtype>
void MemoryDataLayer<Dtype>::set_batch_size(int size) {
  RequireAllRead("change its batch size");
  batch_size_ = core::PositiveSize("batch_size", size);
}

template <typename Dtype>
void MemoryDataLayer<Dtype>::Forward_cpu(const Blobs<Dtype>&, const Blobs<Dtype>& top) {
  if (data_ == nullptr) {
    throw Error(
        "there are no samples yet; call Reset, AddDatumVector or AddMatVector "
        "(from Python, set_input_arrays) before Forward");
  }
  top[0]->Reshape(batch_size_, channels_, height_, width_);
  top[1]->Reshape(batch_size_, 1, 1, 1);  // Unlike at set-up; programs index it so.
  Dtype* const data = core::Overwrite(*top[0]);
  Dtype* const labels = core::Overwrite(*top[1]);
  const size_t size = top[0]->count(1);
  for (int i = 0; i < batch_size_; ++i) {
    std::copy_n(data_ + next_ * size, size, data + i * size);
    labels[i] = labels_[next_];
    next_ = (next_ + 1) % samples_;
    if (next_ == 0) unread_ = false;
  }
}

INSTANTIATE_CLASS(MemoryDataLayer);
REGISTER_LAYER_CLASS(MemoryData);

}  // namespace caffe

#include "caffe/layer.hpp"

#include <boost/make_shared.hpp>
#include <numeric>

namespace caffe {

template <typename Dtype>
Layer<Dtype>::Layer(const LayerParameter& param) : layer_param_(param), phase_(param.phase()) {
  for (const BlobProto& stored : param.blobs()) {
    blobs_.push_back(boost::make_shared<Blob<Dtype>>());
    blobs_.back()->FromProto(stored);
  }
}

template <typename Dtype>
Layer<Dtype>::~Layer() = default;

template <typename Dtype>
void Layer<Dtype>::SetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  CheckBlobCounts(bottom, top);
  LayerSetUp(bottom, top);
  Reshape(bottom, top);
  SetLossWeights(top);
}

static void CheckCount(const char* kind, int count, int exactly, int at_least, int at_most) {
  const auto refuse = [&](const char* rule, int limit) {
    throw Error("it takes ", rule, limit, " ", kind, limit == 1 ? "" : "s", ", but has ", count);
  };
  if (exactly >= 0 && count != exactly) refuse("", exactly);
  if (at_least >= 0 && count < at_least) refuse("at least ", at_least);
  if (at_most >= 0 && count > at_most) refuse("at most ", at_most);
}

template <typename Dtype>
void Layer<Dtype>::CheckBlobCounts(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  const auto bottoms = static_cast<int>(bottom.size());
  const auto tops = static_cast<int>(top.size());
  CheckCount("bottom", bottoms, ExactNumBottomBlobs(), MinBottomBlobs(), MaxBottomBlobs());
  CheckCount("top", tops, ExactNumTopBlobs(), MinTopBlobs(), MaxTopBlobs());
  if (EqualNumBottomTopBlobs()) CheckCount("top", tops, bottoms, -1, -1);
}

template <typename Dtype>
void Layer<Dtype>::SetLossWeights(const Blobs<Dtype>& top) {
  const auto& weights = layer_param_.loss_weight();
  if (!weights.empty() && weights.size() != std::ssize(top)) {
    throw Error("it has ", top.size(), " tops but ", weights.size(),
                " loss_weights; give one for each top, or none");
  }
  for (int i = 0; i < weights.size(); ++i) {
    if (weights[i] == 0) continue;
    set_loss(i, weights[i]);
    std::ranges::fill(top[i]->mutable_host_diff(), weights[i]);
  }
}

template <typename Dtype>
void Layer<Dtype>::set_loss(int top, Dtype weight) {
  loss_.resize(std::max<size_t>(loss_.size(), top + 1));
  loss_[top] = weight;
}

template <typename Dtype>
void Layer<Dtype>::set_param_propagate_down(int index, bool wanted) {
  param_propagate_down_.resize(std::max<size_t>(param_propagate_down_.size(), index + 1), true);
  param_propagate_down_[index] = wanted;
}

template <typename Dtype>
Dtype Layer<Dtype>::Forward(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  Reshape(bottom, top);
  ComputeTops(bottom, top);
  return WeightedLoss(top);
}

template <typename Dtype>
void Layer<Dtype>::ComputeTops(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  Caffe::mode() == Caffe::GPU ? Forward_gpu(bottom, top) : Forward_cpu(bottom, top);
}

template <typename Dtype>
Dtype Layer<Dtype>::WeightedLoss(const Blobs<Dtype>& top) const {
  double sum = 0;
  for (int i = 0; i < std::ssize(top); ++i) {
    if (loss(i) == 0) continue;
    const std::span<const Dtype> values = top[i]->host_data();
    sum = std::inner_product(values.begin(), values.end(), top[i]->host_diff().begin(), sum);
  }
  return static_cast<Dtype>(sum);
}

template <typename Dtype>
void Layer<Dtype>::Backward(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                            const Blobs<Dtype>& bottom) {
  Caffe::mode() == Caffe::GPU ? Backward_gpu(top, propagate_down, bottom)
                              : Backward_cpu(top, propagate_down, bottom);
}

template <typename Dtype>
void Layer<Dtype>::Forward_gpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  Forward_cpu(bottom, top);
}

template <typename Dtype>
void Layer<Dtype>::Backward_gpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                                const Blobs<Dtype>& bottom) {
  Backward_cpu(top, propagate_down, bottom);
}

template <typename Dtype>
void Layer<Dtype>::ToProto(LayerParameter* param, bool write_diff) {
  *param = layer_param_;
  param->clear_blobs();
  for (const auto& blob : blobs_) blob->ToProto(param->add_blobs(), write_diff);
}

INSTANTIATE_CLASS(Layer);

}  // namespace caffe

#include "caffe/layers/base_data_layer.hpp"

#include <boost/make_shared.hpp>

namespace caffe {

template <typename Dtype>
BaseDataLayer<Dtype>::BaseDataLayer(const LayerParameter& param)
    : Layer<Dtype>(param), transform_param_(param.transform_param()) {}

template <typename Dtype>
void BaseDataLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  output_labels_ = top.size() > 1;
  data_transformer_ = boost::make_shared<DataTransformer<Dtype>>(transform_param_, this->phase_);
  data_transformer_->InitRand();
  DataLayerSetUp(bottom, top);
}

INSTANTIATE_CLASS(BaseDataLayer);

}  // namespace caffe

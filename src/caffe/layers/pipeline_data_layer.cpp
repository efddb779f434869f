// Data and ImageData, which differ only in their Source.
#include "caffe/layers/pipeline_data_layer.hpp"

#include "caffe/data/data_key.hpp"
#include "caffe/data/pipeline.hpp"
#include "caffe/data/setup.hpp"
#include "caffe/layers/data_layer.hpp"
#include "caffe/layers/image_data_layer.hpp"
#include "caffe/plan/layer_slot.hpp"

namespace caffe {

template <typename Dtype>
PipelineDataLayer<Dtype>::PipelineDataLayer(const LayerParameter& param)
    : BaseDataLayer<Dtype>(param) {}

template <typename Dtype>
PipelineDataLayer<Dtype>::~PipelineDataLayer() = default;

template <typename Dtype>
void PipelineDataLayer<Dtype>::Start(std::unique_ptr<core::Source> source, uint32_t batch_size,
                                     uint64_t seed, const Blobs<Dtype>& top) {
  const int depth = core::PositiveSize("prefetch", this->layer_param_.data_param().prefetch());
  const bool sharded = this->phase_ == TRAIN;
  const core::Sampling sampling{.batch_size = core::PositiveSize("batch_size", batch_size),
                                .seed = seed,
                                .rank = sharded ? Caffe::solver_rank() : 0,
                                .ranks = sharded ? Caffe::solver_count() : 1,
                                .threads = core::WorkerPool::ThreadsPerRank(Caffe::solver_count())};
  auto loader = std::make_unique<core::BatchLoader>(std::move(source),
                                                    this->data_transformer_->transform(), sampling);
  const core::ImageShape shape = loader->first_batch().shape;
  top[0]->Reshape(sampling.batch_size, shape.channels, shape.height, shape.width);
  if (this->output_labels_) top[1]->Reshape(vector<int>{sampling.batch_size});
  core::LogOutputSize(*top[0]);
  pipeline_ = core::Pipeline::Start(std::move(loader), depth, core::DeviceOf(Caffe::mode()));
}

template <typename Dtype>
void PipelineDataLayer<Dtype>::Deliver(const Blobs<Dtype>& top, Caffe::Brew mode) {
  if (!pipeline_) throw Error("Forward was called before SetUp");
  pipeline_->Deliver(core::DeviceOf(mode), *top[0], this->output_labels_ ? top[1] : nullptr);
}

template <typename Dtype>
void PipelineDataLayer<Dtype>::Forward_cpu(const Blobs<Dtype>&, const Blobs<Dtype>& top) {
  Deliver(top, Caffe::CPU);
}

template <typename Dtype>
void PipelineDataLayer<Dtype>::Forward_gpu(const Blobs<Dtype>&, const Blobs<Dtype>& top) {
  Deliver(top, Caffe::GPU);
}

template <typename Dtype>
void DataLayer<Dtype>::DataLayerSetUp(const Blobs<Dtype>&, const Blobs<Dtype>& top) {
  const LayerParameter& layer = this->layer_param_;
  const DataParameter& param = layer.data_param();
  core::WarnOfIgnored(layer, param, {"scale", "mean_file", "crop_size", "mirror"},
                      "move it to transform_param");
  core::WarnOfIgnored(layer, param, {"force_encoded_color"}, "use force_color in transform_param");
  core::WarnOfIgnored(layer, param, {"rand_skip"}, "reading starts at the first record");
  this->Start(core::OpenDatabase(param, this->data_transformer_->transform()->channels()),
              param.batch_size(), core::DataKey(layer), top);
}

template <typename Dtype>
void ImageDataLayer<Dtype>::DataLayerSetUp(const Blobs<Dtype>&, const Blobs<Dtype>& top) {
  const LayerParameter& layer = this->layer_param_;
  const ImageDataParameter& param = layer.image_data_param();
  core::WarnOfIgnored(layer, param, {"scale", "mean_file", "crop_size", "mirror"},
                      "move it to transform_param");
  core::WarnOfIgnored(layer, layer.transform_param(), {"force_color", "force_gray"},
                      "use is_color in image_data_param");
  const uint64_t seed = core::DataKey(layer);
  this->Start(core::OpenImageList(param, seed), param.batch_size(), seed, top);
}

INSTANTIATE_CLASS(PipelineDataLayer);
INSTANTIATE_CLASS(DataLayer);
INSTANTIATE_CLASS(ImageDataLayer);
REGISTER_LAYER_CLASS(Data);
REGISTER_LAYER_CLASS(ImageData);

}  // namespace caffe

// Data, ImageData and WindowData, which differ in little but their Source, and their bases.
#include "caffe/layers/pipeline_data_layer.hpp"

#include <boost/make_shared.hpp>

#include "caffe/data/pipeline/pipeline.hpp"
#include "caffe/data/pipeline/setup.hpp"
#include "caffe/layers/base_data_layer.hpp"
#include "caffe/layers/data/loaders.hpp"
#include "caffe/layers/data_layer.hpp"
#include "caffe/layers/image_data_layer.hpp"
#include "caffe/layers/window_data_layer.hpp"
#include "caffe/model/mode_device.hpp"
#include "caffe/net/feeds/data_seeds.hpp"

namespace caffe {

/// `param` is a DataParameter or an ImageDataParameter.
template <typename Param>
static core::LoaderOptions LoaderOptionsOf(const Param& param) {
  constexpr uint32_t kMostThreads = 1024;
  if (param.threads() > kMostThreads)
    throw Error("threads is ", param.threads(), "; the most is ", kMostThreads);
  return {.batch_size = core::PositiveSize("batch_size", param.batch_size(), core::kLargestBatch),
          .threads = param.threads() > 0 ? static_cast<int>(param.threads())
                                         : core::WorkerPool::ThreadsPerRank(Caffe::solver_count()),
          .decoder = param.decoder(),
          .nvjpeg_share = param.nvjpeg_share(),
          .cache = param.cache(),
          .skip_corrupt = param.skip_corrupt()};
}

/// Where a layer with this seed starts to read.
static DataPosition FirstPosition(const LayerParameter& layer, uint64_t seed) {
  const uint32_t word = core::Draw{seed}.Bits(core::kSkipKey).word[0];
  return {seed, core::RandomBelow(word, layer.image_data_param().rand_skip())};
}

static core::Sampler SamplerOf(const LayerParameter& layer, Phase phase, bool shuffle) {
  const bool sharded = phase == TRAIN;
  return {.position = FirstPosition(layer, core::DataKey(layer)),
          .rank = sharded ? Caffe::solver_rank() : 0,
          .ranks = sharded ? Caffe::solver_count() : 1,
          .shuffle = shuffle};
}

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

template <typename Dtype>
PipelineDataLayer<Dtype>::PipelineDataLayer(const LayerParameter& param)
    : BaseDataLayer<Dtype>(param) {}

template <typename Dtype>
PipelineDataLayer<Dtype>::~PipelineDataLayer() = default;

template <typename Dtype>
void PipelineDataLayer<Dtype>::Start(std::unique_ptr<core::BatchLoader> loader,
                                     const Blobs<Dtype>& top) {
  const int depth = core::PositiveSize("prefetch", this->layer_param_.data_param().prefetch(),
                                       core::kMostPrefetch);
  if (this->output_labels_ && std::is_same_v<Dtype, float>) loader->RequireFloatLabels();
  pipeline_ = core::Pipeline::Start(this->layer_param_.name(), std::move(loader), depth,
                                    core::ModeDevice());
  const vector<vector<int>> shapes = pipeline_->expected().top_shapes();
  for (size_t i = 0; i < top.size(); ++i) top[i]->Reshape(shapes.at(i));
  core::LogOutputSize(*top[0]);
}

template <typename Dtype>
core::Pipeline& PipelineDataLayer<Dtype>::pipeline() const {
  if (!pipeline_) throw Error("the layer has not been set up; call SetUp first");
  return *pipeline_;
}

template <typename Dtype>
DataPosition PipelineDataLayer<Dtype>::position() const {
  return pipeline().position();
}

template <typename Dtype>
void PipelineDataLayer<Dtype>::Seek(const DataPosition& position) {
  pipeline().Seek(position);
}

template <typename Dtype>
int64_t PipelineDataLayer<Dtype>::skipped() const {
  return pipeline().skipped();
}

template <typename Dtype>
vector<string> PipelineDataLayer<Dtype>::classes() const {
  return pipeline().classes();
}

template <typename Dtype>
void PipelineDataLayer<Dtype>::UseClasses(const vector<string>& names) {
  pipeline().UseClasses(names);
}

template <typename Dtype>
void PipelineDataLayer<Dtype>::Reseed(uint64_t seed) {
  pipeline().Seek(FirstPosition(this->layer_param_, seed));
}

template <typename Dtype>
std::optional<SampleOrder> PipelineDataLayer<Dtype>::order() const {
  return pipeline().order();
}

template <typename Dtype>
std::optional<Epoch> PipelineDataLayer<Dtype>::CountEpoch() {
  // Windows are drawn without end.
  if (this->layer_param_.has_window_data_param()) return std::nullopt;
  return pipeline().CountEpoch();
}

template <typename Dtype>
void PipelineDataLayer<Dtype>::CutBatchesAtEpochs() {
  pipeline().CutBatchesAtEpochs();
}

template <typename Dtype>
void PipelineDataLayer<Dtype>::Deliver(const Blobs<Dtype>& top, Caffe::Brew mode) {
  pipeline().Deliver(core::DeviceOf(mode), top);
}

template <typename Dtype>
void PipelineDataLayer<Dtype>::Forward_cpu(const Blobs<Dtype>&, const Blobs<Dtype>& top) {
  Deliver(top, Caffe::CPU);
}

template <typename Dtype>
void PipelineDataLayer<Dtype>::Forward_gpu(const Blobs<Dtype>&, const Blobs<Dtype>& top) {
  Deliver(top, Caffe::GPU);
}

std::unique_ptr<core::BatchLoader> core::DatabaseLoader(
    const LayerParameter& layer, Phase phase,
    const std::shared_ptr<const core::Transform>& transform, const RecordParser& parse) {
  const DataParameter& param = layer.data_param();
  core::WarnOfIgnored(layer, param, {"scale", "mean_file", "crop_size", "mirror"},
                      "move it to transform_param");
  core::WarnOfIgnored(layer, param, {"force_encoded_color"}, "use force_color in transform_param");
  core::WarnOfIgnored(layer, param, {"rand_skip"}, "reading starts at the first record");
  const core::LoaderOptions reading = LoaderOptionsOf(param);
  auto source =
      core::OpenDatabase(param, transform->channels(), param.shuffle() && !param.cache(), parse);
  return std::make_unique<core::BatchLoader>(std::move(source), transform,
                                             SamplerOf(layer, phase, param.shuffle()), reading);
}

template <typename Dtype>
void DataLayer<Dtype>::DataLayerSetUp(const Blobs<Dtype>&, const Blobs<Dtype>& top) {
  this->Start(core::DatabaseLoader(this->layer_param_, this->phase_,
                                   this->data_transformer_->transform(), core::ParseDatum),
              top);
}

std::unique_ptr<core::BatchLoader> core::ListLoader(
    const LayerParameter& layer, Phase phase,
    const std::shared_ptr<const core::Transform>& transform,
    const std::function<std::unique_ptr<Source>(const ImageDataParameter&)>& open) {
  const ImageDataParameter& param = layer.image_data_param();
  core::WarnOfIgnored(layer, param, {"scale", "mean_file", "crop_size", "mirror"},
                      "move it to transform_param");
  core::WarnOfIgnored(layer, layer.transform_param(), {"force_color", "force_gray"},
                      "use is_color in image_data_param");
  const core::LoaderOptions reading = LoaderOptionsOf(param);
  auto source = open(param);
  if (const int64_t count = source->CountUpTo(core::Source::kAll); param.rand_skip() > count) {
    throw Error("rand_skip is ", param.rand_skip(), ", but ", param.source(), " lists only ", count,
                " images");
  }
  return std::make_unique<core::BatchLoader>(std::move(source), transform,
                                             SamplerOf(layer, phase, param.shuffle()), reading);
}

template <typename Dtype>
void ImageDataLayer<Dtype>::DataLayerSetUp(const Blobs<Dtype>&, const Blobs<Dtype>& top) {
  const LayerParameter& layer = this->layer_param_;
  if (layer.image_data_param().label_type() == ImageDataParameter::PIXEL)
    throw Error("label_type: PIXEL needs the type ImageMaskData");
  this->Start(core::ListLoader(layer, this->phase_, this->data_transformer_->transform(),
                               core::OpenImageList),
              top);
}

template <typename Dtype>
void WindowDataLayer<Dtype>::DataLayerSetUp(const Blobs<Dtype>&, const Blobs<Dtype>& top) {
  const LayerParameter& layer = this->layer_param_;
  const WindowDataParameter& param = layer.window_data_param();
  core::WarnOfIgnored(layer, param, {"mean_file", "crop_size", "mirror"},
                      "move it to transform_param");
  core::WarnOfIgnored(layer, layer.transform_param(), {"scale"}, "move it to window_data_param");
  core::RefuseAugmentation(layer.transform_param(), type());
  auto source =
      core::OpenWindows(layer, *this->data_transformer_->transform(), core::kDTypeOf<Dtype>);
  const auto unchanged = std::make_shared<core::Transform>(TransformationParameter(), this->phase_);
  const core::LoaderOptions reading{
      .batch_size = core::PositiveSize("batch_size", param.batch_size(), core::kLargestBatch),
      .threads = core::WorkerPool::ThreadsPerRank(Caffe::solver_count())};
  this->Start(std::make_unique<core::BatchLoader>(std::move(source), unchanged,
                                                  SamplerOf(layer, TRAIN, false), reading),
              top);
}

INSTANTIATE_CLASS(PipelineDataLayer);
INSTANTIATE_CLASS(DataLayer);
INSTANTIATE_CLASS(ImageDataLayer);
INSTANTIATE_CLASS(WindowDataLayer);
REGISTER_LAYER_CLASS(Data);
REGISTER_LAYER_CLASS(ImageData);
REGISTER_LAYER_CLASS(WindowData);

}  // namespace caffe

// ImageMaskData, and the forks' names for it.
#include "caffe/data/pipeline/setup.hpp"
#include "caffe/layer_factory.hpp"
#include "caffe/layers/data/loaders.hpp"
#include "caffe/layers/pipeline_data_layer.hpp"
#include "caffe/model/layer_origins.hpp"

namespace caffe {
namespace {

/// SegNet's layer has all its settings in one message.
void TakeDenseImageSettings(LayerParameter& layer) {
  const DenseImageDataParameter& given = layer.dense_image_data_param();
  ImageDataParameter& list = *layer.mutable_image_data_param();
  list.set_source(given.source());
  list.set_root_folder(given.root_folder());
  list.set_batch_size(given.batch_size());
  list.set_rand_skip(given.rand_skip());
  list.set_shuffle(given.shuffle());
  list.set_is_color(given.is_color());
  TransformationParameter& transform = *layer.mutable_transform_param();
  if (given.mirror()) transform.set_mirror(true);
  if (given.crop_height() > 0) transform.set_crop_h(given.crop_height());
  if (given.crop_width() > 0) transform.set_crop_w(given.crop_width());
  if (given.new_height() == 0 && given.new_width() == 0) return;
  transform.mutable_resize_param()->set_height(given.new_height());
  transform.mutable_resize_param()->set_width(given.new_width());
}

/// The layer as an ImageMaskData.
LayerParameter WithMaskSettings(LayerParameter layer) {
  if (layer.type() == "DenseImageData") TakeDenseImageSettings(layer);
  ImageDataParameter& list = *layer.mutable_image_data_param();
  if (layer.type() != "ImageSegData" && !list.has_label_type())
    list.set_label_type(ImageDataParameter::PIXEL);
  if (list.new_height() > 0 || list.new_width() > 0) {
    layer.mutable_transform_param()->set_resize_height(list.new_height());
    layer.mutable_transform_param()->set_resize_width(list.new_width());
  }
  return layer;
}

/// Its tops are the images, their masks, and the heights and widths that they fill.
template <typename Dtype>
class ImageMaskDataLayer final : public PipelineDataLayer<Dtype> {
 public:
  using PipelineDataLayer<Dtype>::PipelineDataLayer;
  const char* type() const override { return this->layer_param_.type().c_str(); }
  int MaxTopBlobs() const override { return 3; }

  void DataLayerSetUp(const Blobs<Dtype>&, const Blobs<Dtype>& top) override {
    const LayerParameter layer = WithMaskSettings(this->layer_param_);
    const core::MaskRules rules{
        layer.image_data_param().ignore_label(),
        core::PositiveSize("label_divide_factor",
                           layer.dense_image_data_param().label_divide_factor())};
    const auto transform = std::make_shared<const core::Transform>(
        layer.transform_param(), this->phase_, core::CropSampler(), rules);
    const auto open = [&](const ImageDataParameter&) { return core::OpenMasksOf(layer); };
    this->Start(core::ListLoader(layer, this->phase_, transform, open), top);
  }
};

template <typename Dtype>
shared_ptr<Layer<Dtype>> NewImageMaskData(const LayerParameter& param) {
  return NewLayer<ImageMaskDataLayer, Dtype>(param);
}

}  // namespace

std::unique_ptr<core::Source> core::OpenMasksOf(const LayerParameter& layer) {
  return OpenMaskList(WithMaskSettings(layer).image_data_param(),
                      /*edges=*/layer.type() == "ImageLabelmapData");
}

bool core::IsMaskDataType(const std::string& type) {
  return (type == "ImageMaskData" || type == "DenseImageData" || type == "ImageSegData" ||
          type == "ImageLabelmapData") &&
         IsBuiltinLayerType(type);
}

REGISTER_LAYER_CREATOR(ImageMaskData, NewImageMaskData);
REGISTER_LAYER_CREATOR(DenseImageData, NewImageMaskData);
REGISTER_LAYER_CREATOR(ImageLabelmapData, NewImageMaskData);
REGISTER_LAYER_CREATOR(ImageSegData, NewImageMaskData);

}  // namespace caffe

#include "caffe/layers/annotated_data_layer.hpp"

#include "caffe/data/pipeline/setup.hpp"
#include "caffe/detection/data/annotated_datum.hpp"
#include "caffe/detection/data/batch_sampler.hpp"
#include "caffe/layers/data/loaders.hpp"

namespace caffe {

template <typename Dtype>
void AnnotatedDataLayer<Dtype>::DataLayerSetUp(const Blobs<Dtype>&, const Blobs<Dtype>& top) {
  const LayerParameter& layer = this->layer_param_;
  const AnnotatedDataParameter& param = layer.annotated_data_param();
  if (param.yolo_data_type() != 0 && param.yolo_data_type() != 1) {
    throw Error("yolo_data_type is ", param.yolo_data_type(),
                "; only 0, SSD's rows of boxes, and 1, YOLO's, are supported");
  }
  core::WarnOfIgnored(layer, param, {"yolo_data_jitter"}, "use batch_sampler and expand_param");
  const auto transform = std::make_shared<const core::Transform>(
      layer.transform_param(), this->phase_, core::BatchSamplerOf(param));
  const auto parse = [always_boxes = param.has_anno_type()](std::string_view record) {
    return core::ParseAnnotatedDatum(record, always_boxes);
  };
  auto loader = layer.has_image_data_param()
                    ? core::ListLoader(layer, this->phase_, transform, core::OpenBoxList)
                    : core::DatabaseLoader(layer, this->phase_, transform, parse);
  if (param.yolo_data_type() == 1) loader->UseYoloRows();
  this->Start(std::move(loader), top);
}

INSTANTIATE_CLASS(AnnotatedDataLayer);
REGISTER_LAYER_CLASS(AnnotatedData);

}  // namespace caffe

#include "caffe/layers/yolov3_detection_output_layer.hpp"

#include "caffe/data/pipeline/setup.hpp"
#include "caffe/detection/kernels/box_finder.hpp"
#include "caffe/detection/kernels/decoders.hpp"
#include "caffe/detection/layers/box_blobs.hpp"

namespace caffe {

static void CheckYolo(const LayerParameter& layer, const vector<core::Shape>& shapes) {
  const Yolov3DetectionOutputParameter& p = layer.yolov3_detection_output_param();
  if (p.gaussian_box()) throw Error("gaussian_box is not supported");
  const int64_t scales = std::ssize(shapes);
  const int64_t anchors = core::PositiveSize("num_box", p.num_box());
  const int64_t channels = anchors * (int64_t{core::YoloDecoder::kBoxChannels} +
                                      core::PositiveSize("num_classes", p.num_classes()));
  if (p.mask_group_num() != scales) {
    throw Error("mask_group_num is ", p.mask_group_num(), ", but there are ", scales, " bottoms");
  }
  if (p.anchors_scale_size() < scales || p.mask_size() / scales < anchors) {
    throw Error("anchors_scale is given ", p.anchors_scale_size(), " times and mask ",
                p.mask_size(), "; each of the ", scales, " bottoms needs one anchors_scale and ",
                anchors, " of mask");
  }
  for (const int64_t anchor : p.mask()) {
    if (anchor < p.biases_size() / 2) continue;
    throw Error("mask names anchor ", anchor, ", but biases has only ", p.biases_size() / 2,
                " pairs");
  }
  for (int i = 0; i < scales; ++i) {
    core::PositiveSize("anchors_scale", p.anchors_scale(i));
    if (shapes[i].rank() == 4 && shapes[i][0] == shapes[0][0] && shapes[i][1] == channels) continue;
    throw Error(core::DescribeBottom(layer, i, shapes[i]), "; it must be ", shapes[0].batch(),
                " images of ", channels, " channels, which is num_box * (5 + num_classes)");
  }
}

template <typename Dtype>
void Yolov3DetectionOutputLayer<Dtype>::Reshape(const Blobs<Dtype>& bottom,
                                                const Blobs<Dtype>& top) {
  CheckYolo(this->layer_param_, core::ShapesOf(bottom));
  top[0]->Reshape(1, 1, 1, core::kDetectionColumns);
}

template <typename Dtype>
void Yolov3DetectionOutputLayer<Dtype>::Forward_cpu(const Blobs<Dtype>& bottom,
                                                    const Blobs<Dtype>& top) {
  const Yolov3DetectionOutputParameter& p = this->layer_param_.yolov3_detection_output_param();
  core::BoxFinder& finder = this->finder();
  const auto per_scale = static_cast<int>(p.num_box());
  const int masks = p.mask_size() / static_cast<int>(p.mask_group_num());
  vector<core::YoloDecoder::Anchor> anchors;
  int64_t places = 0;
  for (int scale = 0; scale < std::ssize(bottom); ++scale) {
    const Blob<Dtype>& map = *bottom[scale];
    const float* values = core::FloatsOn(finder.device(), map);
    for (int a = 0; a < per_scale; ++a) {
      const auto anchor = static_cast<int>(p.mask(scale * masks + a));
      anchors.push_back({values, map.shape(2), map.shape(3), static_cast<int>(places),
                         p.biases(2 * anchor), p.biases(2 * anchor + 1),
                         static_cast<float>(p.anchors_scale(scale))});
    }
    places += int64_t{map.count(2)} * per_scale;
  }
  if (places * bottom[0]->shape(0) > INT_MAX)
    throw Error("the bottoms have more than ", INT_MAX, " boxes; use a smaller batch");
  const core::YoloDecoder decoder{.places = static_cast<int>(places),
                                  .anchors = finder.Table(anchors),
                                  .per_scale = per_scale,
                                  .classes = static_cast<int>(p.num_classes()),
                                  .least_score = p.confidence_threshold()};
  const vector<core::Detections> images =
      finder.Find(bottom[0]->shape(0), decoder, {.threshold = p.nms_threshold()});
  core::WriteRows(core::DetectionRows(images), {1, 1, -1, core::kDetectionColumns}, *top[0]);
}

INSTANTIATE_CLASS(Yolov3DetectionOutputLayer);
REGISTER_LAYER_CLASS(Yolov3DetectionOutput);

}  // namespace caffe

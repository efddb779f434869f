#include "caffe/layers/yolov3_detection_output_layer.hpp"

#include <deque>
#include "caffe/base/parallel_for.hpp"
#include "caffe/data/pipeline/setup.hpp"
#include "caffe/detection/layers/box_blobs.hpp"
#include "caffe/detection/layers/detections.hpp"

namespace caffe {

/// Each anchor's channels: x, y, width, height, whether there is an object, and then its class.
constexpr int kYoloBoxChannels = 5;

static void CheckYolo(const LayerParameter& layer, const vector<core::Shape>& shapes) {
  const Yolov3DetectionOutputParameter& p = layer.yolov3_detection_output_param();
  if (p.gaussian_box()) throw Error("gaussian_box is not supported");
  const int64_t scales = std::ssize(shapes);
  const int64_t anchors = core::PositiveSize("num_box", p.num_box());
  const int64_t channels =
      anchors * (int64_t{kYoloBoxChannels} + core::PositiveSize("num_classes", p.num_classes()));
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

/// Adds the boxes of one image at one scale, each with its best class. The other classes of a box
/// would not survive the suppression, which compares all classes.
static void ListYoloCandidates(const Yolov3DetectionOutputParameter& p, int scale,
                               const core::Shape& shape, const float* image,
                               core::Detections& found) {
  const auto sigmoid = [](float x) { return 1 / (1 + std::exp(-x)); };
  const int64_t cells = shape.count(2);
  const auto columns = static_cast<float>(shape[3]);
  const auto rows = static_cast<float>(shape[2]);
  const auto pixels = static_cast<float>(p.anchors_scale(scale));
  const auto classes = static_cast<int>(p.num_classes());
  const int masks = p.mask_size() / static_cast<int>(p.mask_group_num());
  for (int64_t cell = 0; cell < cells; ++cell) {
    for (int a = 0; a < static_cast<int>(p.num_box()); ++a) {
      const float* first = image + cells * a * (kYoloBoxChannels + classes) + cell;
      const auto channel = [&](int c) { return first[c * cells]; };
      const float presence = sigmoid(channel(4));
      if (!(presence > p.confidence_threshold())) continue;
      int best = 0;
      for (int c = 1; c < classes; ++c) {
        if (channel(kYoloBoxChannels + c) > channel(kYoloBoxChannels + best)) best = c;
      }
      const float score = presence * sigmoid(channel(kYoloBoxChannels + best));
      if (!(score > p.confidence_threshold())) continue;
      const auto anchor = static_cast<int>(p.mask(scale * masks + a));
      const auto [y, x] = std::div(cell, shape[3]);
      const core::Box box =
          core::Box::Around((static_cast<float>(x) + sigmoid(channel(0))) / columns,
                            (static_cast<float>(y) + sigmoid(channel(1))) / rows,
                            std::exp(channel(2)) * p.biases(2 * anchor) / (pixels * columns),
                            std::exp(channel(3)) * p.biases(2 * anchor + 1) / (pixels * rows));
      found.push_back({score, static_cast<int>(found.size()), best + 1, box});
    }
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
  const vector<core::Shape> shapes = core::ShapesOf(bottom);
  std::deque<core::HostFloats> values;
  for (const Blob<Dtype>* blob : bottom) values.emplace_back(*blob);
  vector<core::Detections> images(shapes[0][0]);
  ForEachInParallel(images.size(), [&](size_t n) {
    for (int i = 0; i < std::ssize(shapes); ++i) {
      ListYoloCandidates(p, i, shapes[i], values[i].data() + n * shapes[i].count(1), images[n]);
    }
    core::KeepBest(images[n], -1);
    core::Suppression{p.nms_threshold()}.Apply(images[n]);
  });
  core::WriteRows(core::DetectionRows(images), {1, 1, -1, core::kDetectionColumns}, *top[0]);
}

INSTANTIATE_CLASS(Yolov3DetectionOutputLayer);
REGISTER_LAYER_CLASS(Yolov3DetectionOutput);

}  // namespace caffe

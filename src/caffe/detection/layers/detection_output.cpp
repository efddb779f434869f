#include "caffe/layers/detection_output_layer.hpp"

#include <cfloat>

#include "caffe/data/pipeline/setup.hpp"
#include "caffe/detection/files/detection_files.hpp"
#include "caffe/detection/kernels/box_finder.hpp"
#include "caffe/detection/kernels/decoders.hpp"
#include "caffe/detection/layers/box_blobs.hpp"

namespace caffe {

static core::MultiBoxSizes SsdSizes(const LayerParameter& layer,
                                    const vector<core::Shape>& shapes) {
  return core::MultiBoxSizes::Of(layer, layer.detection_output_param(), shapes[0], shapes[1],
                                 shapes[2]);
}

template <typename Dtype>
void DetectionOutputLayer<Dtype>::LayerSetUp(const Blobs<Dtype>& bottom, const Blobs<Dtype>&) {
  const LayerParameter& layer = this->layer_param_;
  const DetectionOutputParameter& p = layer.detection_output_param();
  const int classes = SsdSizes(layer, core::ShapesOf(bottom)).classes;
  core::RequireWithin("nms_param", "nms_threshold", p.nms_param().nms_threshold(), 0, INFINITY);
  core::RequireWithin("nms_param", "eta", p.nms_param().eta(), 0, 1);
  if (p.visualize()) {
    core::WarnOfIgnored(layer, p, {"visualize", "save_file"}, "draw the boxes from the top's rows");
  }
  const SaveOutputParameter& save = p.save_output_param();
  if (save.output_directory().empty()) return;
  if (save.label_map_file().empty() || save.name_size_file().empty()) {
    return core::WarnOfIgnored(layer, p, {"save_output_param"},
                               "it needs both label_map_file and name_size_file");
  }
  files_ = std::make_shared<core::DetectionFiles>(save, classes, p.background_label_id());
}

template <typename Dtype>
void DetectionOutputLayer<Dtype>::Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  SsdSizes(this->layer_param_, core::ShapesOf(bottom));
  top[0]->Reshape(1, 1, 1, core::kDetectionColumns);
}

template <typename Dtype>
void DetectionOutputLayer<Dtype>::Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  const LayerParameter& layer = this->layer_param_;
  const DetectionOutputParameter& p = layer.detection_output_param();
  const core::MultiBoxSizes sizes = SsdSizes(layer, core::ShapesOf(bottom));
  core::BoxFinder& finder = this->finder();
  const core::SsdDecoder decoder{
      .places = sizes.priors,
      .lists = sizes.classes,
      .offsets = core::FloatsOn(finder.device(), *bottom[0]),
      .scores = core::FloatsOn(finder.device(), *bottom[1]),
      .priors = core::FloatsOn(finder.device(), *bottom[2]),
      .least_score = p.has_confidence_threshold() ? p.confidence_threshold() : -FLT_MAX,
      .background = p.background_label_id(),
      .code = static_cast<core::BoxCode>(p.code_type()),
      .box_per_class = !p.share_location(),
      .uses_variances = !p.variance_encoded_in_target(),
      .clips = p.clip()};
  const NonMaximumSuppressionParameter& nms = p.nms_param();
  const vector<core::Detections> images =
      finder.Find(sizes.images, decoder,
                  {.best_of_list = nms.has_top_k() ? nms.top_k() : -1,
                   .threshold = nms.nms_threshold(),
                   .eta = nms.eta(),
                   .best_of_image = p.keep_top_k()});
  core::WriteRows(core::DetectionRows(images), {1, 1, -1, core::kDetectionColumns}, *top[0]);
  if (files_ == nullptr) return;
  for (const core::Detections& image : images) files_->Add(image);
}

template <typename Dtype>
std::optional<string> DetectionOutputLayer<Dtype>::SaveState() {
  return files_ != nullptr ? std::optional(files_->SaveState()) : std::nullopt;
}

template <typename Dtype>
void DetectionOutputLayer<Dtype>::RestoreState(const string& state) {
  if (files_ != nullptr) files_->RestoreState(state);
}

INSTANTIATE_CLASS(DetectionOutputLayer);
REGISTER_LAYER_CLASS(DetectionOutput);

}  // namespace caffe

#include "caffe/layers/detection_output_layer.hpp"

#include <cfloat>
#include "caffe/base/parallel_for.hpp"
#include "caffe/data/pipeline/setup.hpp"
#include "caffe/detection/files/detection_files.hpp"
#include "caffe/detection/layers/box_blobs.hpp"
#include "caffe/detection/layers/detections.hpp"

namespace caffe {

static core::MultiBoxSizes SsdSizes(const LayerParameter& layer,
                                    const vector<core::Shape>& shapes) {
  return core::MultiBoxSizes::Of(layer, layer.detection_output_param(), shapes[0], shapes[1],
                                 shapes[2]);
}

/// The candidates of each class in one image, without their boxes.
static void ListSsdCandidates(const DetectionOutputParameter& p, const core::MultiBoxSizes& sizes,
                              const float* scores, std::span<core::Detections> of_class) {
  const float least = p.has_confidence_threshold() ? p.confidence_threshold() : -FLT_MAX;
  const int background = p.background_label_id();
  for (int prior = 0; prior < sizes.priors; ++prior) {
    for (int c = 0; c < sizes.classes; ++c, ++scores) {
      if (*scores > least && c != background) of_class[c].push_back({*scores, prior, c});
    }
  }
}

/// For each image: by class, and within that by score.
static vector<core::Detections> DetectBySsd(const DetectionOutputParameter& p,
                                            const core::MultiBoxSizes& sizes, const float* offsets,
                                            const float* scores, const float* priors) {
  const size_t classes = sizes.classes;
  vector<core::Detections> lists(sizes.images * classes);
  ForEachInParallel(sizes.images, [&](size_t n) {
    ListSsdCandidates(p, sizes, scores + n * sizes.priors * classes,
                      std::span(lists).subspan(n * classes, classes));
  });
  const NonMaximumSuppressionParameter& nms = p.nms_param();
  const float* variances = priors + size_t{4} * sizes.priors;
  ForEachInParallel(lists.size(), [&](size_t list) {
    core::KeepBest(lists[list], nms.has_top_k() ? nms.top_k() : -1);
    for (core::Detection& each : lists[list]) {
      const size_t prior = each.index;
      const size_t place = list / classes * sizes.priors + prior;
      each.box = core::DecodeBox(
          static_cast<core::BoxCode>(p.code_type()), core::Box::At(priors + 4 * prior),
          offsets + 4 * (p.share_location() ? place : place * classes + each.label),
          p.variance_encoded_in_target() ? nullptr : variances + 4 * prior);
      if (p.clip()) each.box = each.box.Clipped();
    }
    core::Suppression{nms.nms_threshold(), nms.eta()}.Apply(lists[list]);
  });

  vector<core::Detections> images(sizes.images);
  for (size_t n = 0; n < images.size(); ++n) {
    core::Detections& all = images[n];
    for (const core::Detections& list : std::span(lists).subspan(n * classes, classes)) {
      all.insert(all.end(), list.begin(), list.end());
    }
    for (int place = 0; core::Detection & each : all) each.index = place++;
    core::KeepBest(all, p.keep_top_k());
    std::ranges::sort(all, {}, &core::Detection::index);
  }
  return images;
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
  const vector<core::Detections> images =
      DetectBySsd(layer.detection_output_param(), SsdSizes(layer, core::ShapesOf(bottom)),
                  core::HostFloats(*bottom[0]).data(), core::HostFloats(*bottom[1]).data(),
                  core::HostFloats(*bottom[2]).data());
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

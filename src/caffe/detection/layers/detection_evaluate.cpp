#include "caffe/layers/detection_evaluate_layer.hpp"

#include "caffe/data/augment/resize_fit.hpp"
#include "caffe/data/pipeline/setup.hpp"
#include "caffe/detection/files/detection_files.hpp"
#include "caffe/detection/layers/box_blobs.hpp"
#include "caffe/detection/layers/detections.hpp"
#include "caffe/detection/metrics/average_precision.hpp"

namespace caffe {
namespace core {

class DetectionEvaluator {
 public:
  explicit DetectionEvaluator(const DetectionEvaluateParameter& param)
      : param_(param),
        classes_(PositiveSize("num_classes", param.num_classes(), INT_MAX / kMatchColumns)),
        background_(static_cast<int>(param.background_label_id())) {
    RequirePositive("overlap_threshold", param.overlap_threshold());
    if (param.has_resize_param()) CheckResize(param.resize_param());
    if (param.has_name_size_file()) sizes_ = ReadNamedSizes(param.name_size_file());
  }

  /// The place in the list of sizes, if there is one.
  std::optional<string> SaveState() const {
    return sizes_.empty() ? std::nullopt : std::optional(Text(images_before_ % sizes_.size()));
  }
  void RestoreState(const string& state) { images_before_ = SavedPlace(state); }

  /// Rows of MatchColumn for one batch of at least `images`.
  std::vector<float> Evaluate(std::span<const float> detections, std::span<const float> objects,
                              int images) {
    images_ = images;
    std::map<std::pair<int, int>, Case> cases;  // By image and class.
    std::vector<int> counts(classes_);
    for (size_t at = 0; at < objects.size(); at += kObjectColumns) {
      const float* row = &objects[at];
      const int image = NoteImage(row[kObjectImage]);
      if (image < 0) continue;
      const int label = ClassOfObject(row[kObjectClass]);
      const bool counts_at_all = param_.evaluate_difficult_gt() || row[kObjectDifficult] == 0;
      cases[{image, label}].targets.push_back({Measured(row + kObjectBox, image), counts_at_all});
      counts[label] += counts_at_all ? 1 : 0;
    }
    for (size_t at = 0; at < detections.size(); at += kDetectionColumns) {
      const float* row = &detections[at];
      const int image = NoteImage(row[kDetectionImage]);
      const int label = WholeOrNone(row[kDetectionClass]);
      if (image < 0 || label < 0 || std::isnan(row[kDetectionScore])) continue;
      Detections& found = cases[{image, label}].found;
      found.push_back({row[kDetectionScore], static_cast<int>(found.size()), label,
                       Measured(row + kDetectionBox, image)});
    }
    images_before_ += images_;

    std::vector<float> rows;
    for (int label = 0; label < classes_; ++label) {
      if (label == background_) continue;
      rows.insert(rows.end(),
                  {-1, static_cast<float>(label), static_cast<float>(counts[label]), -1, -1});
    }
    for (auto& [key, each] : cases) MatchDetections(key.first, each, rows);
    return rows;
  }

 private:
  struct Target {
    Box box;
    bool counts;
    bool taken = false;
  };
  struct Case {
    std::vector<Target> targets;
    Detections found;
  };

  static int WholeOrNone(float value) {
    return value >= 0 && value < kLargestBatch ? static_cast<int>(value) : -1;
  }

  int NoteImage(float value) {
    images_ = std::max(images_, WholeOrNone(value) + 1);
    return WholeOrNone(value);
  }

  int ClassOfObject(float value) const {
    const int label = WholeOrNone(value);
    if (label >= 0 && label < classes_ && label != background_) return label;
    throw Error("an object has the label ", value, "; it must be from 0 to ", classes_ - 1,
                ", and not the background_label_id, ", background_);
  }

  Box Measured(const float* edges, int image) const {
    if (sizes_.empty()) return Box::At(edges);
    const NamedSize& size = sizes_[(images_before_ + image) % sizes_.size()];
    return InOriginalPixels(param_.resize_param(), Box::At(edges), size.width, size.height);
  }

  /// From the best score down, a detection takes the object that it overlaps most, or is wrong.
  void MatchDetections(int image, Case& each, std::vector<float>& rows) const {
    const float margin = sizes_.empty() ? 0 : 1;
    SortBestFirst(each.found);
    for (const Detection& detection : each.found) {
      const auto overlap = [&](const Target& target) {
        return Overlap(detection.box, target.box, margin);
      };
      const auto nearest = std::ranges::max_element(each.targets, {}, overlap);
      const bool hits =
          nearest != each.targets.end() && overlap(*nearest) >= param_.overlap_threshold();
      const bool counts = !hits || nearest->counts;
      const bool right = hits && counts && !std::exchange(nearest->taken, true);
      rows.insert(rows.end(), {static_cast<float>(image), static_cast<float>(detection.label),
                               detection.score, right ? 1.0F : 0, counts && !right ? 1.0F : 0});
    }
  }

  DetectionEvaluateParameter param_;
  int classes_, background_;
  std::vector<NamedSize> sizes_;
  /// The number of images in this batch, and in all earlier batches.
  int images_ = 0;
  size_t images_before_ = 0;
};

}  // namespace core

template <typename Dtype>
void DetectionEvaluateLayer<Dtype>::LayerSetUp(const Blobs<Dtype>&, const Blobs<Dtype>&) {
  evaluator_ =
      std::make_shared<core::DetectionEvaluator>(this->layer_param_.detection_evaluate_param());
}

template <typename Dtype>
void DetectionEvaluateLayer<Dtype>::Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  core::CountRows(this->layer_param_, 0, *bottom[0], core::kDetectionColumns, "DetectionOutput");
  core::CountRows(this->layer_param_, 1, *bottom[1], core::kObjectColumns, "AnnotatedData");
  top[0]->Reshape(1, 1, 1, core::kMatchColumns);
}

template <typename Dtype>
void DetectionEvaluateLayer<Dtype>::Forward_cpu(const Blobs<Dtype>& bottom,
                                                const Blobs<Dtype>& top) {
  const int images = batch_ != nullptr && batch_->num_axes() == 4 ? batch_->shape(0) : 0;
  core::WriteRows(
      evaluator_->Evaluate(core::HostFloats(*bottom[0]), core::HostFloats(*bottom[1]), images),
      {1, 1, -1, core::kMatchColumns}, *top[0]);
}

template <typename Dtype>
std::optional<string> DetectionEvaluateLayer<Dtype>::SaveState() {
  return evaluator_->SaveState();
}

template <typename Dtype>
void DetectionEvaluateLayer<Dtype>::RestoreState(const string& state) {
  evaluator_->RestoreState(state);
}

INSTANTIATE_CLASS(DetectionEvaluateLayer);
REGISTER_LAYER_CLASS(DetectionEvaluate);

}  // namespace caffe

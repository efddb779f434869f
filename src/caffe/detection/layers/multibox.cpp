// The layers of SSD that lower to ops.
#include <bit>

#include "caffe/data/pipeline/setup.hpp"
#include "caffe/detection/layers/box_blobs.hpp"
#include "caffe/detection/ops/multibox.hpp"
#include "caffe/layers/common_lowering.hpp"
#include "caffe/layers/multibox_loss_layer.hpp"
#include "caffe/layers/prior_box_layer.hpp"
#include "caffe/net/layer_slot.hpp"

namespace caffe {

/// The sizes of one cell's priors, in pixels.
static vector<core::PriorBoxes::Size> PriorSizes(const PriorBoxParameter& p) {
  if (p.min_size().empty()) throw Error("prior_box_param has no min_size; it needs at least one");
  if (!p.max_size().empty() && p.max_size_size() != p.min_size_size()) {
    throw Error("there are ", p.max_size_size(), " values of max_size for ", p.min_size_size(),
                " of min_size; give one for each, or none");
  }
  vector<double> aspects = {1};
  for (const double aspect : p.aspect_ratio()) {
    core::RequirePositive("aspect_ratio", aspect);
    if (std::ranges::any_of(aspects, [&](double old) { return std::abs(old - aspect) < 1e-6; }))
      continue;
    aspects.push_back(aspect);
    if (p.flip()) aspects.push_back(1 / aspect);
  }
  vector<core::PriorBoxes::Size> sizes;
  for (int i = 0; i < p.min_size_size(); ++i) {
    const double side = core::RequirePositive("min_size", p.min_size(i));
    sizes.push_back({side, side});
    if (!p.max_size().empty()) {
      const double larger = std::sqrt(side * core::RequirePositive("max_size", p.max_size(i)));
      sizes.push_back({larger, larger});
    }
    for (const double aspect : std::span(aspects).subspan(1)) {
      sizes.push_back({side * std::sqrt(aspect), side / std::sqrt(aspect)});
    }
  }
  return sizes;
}

static core::PriorBoxes::Size PriorImageSize(const core::Lowering& layer) {
  const PriorBoxParameter& p = layer.param().prior_box_param();
  if (p.has_img_h() || p.has_img_w()) {
    if (p.has_img_size()) throw Error("give img_size, or img_h and img_w; not both");
    return {core::RequirePositive("img_w", p.img_w()), core::RequirePositive("img_h", p.img_h())};
  }
  if (p.has_img_size()) {
    const double side = core::RequirePositive("img_size", p.img_size());
    return {side, side};
  }
  const core::Shape image = layer.BottomShape(1);
  if (image.rank() != 4 || image.count(2) == 0) {
    throw Error(layer.DescribeBottom(1), "; it must be the net's images, unless img_size is given");
  }
  return {static_cast<double>(image[3]), static_cast<double>(image[2])};
}

static void LowerPriorBox(core::Lowering& layer) {
  const PriorBoxParameter& p = layer.param().prior_box_param();
  RequireImageBottom(layer);
  const core::PriorBoxes::Size image = PriorImageSize(layer);
  core::PriorBoxes op{{.rows = static_cast<int>(layer.BottomShape()[2]),
                       .columns = static_cast<int>(layer.BottomShape()[3]),
                       .clip = p.clip()}};
  const int places = p.offset_w_size();
  if (places != p.offset_h_size() || (places > 0 && p.has_offset()))
    throw Error("give offset, or as many of offset_h as of offset_w");
  for (const auto& size : PriorSizes(p)) {
    const core::PriorBoxes::Size share{size.width / image.width, size.height / image.height};
    if (places == 0) op.priors.push_back({share, p.offset(), p.offset()});
    for (int i = 0; i < places; ++i) op.priors.push_back({share, p.offset_w(i), p.offset_h(i)});
  }

  core::PriorBoxes::Grid& grid = op.grid;
  if (p.has_step_h() || p.has_step_w()) {
    if (p.has_step()) throw Error("give step, or step_h and step_w; not both");
    grid.step = {core::RequirePositive("step_w", p.step_w()) / image.width,
                 core::RequirePositive("step_h", p.step_h()) / image.height};
  } else if (p.has_step()) {
    grid.step = {core::RequirePositive("step", p.step()) / image.width, p.step() / image.height};
  } else {
    grid.step = {1.0 / std::max(grid.columns, 1), 1.0 / std::max(grid.rows, 1)};
  }
  const int given = p.variance_size();
  if (given > 1 && given != 4) throw Error("variance is given ", given, " times; give 1 or 4");
  for (int i = 0; i < 4; ++i) {
    grid.variance[i] = given == 0 ? 0.1F : p.variance(i % given);
    core::RequirePositive("variance", grid.variance[i]);
  }
  const core::Shape shape{1, 2, 4 * std::ssize(op.priors) * grid.rows * grid.columns};
  layer.SetTop(0, layer.Emit(std::move(op), {}, shape));
}

REGISTER_OP_LAYER_CLASS(PriorBox, LowerPriorBox);

static core::MultiBoxLoss::Mining ReadMining(const MultiBoxLossParameter& p) {
  const bool mines = p.mining_type() != MultiBoxLossParameter::NONE;
  if (p.has_do_neg_mining() && p.do_neg_mining() != mines) {
    throw Error("do_neg_mining is ", p.do_neg_mining() ? "true" : "false", ", but mining_type is ",
                MultiBoxLossParameter::MiningType_Name(p.mining_type()), "; give only mining_type");
  }
  if (!p.share_location() && (mines || !p.use_prior_for_matching())) {
    throw Error("share_location: false needs mining_type: NONE and use_prior_for_matching: true");
  }
  if (p.mining_type() == MultiBoxLossParameter::HARD_EXAMPLE) {
    core::PositiveSize("sample_size", p.sample_size());
  }
  if (p.neg_pos_ratio() < 0) throw Error("neg_pos_ratio is ", p.neg_pos_ratio(), "; it is a count");
  return {.choice = static_cast<core::MultiBoxLoss::Choice>(p.mining_type()),
          .negatives_per_match = p.neg_pos_ratio(),
          .negative_overlap = p.neg_overlap(),
          .sample_size = p.sample_size(),
          .nms_threshold = p.has_nms_param() ? p.nms_param().nms_threshold() : 0,
          .nms_top_k = p.nms_param().has_top_k() ? p.nms_param().top_k() : -1,
          .nms_by_prior = p.use_prior_for_nms()};
}

static void LowerMultiBoxLoss(core::Lowering& layer) {
  const LayerParameter& param = layer.param();
  const MultiBoxLossParameter& p = param.multibox_loss_param();
  const auto [images, priors, classes] = core::MultiBoxSizes::Of(
      param, p, layer.BottomShape(0), layer.BottomShape(1), layer.BottomShape(2));
  const auto background = static_cast<int>(p.background_label_id());
  const bool logistic = p.conf_loss_type() == MultiBoxLossParameter::LOGISTIC;
  if (!logistic && (background < 0 || background >= classes)) {
    throw Error("background_label_id is ", p.background_label_id(), "; SOFTMAX needs it below ",
                "num_classes, which is ", classes);
  }
  if (p.map_object_to_agnostic() && (background > 0 || classes != background + 2)) {
    throw Error("map_object_to_agnostic needs num_classes: 2 and background_label_id: 0");
  }
  // As in the fork, a term that the prototxt does not let learn is no part of the loss.
  const auto learns = [&](int bottom) {
    return bottom >= param.propagate_down_size() || param.propagate_down(bottom);
  };
  const bool takes_rest = p.match_type() == MultiBoxLossParameter::PER_PREDICTION;
  const core::MultiBoxLoss op{
      .images = images,
      .priors = priors,
      .classes = classes,
      .background = background,
      .box_per_class = !p.share_location(),
      .code = static_cast<core::BoxCode>(p.code_type()),
      .scales_error = p.encode_variance_in_target(),
      .inside_only = p.bp_inside(),
      .smooth_l1 = p.loc_loss_type() == MultiBoxLossParameter::SMOOTH_L1,
      .logistic = logistic,
      .box_weight = learns(0) ? p.loc_weight() : 0,
      .class_weight = learns(1) ? 1.0F : 0,
      .matching = {.threshold = takes_rest ? p.overlap_threshold() : INFINITY,
                   .by_prior = p.use_prior_for_matching(),
                   .takes_difficult = p.use_difficult_gt(),
                   .skips_crossing = p.ignore_cross_boundary_bbox(),
                   .agnostic = p.map_object_to_agnostic()},
      .mining = ReadMining(p),
      .divisor = ReadLossDivisor(param.loss_param(), {images, classes, priors})};
  const core::Result scalar;
  const core::Result roles{.shape = {images, priors}, .dtype = core::DType::kI32};
  const auto results =
      layer.EmitAll(op, {layer.Bottom(0), layer.Bottom(1), layer.Bottom(2), layer.Bottom(3)},
                    {scalar, scalar, roles});
  layer.SetTop(0, results.front());
}

template <typename Dtype>
Blobs<Dtype> MultiBoxLossLayer<Dtype>::PaddedBottoms(const Blobs<Dtype>& bottom) {
  constexpr unsigned kLeastRows = 1024;
  const auto rows = static_cast<unsigned>(
      core::CountRows(this->layer_param_, 3, *bottom[3], core::kObjectColumns, "AnnotatedData"));
  if (objects_.count() == 0 || rows >= static_cast<unsigned>(objects_.shape(0))) {
    objects_.Reshape(
        {static_cast<int>(std::bit_ceil(std::max(rows + 1, kLeastRows))), core::kObjectColumns});
  }
  return {bottom[0], bottom[1], bottom[2], &objects_};
}

template <typename Dtype>
Blobs<Dtype> MultiBoxLossLayer<Dtype>::WithObjects(Caffe::Brew mode, const Blobs<Dtype>& bottom) {
  Blobs<Dtype> padded = PaddedBottoms(bottom);
  const core::Device device = core::DeviceOf(mode);
  const int rows = bottom[3]->count() / core::kObjectColumns;
  const auto head = static_cast<Dtype>(rows);
  Dtype* copy = core::Overwrite(objects_, device);
  core::Poke(device, copy, &head, sizeof(head));
  if (rows == 0) return padded;
  core::CopyBytes(device, copy + core::kObjectColumns, bottom[3]->data_storage().Read(device),
                  bottom[3]->count() * sizeof(Dtype));
  return padded;
}

template <typename Dtype>
vector<bool> MultiBoxLossLayer<Dtype>::Predictions(vector<bool> propagate_down,
                                                   const Blobs<Dtype>& bottom) {
  for (size_t i = 2; i < propagate_down.size(); ++i) {
    if (propagate_down[i]) bottom[i]->diff_storage().Zero();
    propagate_down[i] = false;
  }
  return propagate_down;
}

REGISTER_OP_LAYER_CLASS(MultiBoxLoss, LowerMultiBoxLoss);

}  // namespace caffe

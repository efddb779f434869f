#include "caffe/layers/proposal_layer.hpp"

#include "caffe/data/pipeline/setup.hpp"
#include "caffe/detection/kernels/box_finder.hpp"
#include "caffe/detection/kernels/decoders.hpp"
#include "caffe/detection/layers/box_blobs.hpp"

namespace caffe {

/// The anchors of the first cell. Their right and bottom edges are exclusive.
static vector<core::Box> ProposalAnchors(const ProposalParameter& p) {
  const auto given_or = [](const auto& given, vector<float> usual) {
    return given.empty() ? usual : vector<float>(given.begin(), given.end());
  };
  const auto base = static_cast<float>(core::PositiveSize("base_size", p.base_size()));
  vector<core::Box> anchors;
  for (const float ratio : given_or(p.ratio(), {0.5, 1, 2})) {
    core::RequirePositive("ratio", ratio);
    const float width = std::round(std::sqrt(base * base / ratio));
    for (const float scale : given_or(p.scale(), {8, 16, 32})) {
      core::RequirePositive("scale", scale);
      anchors.push_back(
          core::Box::Around(base / 2, base / 2, width * scale, std::round(width * ratio) * scale));
    }
  }
  return anchors;
}

static void CheckProposal(const LayerParameter& layer, const vector<core::Shape>& shapes) {
  const ProposalParameter& p = layer.proposal_param();
  core::PositiveSize("feat_stride", p.feat_stride());
  core::PositiveSize("pre_nms_topn", p.pre_nms_topn());
  core::PositiveSize("post_nms_topn", p.post_nms_topn());
  const int64_t anchors = std::ssize(ProposalAnchors(p));
  const core::Shape& scores = shapes[0];
  if (scores.rank() != 4 || scores[1] != 2 * anchors) {
    throw Error(core::DescribeBottom(layer, 0, scores), "; the ", anchors, " anchors of ratio and ",
                "scale need images of ", 2 * anchors, " channels");
  }
  if (const core::Shape needed{scores[0], 4 * anchors, scores[2], scores[3]}; shapes[1] != needed) {
    throw Error(core::DescribeBottom(layer, 1, shapes[1]), "; the offsets must be ", needed);
  }
  const core::Shape& sizes = shapes[2];
  if (sizes.rank() < 2 || (sizes[0] != 1 && sizes[0] != scores[0]) || sizes.count(1) < 3) {
    throw Error(core::DescribeBottom(layer, 2, sizes), "; it needs a row of height, width and ",
                "scale for each image, or one for all");
  }
}

constexpr int kRegionColumns = 5;

template <typename Dtype>
void ProposalLayer<Dtype>::Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  CheckProposal(this->layer_param_, core::ShapesOf(bottom));
  const int most = bottom[0]->num() * static_cast<int>(std::min<int64_t>(
                                          this->layer_param_.proposal_param().post_nms_topn(),
                                          bottom[0]->count(1) / 2));
  top[0]->Reshape({most, kRegionColumns});
  if (top.size() > 1) top[1]->Reshape(vector<int>{most});
}

template <typename Dtype>
void ProposalLayer<Dtype>::Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) {
  const ProposalParameter& p = this->layer_param_.proposal_param();
  const vector<core::Box> anchors = ProposalAnchors(p);
  core::BoxFinder& finder = this->finder();
  const core::ProposalDecoder decoder{.places = bottom[0]->count(1) / 2,
                                      .scores = core::FloatsOn(finder.device(), *bottom[0]),
                                      .offsets = core::FloatsOn(finder.device(), *bottom[1]),
                                      .infos = core::FloatsOn(finder.device(), *bottom[2]),
                                      .info_rows = bottom[2]->shape(0),
                                      .info_columns = bottom[2]->count(1),
                                      .anchors = finder.Table(anchors),
                                      .anchor_count = static_cast<int>(anchors.size()),
                                      .columns = bottom[0]->shape(3),
                                      .stride = p.feat_stride(),
                                      .least_side = static_cast<float>(p.min_size())};
  const vector<core::Detections> images = finder.Find(bottom[0]->shape(0), decoder,
                                                      {.best_of_list = p.pre_nms_topn(),
                                                       .threshold = p.nms_thresh(),
                                                       .margin = 1,
                                                       .best_of_image = p.post_nms_topn()});
  vector<float> regions;
  vector<float> their_scores;
  for (size_t n = 0; n < images.size(); ++n) {
    for (const core::Detection& each : images[n]) {
      regions.push_back(static_cast<float>(n));
      regions.insert(regions.end(), std::begin(each.box.edge), std::end(each.box.edge));
      their_scores.push_back(each.score);
    }
  }
  core::WriteRows(regions, {-1, kRegionColumns}, *top[0]);
  if (top.size() > 1) core::WriteRows(their_scores, {-1}, *top[1]);
}

INSTANTIATE_CLASS(ProposalLayer);
REGISTER_LAYER_CLASS(Proposal);

}  // namespace caffe

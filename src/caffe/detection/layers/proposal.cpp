#include "caffe/layers/proposal_layer.hpp"

#include "caffe/base/parallel_for.hpp"
#include "caffe/data/pipeline/setup.hpp"
#include "caffe/detection/layers/box_blobs.hpp"
#include "caffe/detection/layers/detections.hpp"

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

/// `info` is the image's height, width, and one scale or that of its height and its width.
static core::Detections Propose(const ProposalParameter& p, const core::Shape& shape,
                                const float* scores, const float* offsets,
                                std::span<const float> info) {
  const vector<core::Box> anchors = ProposalAnchors(p);
  const int64_t cells = shape.count(2);
  const float* of_objects = scores + std::ssize(anchors) * cells;
  const auto least = static_cast<float>(p.min_size());
  const float least_width = least * info[info.size() > 3 ? 3 : 2];
  core::Detections found;
  for (int64_t cell = 0; cell < cells; ++cell) {
    const auto [row, column] = std::div(cell, shape[3]);
    for (int64_t a = 0; a < std::ssize(anchors); ++a) {
      core::Box anchor = anchors[a];
      float shift[4];
      for (int i = 0; i < 4; ++i) {
        anchor.edge[i] += static_cast<float>((i % 2 == 0 ? column : row) * p.feat_stride());
        shift[i] = offsets[(4 * a + i) * cells + cell];
      }
      const core::Box box =
          core::DecodeBox<float>(core::BoxCode::kCenterSize, anchor, shift, nullptr)
              .Clipped(info[1] - 1, info[0] - 1);
      const float score = of_objects[a * cells + cell];
      if (box.side(0, 1) >= least_width && box.side(1, 1) >= least * info[2] && !std::isnan(score))
        found.push_back({score, static_cast<int>(found.size()), 0, box});
    }
  }
  core::KeepBest(found, p.pre_nms_topn());
  core::Suppression{.threshold = p.nms_thresh(), .margin = 1, .most = p.post_nms_topn()}.Apply(
      found);
  return found;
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
  const vector<core::Shape> shapes = core::ShapesOf(bottom);
  const core::HostFloats scores(*bottom[0]);
  const core::HostFloats offsets(*bottom[1]);
  const core::HostFloats infos(*bottom[2]);
  vector<core::Detections> images(shapes[0][0]);
  ForEachInParallel(images.size(), [&](size_t n) {
    const size_t info = shapes[2].count(1);
    images[n] = Propose(
        this->layer_param_.proposal_param(), shapes[0], scores.data() + n * shapes[0].count(1),
        offsets.data() + n * shapes[1].count(1), infos.subspan(n % shapes[2][0] * info, info));
  });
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

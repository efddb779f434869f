#include "caffe/detection/data/batch_sampler.hpp"

#include "caffe/data/pipeline/setup.hpp"

namespace caffe::core {

static void CheckSamplers(const AnnotatedDataParameter& param) {
  constexpr double kMostTrials = 100'000;
  for (const BatchSampler& each : param.batch_sampler()) {
    const auto& ranges = each.sampler();
    RequireWithin("sampler", "max_scale", ranges.max_scale(), 0, 1);
    RequireWithin("sampler", "min_scale", ranges.min_scale(), 0, ranges.max_scale());
    RequirePositive("min_scale", ranges.min_scale());
    RequirePositive("max_aspect_ratio", ranges.max_aspect_ratio());
    RequireWithin("sampler", "min_aspect_ratio", ranges.min_aspect_ratio(), 0,
                  ranges.max_aspect_ratio());
    RequireWithin("batch_sampler", "max_trials", each.max_trials(), 0, kMostTrials);
  }
}

static Box DrawCrop(const caffe::Sampler& ranges, const RandomBits& bits) {
  const double scale = Between(bits.word[0], ranges.min_scale(), ranges.max_scale());
  // No side may be longer than the image's.
  const double aspect =
      std::clamp(Between(bits.word[1], ranges.min_aspect_ratio(), ranges.max_aspect_ratio()),
                 scale * scale, 1 / (scale * scale));
  const double width = scale * std::sqrt(aspect);
  const double height = scale / std::sqrt(aspect);
  const double left = Between(bits.word[2], 0, 1 - width);
  const double top = Between(bits.word[3], 0, 1 - height);
  const double edges[4] = {left, top, left + width, top + height};
  return Box::At(edges).Clipped();
}

/// Whether there is no bound, or one object meets them all.
static bool Satisfies(const SampleConstraint& bounds, const Box& crop, const Objects& objects) {
  const auto within = [](float value, float least, bool has_most, float most) {
    return value >= least && (!has_most || value <= most);
  };
  const bool bounded = bounds.has_min_jaccard_overlap() || bounds.has_max_jaccard_overlap() ||
                       bounds.has_min_sample_coverage() || bounds.has_max_sample_coverage() ||
                       bounds.has_min_object_coverage() || bounds.has_max_object_coverage();
  return !bounded || std::ranges::any_of(objects, [&](const Object& each) {
    return within(Overlap(crop, each.box), bounds.min_jaccard_overlap(),
                  bounds.has_max_jaccard_overlap(), bounds.max_jaccard_overlap()) &&
           within(Coverage(crop, each.box), bounds.min_sample_coverage(),
                  bounds.has_max_sample_coverage(), bounds.max_sample_coverage()) &&
           within(Coverage(each.box, crop), bounds.min_object_coverage(),
                  bounds.has_max_object_coverage(), bounds.max_object_coverage());
  });
}

static std::optional<Box> SampleCrop(const AnnotatedDataParameter& param, const Objects& objects,
                                     const Draw& draw) {
  std::vector<Box> offers;
  int attempt = 0;
  for (const BatchSampler& each : param.batch_sampler()) {
    if (!each.use_original_image()) continue;
    const size_t enough = each.has_max_sample() ? offers.size() + each.max_sample() : SIZE_MAX;
    for (uint32_t trial = 0; trial < each.max_trials() && offers.size() < enough; ++trial) {
      const Box crop = DrawCrop(each.sampler(), draw.Bits(kSamplerKey, ++attempt));
      if (Satisfies(each.sample_constraint(), crop, objects)) offers.push_back(crop);
    }
  }
  if (offers.empty()) return std::nullopt;
  return offers[RandomBelow(draw.Bits(kSamplerKey).word[0], offers.size())];
}

CropSampler BatchSamplerOf(const AnnotatedDataParameter& param) {
  CheckSamplers(param);
  return std::bind_front(SampleCrop, param);
}

}  // namespace caffe::core

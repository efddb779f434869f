#include "caffe/detection/data/objects.hpp"

#include "caffe/data/pipeline/setup.hpp"

namespace caffe::core {

static float ShareOf(const Box& whole, const Box& part) {
  const float shared = SharedArea(whole, part);
  return shared > 0 ? shared / whole.area() : 0;
}

static bool Emits(const EmitConstraint& constraint, const Box& frame, const Box& box) {
  if (constraint.emit_type() == EmitConstraint::MIN_OVERLAP) {
    return ShareOf(box, frame) > constraint.emit_overlap();
  }
  const auto holds = [&](int axis) {
    return box.centre(axis) >= frame.edge[axis] && box.centre(axis) <= frame.edge[axis + 2];
  };
  return holds(0) && holds(1);
}

void Reframe(Objects& objects, const Box& frame, const EmitConstraint* constraint) {
  if (constraint != nullptr) {
    std::erase_if(objects,
                  [&](const Object& each) { return !Emits(*constraint, frame, each.box); });
  }
  for (Object& each : objects) each.box = each.box.Within(frame).Clipped();
  std::erase_if(objects, [](const Object& each) { return each.box.area() == 0; });
}

void CheckSamplers(const AnnotatedDataParameter& param) {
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
           within(ShareOf(crop, each.box), bounds.min_sample_coverage(),
                  bounds.has_max_sample_coverage(), bounds.max_sample_coverage()) &&
           within(ShareOf(each.box, crop), bounds.min_object_coverage(),
                  bounds.has_max_object_coverage(), bounds.max_object_coverage());
  });
}

std::optional<Box> SampleCrop(const AnnotatedDataParameter& param, const Objects& objects,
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

}  // namespace caffe::core

#pragma once

#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "caffe/data/augment/augmentation.hpp"
#include "caffe/data/decode/sample.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

/// A TransformationParameter, checked and with its mean read. Any number of threads may use it.
class Transform {
 public:
  Transform(const TransformationParameter& param, Phase phase, CropSampler sampler = {},
            const std::optional<MaskRules>& masks = {});

  /// What becomes of the image, if it may be reduced by at most `most_reduction`. Throws Error if
  /// the settings do not fit such an image.
  Framing Choose(const ImageShape& image, const Draw& draw, int most_reduction = 1,
                 const std::optional<Objects>& objects = {}) const;
  /// The placement of a sample whose region starts at TransformJob::images.
  Placement Place(const Framing& framing, const Strides& strides, DType dtype) const;
  /// Writes one sample's planes to `out`, on the CPU. `placement` counts from `images`.
  template <typename Real>
  void Apply(const Framing& framing, const Placement& placement, const std::byte* images,
             Real* out) const {
    TransformOnCpu(WithConstants<Real>({.placements = &placement,
                                        .warps = warps() ? &framing.warp : nullptr,
                                        .filters = framing.filters.data(),
                                        .images = images,
                                        .batch = 1,
                                        .shape = framing.output,
                                        .block = 1,
                                        .out = out},
                                       constants<Real>().data()));
  }

  /// Whether samples need their Warp.
  bool warps() const { return augmentation_.warps(); }
  bool resizes() const { return augmentation_.resizes(); }
  const std::optional<MaskRules>& masks() const { return augmentation_.masks(); }
  bool like_ssd() const { return augmentation_.like_ssd(); }

  /// The mean of each value of `shape`, which is taken from the middle of a larger mean file.
  std::vector<double> CentralMean(const ImageShape& shape) const;
  /// The mean, and then the scales.
  template <typename Real>
  std::span<const Real> constants() const {
    return std::get<std::vector<Real>>(constants_);
  }
  template <typename Real>
  std::span<const Real> mean() const {
    return constants<Real>().first(mean_size_);
  }
  /// `job`, with its mean and scales in a copy of constants().
  template <typename Real>
  TransformJob<Real> WithConstants(TransformJob<Real> job, const Real* constants) const {
    job.mean = constants;
    job.scales = constants + mean_size_;
    job.turns = param_.max_rotation() > 0;
    job.scale_stride = param_.std_value_size() > 1 ? 1 : 0;
    return job;
  }
  /// How encoded Datums are to be decoded.
  Channels channels() const;

 private:
  std::vector<double> ReadMeanFile();
  /// `image` is resized, but not padded or cropped.
  void RequireConstantsFit(const ImageShape& image) const;
  /// `shape`, but as high and as wide as a larger mean file.
  ImageShape GrownToMeanFile(const ImageShape& shape) const;
  /// What a mean file must cover of such an image.
  ImageShape MeanExtent(const Framing& framing) const;
  Strides MeanStrides(const ImageShape& image) const;

  TransformationParameter param_;
  Augmentation augmentation_;
  Shape mean_file_shape_;
  size_t mean_size_ = 0;
  std::tuple<std::vector<float>, std::vector<double>> constants_;
};

/// Whether two shapes differ in no more than axes of size 1, and so order their elements alike.
bool SameButForUnitAxes(const Shape& a, const Shape& b);

}  // namespace caffe::core

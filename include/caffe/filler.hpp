// Fillers give parameters their first values, from the calling thread's random engine.
#pragma once

#include "caffe/blob.hpp"

namespace caffe {

template <typename Dtype>
class Filler {
 public:
  explicit Filler(FillerParameter param) : filler_param_(std::move(param)) {}
  virtual ~Filler() = default;
  virtual void Fill(Blob<Dtype>* blob) = 0;

 protected:
  FillerParameter filler_param_;
};

enum class FillerKind {
  kConstant,
  kUniform,
  kGaussian,
  kPositiveUnitball,
  kXavier,
  kMsra,
  kBilinear
};

/// The kind that a FillerParameter's `type` names. Throws Error if there is none.
FillerKind ParseFillerKind(const string& type);

/// Fills `blob` in the way of `kind`, whatever `param.type()` says.
template <typename Dtype>
void FillBlob(FillerKind kind, const FillerParameter& param, Blob<Dtype>* blob);

template <typename Dtype, FillerKind kKind>
class BuiltinFiller : public Filler<Dtype> {
 public:
  using Filler<Dtype>::Filler;
  void Fill(Blob<Dtype>* blob) override { FillBlob(kKind, this->filler_param_, blob); }
};

/// `value` everywhere.
template <typename Dtype>
using ConstantFiller = BuiltinFiller<Dtype, FillerKind::kConstant>;
/// Between `min` and `max`.
template <typename Dtype>
using UniformFiller = BuiltinFiller<Dtype, FillerKind::kUniform>;
/// Normal, by `mean` and `std`. With `sparse`, a value is kept with probability sparse / shape(0).
template <typename Dtype>
using GaussianFiller = BuiltinFiller<Dtype, FillerKind::kGaussian>;
/// Positive values that sum to 1 within each slice of the first axis.
template <typename Dtype>
using PositiveUnitballFiller = BuiltinFiller<Dtype, FillerKind::kPositiveUnitball>;
/// Uniform with variance 1 / n, where n is the fan-in, the fan-out or their mean.
template <typename Dtype>
using XavierFiller = BuiltinFiller<Dtype, FillerKind::kXavier>;
/// Normal with variance 2 / n.
template <typename Dtype>
using MSRAFiller = BuiltinFiller<Dtype, FillerKind::kMsra>;
/// Square kernels with which a Deconvolution interpolates linearly.
template <typename Dtype>
using BilinearFiller = BuiltinFiller<Dtype, FillerKind::kBilinear>;

/// The filler that `param.type()` names. The caller owns it.
template <typename Dtype>
Filler<Dtype>* GetFiller(const FillerParameter& param);

}  // namespace caffe

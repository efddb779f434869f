#pragma once

#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "caffe/base/random.hpp"
#include "caffe/data/sample.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

/// The part of an image that becomes the output.
struct Crop {
  ImageShape shape;
  int top = 0, left = 0;
  bool mirror = false;
};

/// A number in [0, count) from 32 random bits.
inline uint32_t RandomBelow(uint32_t word, uint32_t count) { return uint64_t{word} * count >> 32; }

/// A TransformationParameter, checked and with its mean read. Any number of threads may use it.
class Transform {
 public:
  Transform(const TransformationParameter& param, Phase phase);

  /// Throws Error if the mean or the crop does not fit such an image.
  ImageShape OutputShape(const ImageShape& image) const;
  /// For an image that OutputShape accepts.
  Crop ChooseCrop(const ImageShape& image, const RandomBits& random) const;
  /// The placement of a sample whose values start at TransformJob::images.
  Placement Place(const Sample& sample, const Crop& crop) const;

  /// The mean of each value of `shape`, which is taken from the middle of a larger mean file.
  std::vector<double> CentralMean(const ImageShape& shape) const;
  /// What a Placement's mean_origin and mean_strides point into.
  template <typename Real>
  std::span<const Real> mean() const {
    return std::get<std::vector<Real>>(means_);
  }
  float scale() const { return param_.scale(); }
  /// How encoded Datums are to be decoded.
  Channels channels() const;

 private:
  void ReadMeanFile();
  void RequireMeanFits(const ImageShape& image) const;
  Strides MeanStrides(const ImageShape& image) const;

  TransformationParameter param_;
  Phase phase_;
  Shape mean_file_shape_;
  std::tuple<std::vector<float>, std::vector<double>> means_;
};

/// Whether two shapes differ in no more than axes of size 1, and so order their elements alike.
bool SameButForUnitAxes(const Shape& a, const Shape& b);

}  // namespace caffe::core

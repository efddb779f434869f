#pragma once

#include <optional>

#include "caffe/blob.hpp"
#include "caffe/common.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe {

namespace core {
class Transform;
struct Sample;
}  // namespace core

/// Applies a TransformationParameter on the CPU: (value - mean) * scale, cropped and augmented.
/// For one thread at a time. Input that does not fit the parameters or the blob is an Error.
template <typename Dtype>
class DataTransformer {
 public:
  /// Reads the mean file. Crops are random in TRAIN, and central in TEST.
  explicit DataTransformer(const TransformationParameter& param, Phase phase);
  virtual ~DataTransformer();

  /// Draws a seed from the calling thread's generator. Without it, the first Transform does so.
  void InitRand();

  // These fill the first images of `out`, whose last three axes must be those of InferBlobShape.
  // An encoded Datum is decoded; a cv::Mat holds bytes or floats.
  void Transform(const Datum& datum, Blob<Dtype>* out);
  void Transform(const cv::Mat& image, Blob<Dtype>* out);
  void Transform(const vector<Datum>& datums, Blob<Dtype>* out);
  void Transform(const vector<cv::Mat>& images, Blob<Dtype>* out);
  /// Gives all the images of `in` the same crop and mirror. An empty `out` is reshaped to fit.
  void Transform(Blob<Dtype>* in, Blob<Dtype>* out);

  /// The four axes of the result. Of a vector, only the first image is looked at.
  vector<int> InferBlobShape(const Datum& datum);
  vector<int> InferBlobShape(const cv::Mat& image);
  vector<int> InferBlobShape(const vector<Datum>& datums);
  vector<int> InferBlobShape(const vector<cv::Mat>& images);

  /// For the library's own use.
  const std::shared_ptr<const core::Transform>& transform() const { return transform_; }

 protected:
  TransformationParameter param_;
  Phase phase_;

 private:
  /// The position of the next image's random numbers.
  uint64_t NextDraw();
  void Apply(const core::Sample& sample, uint64_t draw, size_t item, Blob<Dtype>* out) const;
  vector<int> ShapeOf(const core::Sample& sample, size_t images) const;

  std::shared_ptr<const core::Transform> transform_;
  std::optional<uint64_t> seed_;
  uint64_t draws_ = 0;
};

CAFFE_EXTERN_CLASS(DataTransformer);

}  // namespace caffe

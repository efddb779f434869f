#pragma once

#include "caffe/data/augment/transform.hpp"
#include "caffe/predictor.hpp"

namespace caffe::core {

/// Turns pictures into a net's input. Any number of threads may use it.
class PictureReader {
 public:
  /// `settings` are those of ForAnyPicture.
  explicit PictureReader(const LayerParameter& settings)
      : settings_(settings), transform_(settings.transform_param(), TEST) {}

  Predictor::Tensor Read(const std::vector<Predictor::Picture>& pictures) const;

 private:
  LayerParameter settings_;
  Transform transform_;
};

}  // namespace caffe::core

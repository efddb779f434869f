// The random changes of colour: `color_jitter`, and the SSD fork's `distort_param`.
#pragma once

#include "caffe/data/augment/draw.hpp"
#include "caffe/data/augment/warp_math.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

/// Throws Error, naming the field, if those settings make no sense.
void CheckColorSettings(const TransformationParameter& param);
/// Sets the colour changes of `warp`. Throws Error if they do not suit the image's channels.
void ChooseColors(const TransformationParameter& param, const ImageShape& image, const Draw& draw,
                  Warp& warp);

}  // namespace caffe::core

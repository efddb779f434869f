// NVCaffe's random resizing: img_rand_resize_lower and its kin in a TransformationParameter.
#pragma once

#include <utility>

#include "caffe/data/augment/draw.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

bool ResizesRandomly(const TransformationParameter& param);
/// Throws Error, naming the field, if those settings make no sense.
void CheckRandomResize(const TransformationParameter& param);
/// The height and the width that an image is scaled to before it is cropped.
std::pair<int64_t, int64_t> DrawSize(const TransformationParameter& param, int height, int width,
                                     const Draw& draw);

}  // namespace caffe::core

#pragma once

#include "caffe/data/augment/augmentation.hpp"

namespace caffe::core {

/// Takes one of the crops that the `batch_sampler`s offer, if they offer any. Throws Error, naming
/// the field, if their settings make no sense.
CropSampler BatchSamplerOf(const AnnotatedDataParameter& param);

}  // namespace caffe::core

#pragma once

#include "caffe/layers/builtin_layer.hpp"

namespace caffe {

/// The mean of -ln(the label's probability), for a bottom that already holds probabilities.
CAFFE_OP_LAYER(MultinomialLogisticLoss, LossLayer);

}  // namespace caffe

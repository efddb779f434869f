// The layers for images, and most others, under the name that Caffe had for them before 1.0.
#pragma once

#include "caffe/common_layers.hpp"
#include "caffe/layers/base_conv_layer.hpp"
#include "caffe/layers/conv_layer.hpp"
#include "caffe/layers/crop_layer.hpp"
#include "caffe/layers/deconv_layer.hpp"
#include "caffe/layers/im2col_layer.hpp"
#include "caffe/layers/lrn_layer.hpp"
#include "caffe/layers/pooling_layer.hpp"
#include "caffe/layers/spp_layer.hpp"
#include "caffe/util/cudnn.hpp"

// The layers that read and write data, under the name that Caffe had for them before 1.0.
#pragma once

#include "caffe/filler.hpp"
#include "caffe/layers/base_data_layer.hpp"
#include "caffe/layers/data_layer.hpp"
#include "caffe/layers/dummy_data_layer.hpp"
#include "caffe/layers/hdf5_data_layer.hpp"
#include "caffe/layers/hdf5_output_layer.hpp"
#include "caffe/layers/image_data_layer.hpp"
#include "caffe/layers/input_layer.hpp"
#include "caffe/layers/memory_data_layer.hpp"
#include "caffe/layers/window_data_layer.hpp"
#include "caffe/util/db.hpp"

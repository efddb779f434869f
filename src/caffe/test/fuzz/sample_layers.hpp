// What the fuzzer's nets are made of: each layer type, with settings that work.
#pragma once

namespace caffe::fuzz {

inline constexpr const char* kSampleSources = R"(
layer { type: "DummyData" top: "x"
        dummy_data_param { shape { dim: [2, 4, 6, 6] } data_filler { type: "uniform" } } }
layer { type: "Input" top: "same" input_param { shape { dim: [2, 4, 6, 6] } } }
layer { type: "DummyData" top: "label"
        dummy_data_param { shape { dim: 2 } data_filler { value: 1 } } }
layer { type: "Input" top: "map" input_param { shape { dim: [2, 1, 6, 6] } } }
layer { type: "Input" top: "gains" input_param { shape { dim: [4, 4] } } }
layer { type: "Input" top: "small" input_param { shape { dim: [2, 4, 3, 3] } } }
layer { type: "Input" top: "flags" input_param { shape { dim: [2, 4] } } }
layer { type: "Input" top: "cell" input_param { shape { dim: [1, 2, 1] } } }
layer { type: "Input" top: "gates" input_param { shape { dim: [1, 2, 4] } } }
layer { type: "Input" top: "flag" input_param { shape { dim: [1, 2] } } }
)";

/// Those that are named "forward" have no gradient, or give a scalar.
inline constexpr const char* kSampleLayers = R"(
layer { type: "Convolution" bottom: "x" param { lr_mult: 1 } convolution_param {
  num_output: 4 kernel_size: 3 pad: 1 stride: 1 group: 1 dilation: 1 weight_filler { type: "msra" } } }
layer { name: "forward" type: "Reduction" bottom: "x" loss_weight: 1
        reduction_param { operation: SUMSQ axis: 0 } }
layer { type: "Convolution" bottom: "x" bottom: "same" top: "a" top: "b" convolution_param {
  num_output: 8 kernel_h: 1 kernel_w: 2 stride_h: 2 stride_w: 1 pad_h: 0 pad_w: 1 group: 4 axis: 1 } }
layer { type: "Deconvolution" bottom: "x" convolution_param {
  num_output: 2 kernel_size: 2 stride: 2 pad: 0 dilation: 1 weight_filler { type: "bilinear" } } }
layer { type: "Im2col" bottom: "x" convolution_param { kernel_size: 2 stride: 1 pad: 1 dilation: 2 } }
layer { type: "InnerProduct" bottom: "x" param { name: "w" } inner_product_param {
  num_output: 4 axis: 1 transpose: false weight_filler { type: "gaussian" sparse: 2 } } }
layer { type: "Pooling" bottom: "x" top: "y" top: "mask"
        pooling_param { pool: MAX kernel_size: 3 stride: 2 pad: 1 } }
layer { type: "Pooling" bottom: "x" pooling_param { pool: AVE kernel_h: 2 kernel_w: 3 stride: 1 } }
layer { type: "Pooling" bottom: "x" pooling_param { pool: STOCHASTIC global_pooling: true } }
layer { type: "SPP" bottom: "x" spp_param { pyramid_height: 2 pool: MAX } }
layer { type: "LRN" bottom: "x" lrn_param { local_size: 3 norm_region: ACROSS_CHANNELS } }
layer { type: "MVN" bottom: "x" mvn_param { across_channels: true } }
layer { type: "BatchNorm" bottom: "x" batch_norm_param { use_global_stats: false } }
layer { type: "Scale" bottom: "x" scale_param { axis: 1 num_axes: 1 bias_term: true } }
layer { type: "Scale" bottom: "x" bottom: "flags" scale_param { axis: 0 } }
layer { type: "Bias" bottom: "x" bias_param { axis: 2 num_axes: -1 } }
layer { type: "ReLU" bottom: "x" relu_param { negative_slope: 0 } }
layer { type: "PReLU" bottom: "x" prelu_param { channel_shared: false } }
layer { type: "ELU" bottom: "x" }
layer { type: "Sigmoid" bottom: "x" }
layer { type: "TanH" bottom: "x" }
layer { type: "AbsVal" bottom: "x" }
layer { type: "BNLL" bottom: "x" }
layer { type: "Swish" bottom: "x" }
layer { type: "Clip" bottom: "x" clip_param { min: 0 max: 1 } }
layer { type: "Exp" bottom: "x" exp_param { base: 2 } }
layer { type: "Log" bottom: "x" log_param { shift: 9 } }
layer { type: "Power" bottom: "x" power_param { power: 2 } }
layer { name: "forward" type: "Threshold" bottom: "x" }
layer { type: "Dropout" bottom: "x" dropout_param { dropout_ratio: 0.5 } }
layer { type: "Eltwise" bottom: "x" bottom: "same" eltwise_param { operation: SUM coeff: [1, 1] } }
layer { type: "Concat" bottom: "x" bottom: "map" concat_param { axis: 1 } }
layer { type: "Slice" bottom: "x" top: "a" top: "b" slice_param { axis: 1 slice_point: 1 } }
layer { type: "Split" bottom: "x" top: "a" top: "b" }
layer { type: "Flatten" bottom: "x" flatten_param { axis: 1 end_axis: 2 } }
layer { type: "Reshape" bottom: "x" reshape_param { shape { dim: [0, -1, 2] } axis: 0 num_axes: -1 } }
layer { type: "Tile" bottom: "x" tile_param { axis: 1 tiles: 2 } }
layer { type: "Crop" bottom: "x" bottom: "small" crop_param { axis: 2 offset: 1 } }
layer { type: "BatchReindex" bottom: "x" bottom: "label" }
layer { type: "Filter" bottom: "x" bottom: "label" }
layer { type: "Silence" bottom: "x" }
layer { type: "Embed" bottom: "label" embed_param { input_dim: 3 num_output: 2 } }
layer { type: "Parameter" parameter_param { shape { dim: [2, 4, 6, 6] } } }
layer { type: "Softmax" bottom: "x" softmax_param { axis: 1 } }
layer { name: "forward" type: "ArgMax" bottom: "x" argmax_param { top_k: 2 axis: 1 } }
layer { name: "forward" type: "Accuracy" bottom: "x" bottom: "map" top: "a" top: "b"
        accuracy_param { top_k: 2 axis: 1 ignore_label: 3 } }
layer { name: "forward" type: "SoftmaxWithLoss" bottom: "x" bottom: "map"
        loss_param { ignore_label: 3 normalization: VALID } }
layer { name: "forward" type: "InfogainLoss" bottom: "x" bottom: "map" bottom: "gains" }
layer { name: "forward" type: "HingeLoss" bottom: "x" bottom: "label" hinge_loss_param { norm: L2 } }
layer { name: "forward" type: "MultinomialLogisticLoss" bottom: "x" bottom: "label" }
layer { name: "forward" type: "EuclideanLoss" bottom: "x" bottom: "same" }
layer { name: "forward" type: "SigmoidCrossEntropyLoss" bottom: "x" bottom: "same" }
layer { name: "forward" type: "ContrastiveLoss" bottom: "x" bottom: "same" bottom: "label" }
layer { type: "LSTM" bottom: "x" bottom: "flags" recurrent_param { num_output: 2 } }
layer { type: "RNN" bottom: "x" bottom: "flags" bottom: "gains" recurrent_param { num_output: 2 } }
layer { type: "LSTMUnit" bottom: "cell" bottom: "gates" bottom: "flag" top: "c" top: "h" }
layer { type: "DummyData" dummy_data_param { num: 2 channels: 4 height: 6 width: 6
                                             data_filler { type: "positive_unitball" } } }
layer { type: "Data" top: "x" top: "y" data_param { source: "db" backend: LMDB batch_size: 2 }
        transform_param { crop_size: 6 mirror: true pad: 1 mean_value: [1, 2, 3] } }
layer { type: "ImageData" top: "x" top: "y" image_data_param { source: "images.txt" batch_size: 2 }
        transform_param { crop_size: 6 random_resized_crop { min_area: 0.5 }
                          color_jitter { hue: 0.1 } random_erasing {} } }
layer { type: "ImageData" top: "x" image_data_param { source: "images.txt" new_height: 4 new_width: 5 }
        transform_param { resize_shorter: 6 } }
layer { type: "WindowData" top: "x" top: "y" transform_param { crop_size: 6 }
        window_data_param { source: "windows.txt" batch_size: 2 context_pad: 1 } }
layer { type: "HDF5Data" top: "rows" hdf5_data_param { source: "files.txt" batch_size: 2 } }
)";

}  // namespace caffe::fuzz

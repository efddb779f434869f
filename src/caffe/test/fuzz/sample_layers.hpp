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
layer { type: "Input" top: "one" input_param { shape { dim: [1, 12] } } }
layer { type: "Input" top: "flag" input_param { shape { dim: [1, 2] } } }
layer { type: "DummyData" top: "regions"
        dummy_data_param { shape { dim: [2, 5] } data_filler { type: "uniform" max: 1.4 } } }
layer { type: "DummyData" top: "offsets"
        dummy_data_param { shape { dim: [2, 12] } data_filler { type: "gaussian" } } }
layer { type: "DummyData" top: "scores"
        dummy_data_param { shape { dim: [2, 6] } data_filler { type: "uniform" } } }
layer { type: "DummyData" top: "priors"
        dummy_data_param { shape { dim: [1, 2, 12] } data_filler { type: "uniform" } } }
layer { type: "DummyData" top: "objects"
        dummy_data_param { shape { dim: [1, 1, 2, 8] } data_filler { value: 1 } } }
layer { type: "DummyData" top: "found"
        dummy_data_param { shape { dim: [1, 1, 2, 7] } data_filler { value: 1 } } }
layer { type: "DummyData" top: "six"
        dummy_data_param { shape { dim: [2, 6, 2, 2] } data_filler { type: "gaussian" } } }
layer { type: "DummyData" top: "two"
        dummy_data_param { shape { dim: [2, 2, 6, 6] } data_filler { type: "uniform" } } }
)";

/// An AnnotatedDatum, but for its image.
inline constexpr const char* kSampleObjects = R"(type: BBOX annotation_group { group_label: 1
  annotation { bbox { xmin: 0.1 ymin: 0.2 xmax: 0.7 ymax: 0.9 difficult: true } } })";

/// Those that are named "forward" have no gradient, or give a scalar.
inline constexpr const char* kSampleLayers = R"(
layer { type: "Convolution" bottom: "x" param { lr_mult: 1 } convolution_param {
  num_output: 4 kernel_size: 3 pad: 1 stride: 1 group: 1 dilation: 1 weight_filler { type: "msra" } } }
layer { name: "forward" type: "Reduction" bottom: "x" loss_weight: 1
        reduction_param { operation: SUMSQ axis: 0 } }
layer { type: "Convolution" bottom: "x" bottom: "same" top: "a" top: "b" convolution_param {
  num_output: 8 kernel_h: 1 kernel_w: 2 stride_h: 2 stride_w: 1 pad_h: 0 pad_w: 1 group: 4 axis: 1 } }
layer { type: "Attention" bottom: "x" attention_param {
  heads: 2 scale: 1 window: 3 shift: 1 relative_position_bias: true } }
layer { type: "Attention" bottom: "small" bottom: "small" bottom: "small" bottom: "one"
        attention_param { heads: 1 } }
layer { type: "DropPath" bottom: "x" drop_path_param { ratio: 0.5 } }
layer { type: "GELU" bottom: "x" gelu_param { approximate: TANH } }
layer { type: "GroupNorm" bottom: "x" group_norm_param { group: 2 eps: 1 scale_term: true } }
layer { type: "GRU" bottom: "x" bottom: "flags" recurrent_param { num_output: 2 } }
layer { type: "HardSigmoid" bottom: "x" hard_sigmoid_param { alpha: 1 beta: 1 } }
layer { type: "HardSwish" bottom: "x" }
layer { type: "LayerNorm" bottom: "x" layer_norm_param { axis: 2 num_axes: 2 bias_term: true } }
layer { type: "MatMul" bottom: "x" bottom: "map" mat_mul_param { transpose_a: true } }
layer { type: "Mish" bottom: "x" }
layer { type: "Quantize" bottom: "x" quantize_param { scale: 1 zero_point: 3 } }
layer { type: "Convolution" bottom: "x" weight_quantization { bits: 7 scale: 1 }
  convolution_param { num_output: 2 kernel_size: 1 } }
layer { type: "Reverse" bottom: "x" reverse_param { axis: 1 } }
layer { type: "RMSNorm" bottom: "x" rms_norm_param { axis: 1 num_axes: 1 eps: 1 } }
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
layer { type: "Formula" bottom: "x" bottom: "flags" formula_param {
  expression: "x * tanh(softplus(a * x)) + y" parameter { name: "a" channel_shared: false } } }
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

inline constexpr const char* kForksSampleLayers = R"(
layer { type: "Permute" bottom: "x" permute_param { order: [0, 1, 3, 2] } }
layer { type: "ShuffleChannel" bottom: "x" shuffle_channel_param { group: 2 } }
layer { type: "Reorg" bottom: "x" reorg_param { stride: 2 reverse: false } }
layer { type: "Normalize" bottom: "x" norm_param { across_spatial: false channel_shared: false } }
layer { type: "BN" bottom: "x" bn_param { momentum: 0.9 frozen: false } }
layer { type: "BN" bottom: "x" top: "y" top: "mean" top: "variance" bn_param { bn_mode: LEARN } }
layer { type: "BatchNorm" bottom: "x" batch_norm_param { scale_bias: true } }
layer { type: "Axpy" bottom: "flags" bottom: "x" bottom: "same" }
layer { type: "ReLU6" bottom: "x" relu6_param { negative_slope: 0 } }
layer { type: "DepthwiseConvolution" bottom: "x" convolution_param { kernel_size: 3 } }
layer { type: "ConvolutionDepthwise" bottom: "x" convolution_param { kernel_size: 3 stride: 2 } }
layer { type: "NdConvolution" bottom: "x" convolution_param { num_output: 2
  kernel_shape { dim: [1, 3] } stride_shape { dim: [1, 2] } pad_shape { dim: [0, 1] } } }
layer { type: "NdPooling" bottom: "x" pooling_param { pool: AVE
  kernel_shape { dim: [2, 3] } stride_shape { dim: [1, 2] } pad_shape { dim: [0, 1] } } }
layer { type: "Interp" bottom: "x" interp_param { zoom_factor: 2 shrink_factor: 1 pad_beg: -1 } }
layer { type: "Interp" bottom: "x" interp_param { height: 3 width: 7 } }
layer { type: "Interpolate" bottom: "x" interpolate_param { scale: [0.7, 2] mode: CUBIC antialias: true } }
layer { type: "Interpolate" bottom: "x" interpolate_param { size: 7 mode: NEAREST rounding: CEIL } }
layer { type: "Upsample" bottom: "x" upsample_param { scale: 2 } }
layer { type: "Upsample" bottom: "x" bottom: "same" upsample_param { upsample_h: 7 upsample_w: 8 } }
layer { type: "ROIPooling" bottom: "x" bottom: "regions"
        roi_pooling_param { pooled_h: 2 pooled_w: 3 spatial_scale: 2 } }
layer { type: "PSROIPooling" bottom: "x" bottom: "regions"
        psroi_pooling_param { output_dim: 1 group_size: 2 spatial_scale: 2 } }
layer { type: "BoxAnnotatorOHEM" bottom: "regions" bottom: "label" bottom: "label" bottom: "flags"
        top: "a" top: "b" box_annotator_ohem_param { roi_per_img: 1 ignore_label: -1 } }
layer { name: "forward" type: "SmoothL1Loss" bottom: "x" bottom: "same" bottom: "same"
        smooth_l1_loss_param { sigma: 3 } }
layer { name: "forward" type: "SmoothL1LossOHEM" bottom: "x" bottom: "same" top: "a" top: "b"
        loss_weight: [1, 0] loss_param { normalization: PRE_FIXED pre_fixed_normalizer: 2 } }
layer { name: "forward" type: "SoftmaxWithLossOHEM" bottom: "x" bottom: "map"
        top: "a" top: "b" top: "c" loss_weight: [1, 0, 0]
        loss_param { weight_by_label_freqs: true class_weighting: [1, 2, 3, 4] } }
layer { name: "forward" type: "L1Loss" bottom: "x" bottom: "same" }
layer { name: "forward" type: "CenterLoss" bottom: "x" bottom: "label"
        center_loss_param { num_output: 2 axis: 1 } }
layer { name: "forward" type: "PriorBox" bottom: "x" bottom: "same" prior_box_param {
  min_size: 2 max_size: 4 aspect_ratio: 2 variance: 0.1 step: 1 clip: true } }
layer { type: "MultiBoxLoss" bottom: "offsets" bottom: "scores" bottom: "priors" bottom: "objects"
        multibox_loss_param { num_classes: 2 code_type: CORNER mining_type: MAX_NEGATIVE
                              conf_loss_type: SOFTMAX nms_param { top_k: 2 } } }
layer { type: "DetectionOutput" bottom: "offsets" bottom: "scores" bottom: "priors"
        detection_output_param { num_classes: 2 keep_top_k: 2 code_type: CENTER_SIZE
                                 nms_param { top_k: 2 eta: 0.9 nms_threshold: 0.6 } } }
layer { type: "DetectionEvaluate" bottom: "found" bottom: "objects"
        detection_evaluate_param { num_classes: 2 name_size_file: "sizes.txt"
                                   resize_param { resize_mode: FIT_SMALL_SIZE height: 4 width: 4 } } }
layer { type: "Yolov3DetectionOutput" bottom: "six" yolov3_detection_output_param {
  num_classes: 1 num_box: 1 mask_group_num: 1 mask: 0 anchors_scale: 8 biases: [2, 3] } }
layer { type: "Proposal" bottom: "two" bottom: "x" bottom: "scores" top: "a" top: "b"
        proposal_param { ratio: 1 scale: 1 base_size: 2 feat_stride: 1 min_size: 0 post_nms_topn: 3 } }
layer { type: "AnnotatedData" top: "x" top: "y" data_param { source: "scenes" backend: LMDB batch_size: 2 }
        transform_param { resize_param { height: 6 width: 5 interp_mode: CUBIC resize_mode: WARP }
                          expand_param { max_expand_ratio: 2 } emit_constraint { emit_type: CENTER }
                          distort_param { hue_prob: 1 hue_delta: 9 } }
        annotated_data_param { batch_sampler { max_sample: 1 max_trials: 3 sampler { min_scale: 0.5 }
                                               sample_constraint { min_jaccard_overlap: 0.1 } } } }
)";

}  // namespace caffe::fuzz

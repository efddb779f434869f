#include "caffe/test/support/layer_recipes.hpp"

#include <vector>

namespace caffe {

std::span<const LayerRecipe> LayerRecipes() {
  using enum LayerRecipe::Result;
  // Leaves a region for each item in $b, whose image and corners follow from its label.
  const std::string regions =
      "type: 'Reshape' bottom: 'label' top: '$a' reshape_param { shape { dim: [0, 1] } } "
      "propagate_down: false | "
      "type: 'Power' bottom: '$a' top: '$y0' power_param { scale: 2 shift: 3 } | "
      "type: 'Concat' bottom: ['$a', '$a', '$a', '$y0', '$y0'] top: '$b' | ";
  const auto recurrent = [](const std::string& type) -> LayerRecipe {
    return {
        "type: 'Reduction' bottom: '$x' top: '$a' reduction_param { axis: 2 operation: MEAN } | "
        "type: 'Reshape' bottom: '$a' top: '$b' reshape_param { shape { dim: [0, 1, -1] } } | "
        "type: 'Threshold' bottom: 'label' top: '$y0' propagate_down: false | "
        "type: 'Reshape' bottom: '$y0' top: '$y1' reshape_param { shape { dim: [0, 1] } } | "
        "type: '" +
        type +
        "' bottom: '$b' bottom: '$y1' top: '$d' recurrent_param { num_output: $c } "
        "propagate_down: [true, false] | "
        "type: 'Flatten' bottom: '$d' top: '$y2' | "
        "type: 'Bias' bottom: '$x' bottom: '$y2' top: '$y' bias_param { axis: 0 }"};
  };
  static const std::vector<LayerRecipe> recipes = {
      {"type: 'BNLL' bottom: '$x' top: '$y'"},
      {"type: 'Sigmoid' bottom: '$x' top: '$y'"},
      {"type: 'Softmax' bottom: '$x' top: '$y'"},
      {"type: 'Swish' bottom: '$x' top: '$y'"},
      {"type: 'TanH' bottom: '$x' top: '$y'"},
      {"type: 'ELU' bottom: '$x' top: '$y'"},
      {"type: 'AbsVal' bottom: '$x' top: '$y'", kSameShape, true},
      {"type: 'PReLU' bottom: '$x' top: '$y'", kSameShape, true},
      {"type: 'ReLU6' bottom: '$x' top: '$y'", kSameShape, true},
      {"type: 'Clip' bottom: '$x' top: '$y' clip_param { min: -0.7 max: 0.9 }", kSameShape, true},
      {"type: 'TanH' bottom: '$x' top: '$a' | "
       "type: 'Exp' bottom: '$a' top: '$b' | "
       "type: 'Log' bottom: '$b' top: '$d' log_param { shift: 1 } | "
       "type: 'Power' bottom: '$d' top: '$y' power_param { power: 1.5 shift: 0.5 }"},
      {"type: 'Formula' bottom: '$x' top: '$y' formula_param { expression: 'a * x * "
       "tanh(softplus(x))' parameter { name: 'a' } }"},
      {"type: 'GELU' bottom: '$x' top: '$a' | "
       "type: 'Mish' bottom: '$a' top: '$b' | "
       "type: 'DropPath' bottom: '$b' top: '$y' drop_path_param { ratio: 0.25 }"},
      {"type: 'HardSigmoid' bottom: '$x' top: '$a' | "
       "type: 'HardSwish' bottom: '$x' top: '$b' | "
       "type: 'Eltwise' bottom: '$a' bottom: '$b' top: '$y'",
       kSameShape, true},
      {"type: 'LayerNorm' bottom: '$x' top: '$y' layer_norm_param { axis: 1 eps: 0.3 }"},
      {"type: 'GroupNorm' bottom: '$x' top: '$y' group_norm_param { group: 1 eps: 0.3 }"},
      {"type: 'Reverse' bottom: '$x' top: '$a' reverse_param { axis: 2 } | "
       "type: 'MatMul' bottom: '$a' bottom: '$x' top: '$b' mat_mul_param { transpose_b: true } | "
       "type: 'Softmax' bottom: '$b' top: '$d' softmax_param { axis: -1 } | "
       "type: 'MatMul' bottom: '$d' bottom: '$x' top: '$y'"},
      {"type: 'Permute' bottom: '$x' top: '$a' permute_param { order: [0, 2, 3, 1] } | "
       "type: 'RMSNorm' bottom: '$a' top: '$b' rms_norm_param { eps: 0.3 } | "
       "type: 'InnerProduct' bottom: '$b' top: '$d' inner_product_param { num_output: 48 axis: 3 } "
       "| "
       "type: 'Attention' bottom: '$d' top: '$y0' attention_param { heads: 2 window: 3 shift: 1 "
       "relative_position_bias: true } | "
       "type: 'InnerProduct' bottom: '$y0' top: '$y1' inner_product_param { num_output: $c axis: 3 "
       "} | "
       "type: 'Scale' bottom: '$y1' top: '$y1' scale_param { axis: 3 } | "
       "type: 'Eltwise' bottom: '$a' bottom: '$y1' top: '$y2' | "
       "type: 'Permute' bottom: '$y2' top: '$y' permute_param { order: [0, 3, 1, 2] }"},
      {"type: 'MVN' bottom: '$x' top: '$y' mvn_param { eps: 0.3 }"},
      {"type: 'Normalize' bottom: '$x' top: '$y' norm_param { across_spatial: false eps: 0.1 }"},
      {"type: 'BN' bottom: '$x' top: '$y' bn_param { eps: 0.1 }"},
      {"type: 'Pooling' bottom: '$x' top: '$a' pooling_param { pool: AVE global_pooling: true } | "
       "type: 'Axpy' bottom: '$a' bottom: '$x' bottom: '$x' top: '$y'"},
      {"type: 'Threshold' bottom: '$x' top: '$a' threshold_param { threshold: 0.1234 } "
       "propagate_down: false | "
       "type: 'Eltwise' bottom: '$x' bottom: '$a' top: '$y' propagate_down: [true, false]",
       kSameShape, true},
      {"type: 'ArgMax' bottom: '$x' top: '$a' argmax_param { axis: 1 } propagate_down: false | "
       "type: 'Silence' bottom: '$a' | "
       "type: 'Split' bottom: '$x' top: '$y'",
       kSameShape, true},
      {"type: 'Tile' bottom: '$x' top: '$a' tile_param { tiles: 2 } | "
       "type: 'ShuffleChannel' bottom: '$a' top: '$y' shuffle_channel_param { group: 2 }",
       kTwiceTheChannels},
      {"type: 'Permute' bottom: '$x' top: '$y' permute_param { order: [0, 1, 3, 2] }", kOtherSize},
      {"type: 'Deconvolution' bottom: '$x' top: '$a' convolution_param { num_output: $c "
       "kernel_size: 4 stride: 2 } | "
       "type: 'Crop' bottom: '$a' bottom: '$x' top: '$y' crop_param { offset: 1 }"},
      {"type: 'ConvolutionDepthwise' bottom: '$x' top: '$y' convolution_param { num_output: $c "
       "group: $c kernel_size: 5 pad: 2 }"},
      {"type: 'DepthwiseConvolution' bottom: '$x' top: '$y' convolution_param { num_output: $c "
       "group: $c kernel_size: 5 pad: 2 }"},
      {"type: 'Reshape' bottom: '$x' top: '$a' reshape_param { axis: 2 num_axes: 0 shape { dim: 1 "
       "} } | "
       "type: 'NdConvolution' bottom: '$a' top: '$b' convolution_param { num_output: $c "
       "kernel_shape { dim: [3, 3, 3] } pad_shape { dim: [1, 1, 1] } stride_shape { dim: [1, 1, 1] "
       "} } | "
       "type: 'NdPooling' bottom: '$b' top: '$d' pooling_param { pool: AVE kernel_shape { dim: [1, "
       "1, 1] } stride_shape { dim: [1, 1, 1] } } | "
       "type: 'Flatten' bottom: '$d' top: '$y' flatten_param { axis: 1 end_axis: 2 }"},
      {"type: 'Im2col' bottom: '$x' top: '$a' convolution_param { kernel_size: 3 pad: 1 } | "
       "type: 'Convolution' bottom: '$a' top: '$y' convolution_param { num_output: $c kernel_size: "
       "1 }"},
      {"type: 'Interp' bottom: '$x' top: '$y' interp_param { zoom_factor: 2 }", kOtherSize},
      {"type: 'Interpolate' bottom: '$x' top: '$y' interpolate_param { scale: 1.5 mode: CUBIC }",
       kOtherSize},
      {"type: 'Upsample' bottom: '$x' top: '$a' upsample_param { scale: 2 } | "
       "type: 'Tile' bottom: '$a' top: '$b' tile_param { tiles: 4 } | "
       "type: 'Reorg' bottom: '$b' top: '$d' reorg_param { stride: 2 } | "
       "type: 'Convolution' bottom: '$d' top: '$y' convolution_param { num_output: $c kernel_size: "
       "1 }"},
      {"type: 'SPP' bottom: '$x' top: '$a' spp_param { pyramid_height: 1 pool: AVE } | "
       "type: 'InnerProduct' bottom: '$a' top: '$b' inner_product_param { num_output: $c } | "
       "type: 'Bias' bottom: '$x' bottom: '$b' top: '$y' bias_param { axis: 0 }"},
      {"type: 'Reduction' bottom: '$x' top: '$a' reduction_param { axis: 2 operation: MEAN } | "
       "type: 'Bias' bottom: '$x' bottom: '$a' top: '$y' bias_param { axis: 0 }"},
      {"type: 'Embed' bottom: 'label' top: '$a' embed_param { input_dim: 3 num_output: $c } "
       "propagate_down: false | "
       "type: 'Bias' bottom: '$x' bottom: '$a' top: '$y' bias_param { axis: 0 }"},
      {"type: 'BatchReindex' bottom: '$x' bottom: 'label' top: '$y' propagate_down: [true, false]"},
      {regions + "type: 'ROIPooling' bottom: '$x' bottom: '$b' top: '$y' "
                 "roi_pooling_param { pooled_h: 3 pooled_w: 4 } propagate_down: [true, false]",
       kOtherSize, true},
      {regions + "type: 'Tile' bottom: '$x' top: '$d' tile_param { tiles: 9 } | "
                 "type: 'PSROIPooling' bottom: '$d' bottom: '$b' top: '$y' psroi_pooling_param { "
                 "spatial_scale: 1 output_dim: $c group_size: 3 } propagate_down: [true, false]",
       kOtherSize},
      {"type: 'PriorBox' bottom: '$x' bottom: 'data' top: '$a' prior_box_param { min_size: 2 } "
       "propagate_down: [false, false] | "
       "type: 'Reduction' bottom: '$a' top: '$b' reduction_param { operation: MEAN } | "
       "type: 'Scale' bottom: '$x' bottom: '$b' top: '$y' propagate_down: [true, false]"},
      {"type: 'Filter' bottom: '$x' bottom: 'label' top: '$a' propagate_down: [true, false] | "
       "type: 'Reduction' bottom: '$a' top: '$y' reduction_param { operation: SUMSQ } "
       "loss_weight: 0.05",
       kLoss},
      {"type: 'Parameter' top: '$a' parameter_param { shape { dim: $c } } | "
       "type: 'DummyData' top: '$b' dummy_data_param { shape { dim: $c } data_filler { value: 0.5 "
       "} } | "
       "type: 'Eltwise' bottom: '$a' bottom: '$b' top: '$d' | "
       "type: 'Scale' bottom: '$x' bottom: '$d' top: '$y'"},
      recurrent("GRU"),
      recurrent("LSTM"),
      recurrent("RNN"),
      {"type: 'Reduction' bottom: '$x' top: '$a' reduction_param { axis: 2 operation: MEAN } | "
       "type: 'Reshape' bottom: '$a' top: '$b' reshape_param { shape { dim: [1, -1, $c] } } | "
       "type: 'Tile' bottom: '$b' top: '$d' tile_param { axis: 2 tiles: 4 } | "
       "type: 'Threshold' bottom: 'label' top: '$y0' propagate_down: false | "
       "type: 'Reshape' bottom: '$y0' top: '$y1' reshape_param { shape { dim: [1, -1] } } | "
       "type: 'LSTMUnit' bottom: '$b' bottom: '$d' bottom: '$y1' top: '$y2' top: '$y3' "
       "propagate_down: [true, true, false] | "
       "type: 'Eltwise' bottom: '$y2' bottom: '$y3' top: '$y4' | "
       "type: 'Reshape' bottom: '$y4' top: '$y5' reshape_param { shape { dim: [-1, $c] } } | "
       "type: 'Bias' bottom: '$x' bottom: '$y5' top: '$y' bias_param { axis: 0 }"},
      {"type: 'TanH' bottom: '$x' top: '$a' | "
       "type: 'EuclideanLoss' bottom: '$x' bottom: '$a' top: '$y' loss_weight: 0.05",
       kLoss},
      {"type: 'Sigmoid' bottom: '$x' top: '$a' | "
       "type: 'L1Loss' bottom: '$x' bottom: '$a' top: '$y' loss_weight: 0.05",
       kLoss, true},
      {"type: 'Sigmoid' bottom: '$x' top: '$a' | "
       "type: 'SmoothL1Loss' bottom: '$x' bottom: '$a' top: '$y' loss_weight: 0.05",
       kLoss},
      {"type: 'Sigmoid' bottom: '$x' top: '$a' | "
       "type: 'SmoothL1LossOHEM' bottom: '$x' bottom: '$a' top: '$y' loss_weight: 0.05",
       kLoss},
      {"type: 'Sigmoid' bottom: '$x' top: '$a' | "
       "type: 'SigmoidCrossEntropyLoss' bottom: '$x' bottom: '$a' top: '$y' loss_weight: 0.05 "
       "propagate_down: [true, false]",
       kLoss},
      {"type: 'Pooling' bottom: '$x' top: '$a' pooling_param { pool: AVE global_pooling: true } | "
       "type: 'InnerProduct' bottom: '$a' top: '$b' inner_product_param { num_output: 3 } | "
       "type: 'HingeLoss' bottom: '$b' bottom: 'label' top: '$y' hinge_loss_param { norm: L2 }",
       kLoss},
      {"type: 'Pooling' bottom: '$x' top: '$a' pooling_param { pool: AVE global_pooling: true } | "
       "type: 'InnerProduct' bottom: '$a' top: '$b' inner_product_param { num_output: 3 } | "
       "type: 'Softmax' bottom: '$b' top: '$d' | "
       "type: 'MultinomialLogisticLoss' bottom: '$d' bottom: 'label' top: '$y'",
       kLoss},
      {"type: 'Pooling' bottom: '$x' top: '$a' pooling_param { pool: AVE global_pooling: true } | "
       "type: 'InnerProduct' bottom: '$a' top: '$b' inner_product_param { num_output: 3 } | "
       "type: 'DummyData' top: '$d' dummy_data_param { shape { dim: [1, 1, 3, 3] } data_filler { "
       "value: 0.5 } } | "
       "type: 'InfogainLoss' bottom: '$b' bottom: 'label' bottom: '$d' top: '$y' propagate_down: "
       "[true, false, false]",
       kLoss},
      {"type: 'Pooling' bottom: '$x' top: '$a' pooling_param { pool: AVE global_pooling: true } | "
       "type: 'InnerProduct' bottom: '$a' top: '$b' inner_product_param { num_output: 3 } | "
       "type: 'SoftmaxWithLossOHEM' bottom: '$b' bottom: 'label' top: '$y'",
       kLoss},
      {"type: 'Pooling' bottom: '$x' top: '$a' pooling_param { pool: AVE global_pooling: true } | "
       "type: 'InnerProduct' bottom: '$a' top: '$b' inner_product_param { num_output: 3 } | "
       "type: 'CenterLoss' bottom: '$b' bottom: 'label' top: '$y' center_loss_param { num_output: "
       "3 } loss_weight: 1",
       kLoss},
      {"type: 'Pooling' bottom: '$x' top: '$a' pooling_param { pool: AVE global_pooling: true } | "
       "type: 'InnerProduct' bottom: '$a' top: '$b' inner_product_param { num_output: 3 } | "
       "type: 'TanH' bottom: '$b' top: '$d' | "
       "type: 'ContrastiveLoss' bottom: '$b' bottom: '$d' bottom: 'label' top: '$y'",
       kLoss, true},
  };
  return recipes;
}

}  // namespace caffe

#include "caffe/format/proto/fork_names.hpp"

#include "caffe/error.hpp"

namespace caffe::core {
namespace {

constexpr const char* kPortIt =
    "write it as a Python layer, or build the fork's source as a plugin";
constexpr const char* kFeedIt = "feed the net from a Python or HDF5Data layer";
constexpr const char* kUseRandomCrop = "use random_resized_crop";

/// Lists have spaces between their names.
struct ForkLayers {
  const char* types;
  const char* settings;
  const char* v1_types;
  const char* fork;
  const char* advice = kPortIt;
};

constexpr ForkLayers kForkLayers[] = {
    {"YoloDetectionOutput YoloSeg AssistedExcitation SegmentationEvaluate",
     "yolo_detection_output_param yolo_seg_param segmentation_evaluate_param", "",
     "eric612/MobileNet-YOLO"},
    {"LaneData", "", "", "eric612/MobileNet-YOLO", kFeedIt},
    {"RegionLoss EvalDetection", "region_loss_param eval_detection_param", "", "intel/caffe"},
    {"MultiStageMeanfield", "multi_stage_meanfield_param", "MULTI_STAGE_MEANFIELD",
     "nathanin/caffe-segnet-crf"},
    {"VideoData", "video_data_param", "", "chuckcho/video-caffe, yjxiong/caffe and others",
     kFeedIt},
    {"MatWrite MatRead", "mat_write_param mat_read_param", "MAT_READ", "hszhao/PSPNet and DeepLab",
     "use HDF5Output and HDF5Data"},
    {"DenseCRF", "dense_crf_param", "DENSE_CRF", "hszhao/PSPNet and DeepLab"},
    {"", "padding_param", "PADDING", "DeepLab", "set pad in the next layer"},
    {"", "", "CROP", "s9xie/hed", R"(write it as a `layer` of type "AutoCrop")"},
    {"DetectNetTransformation", "detectnet_groundtruth_param detectnet_augmentation_param", "",
     "NVIDIA/caffe"},
    {"TRT", "trt_param", "", "NVIDIA/caffe",
     "remove it; `caffe export` writes a model for TensorRT"},
    {"SeLu", "", "", "soeaver/py-RFCN-priv",
     "use ELU with an alpha of 1.67326, then Power with a scale of 1.0507"},
    {"SeLuDropout", "selu_dropout_param", "", "soeaver/py-RFCN-priv"},
    {"SoftmaxCrossEntropyLoss ImageDataModify ColorConv FlowWarp SplitData CropCenter",
     "image_data_modify_param color_conv_param split_data_param crop_center_param", "",
     "another fork of Caffe"},
};

struct ForkFields {
  const char* message;
  const char* fields;
  const char* fork;
  const char* advice;
};

constexpr ForkFields kRefusedFields[] = {
    {"NetParameter", "bn_stats_batch_size", "intel/caffe",
     "lower batch_size to it and raise iter_size, or remove it for statistics of the whole batch"},
    {"LayerParameter", "quantization_param", "intel/caffe",
     "remove it to run the layer without quantising"},
    {"LayerParameter", "forward_type backward_type forward_math backward_math", "NVIDIA/caffe",
     "a layer cannot have its own DOUBLE or integer type, so remove it"},
    {"LossParameter", "weight_source", "DeepLab", "use weight_by_label_freqs and class_weighting"},
    {"SegAccuracyParameter", "reset", "hszhao/PSPNet",
     "use MeanIoU, which adds up all batches of a test"},
    {"BatchNormParameter", "filler use_weight_bias bias_term", "intel/caffe",
     "set that in the Scale layer that follows"},
    {"BNParameter", "var_eps decay moving_average", "other forks of Caffe",
     "use slope_filler, bias_filler, eps, and a momentum of 1 - decay"},
    {"ConvolutionParameter", "hole_h hole_w dilation_h dilation_w", "DeepLab and yjxiong/caffe",
     "give dilation once for each axis"},
    {"PoolingParameter", "avg_include_pad", "intel/caffe",
     "remove it if it is true: a mean here always counts the padding"},
    {"ImageDataParameter", "has_label max_labels", "DeepLab",
     "give each line a label, or set label_count"},
    {"ImageDataParameter", "short_side min_height min_width",
     "NVIDIA/caffe and LisaAnne/lisa-caffe-public", "use resize_shorter in transform_param"},
    {"TransformationParameter", "random_resize_param random_aspect_ratio_param", "intel/caffe",
     "use img_rand_resize_lower and img_rand_resize_upper, or random_resized_crop"},
    {"TransformationParameter", "fix_crop more_fix_crop multi_scale scale_ratios max_distort",
     "yjxiong/caffe", kUseRandomCrop},
    {"TransformationParameter", "is_flow flow", "yjxiong/caffe and LisaAnne/lisa-caffe-public",
     "it negates mirrored optical flow, so remove it together with mirror"},
    {"TransformationParameter", "interpolation_algo_down interpolation_algo_up", "NVIDIA/caffe",
     "remove it to resize bilinearly"},
    {"TransformationParameter", "random_seed", "NVIDIA/caffe", "use the solver's random_seed"},
    {"SolverParameter", "larc_turbo", "NVIDIA/caffe", "remove it for plain larc"},
    {"SolverParameter", "weight_decay_policy weight_decay_power", "NVIDIA/caffe",
     "remove it for a fixed weight_decay"},
    {"SolverParameter", "plateau_winsize", "weiliu89/caffe and sanghoon/caffe",
     "use plateau_patience, which counts tests, and snapshot_best"},
    {"SolverParameter", "stepearly", "another fork of Caffe", R"(use lr_policy "multistep")"},
};

std::string AdviceOnLayers(const char* ForkLayers::*list, std::string_view name) {
  for (const ForkLayers& row : kForkLayers) {
    if (!IsListedIn(row.*list, name)) continue;
    return Text("; it belongs to a layer from ", row.fork, " that Doppio lacks: ", row.advice);
  }
  return "";
}

}  // namespace

bool IsListedIn(std::string_view words, std::string_view word) {
  while (!words.empty()) {
    const size_t size = std::min(words.find(' '), words.size());
    if (words.substr(0, size) == word) return true;
    words.remove_prefix(std::min(size + 1, words.size()));
  }
  return false;
}

std::string AdviceOnForkLayer(std::string_view type) {
  return AdviceOnLayers(&ForkLayers::types, type);
}

std::string AdviceOnForkV1Type(std::string_view value) {
  return AdviceOnLayers(&ForkLayers::v1_types, value);
}

std::string AdviceOnForkField(std::string_view message, std::string_view field) {
  for (const ForkFields& row : kRefusedFields) {
    if (row.message != message || !IsListedIn(row.fields, field)) continue;
    return Text("; it comes from ", row.fork, ", where it changes results: ", row.advice);
  }
  return message.ends_with("LayerParameter") ? AdviceOnLayers(&ForkLayers::settings, field) : "";
}

}  // namespace caffe::core

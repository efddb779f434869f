#include "caffe/net/net_checks.hpp"

#include "caffe/base/limits.hpp"
#include "caffe/base/suggest.hpp"
#include "caffe/common.hpp"
#include "caffe/format/proto/whole_schema.hpp"

namespace caffe::core {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

void RejectNan(const Message& message) {
  if (message.GetDescriptor() == BlobProto::descriptor()) return;
  const auto& in = *message.GetReflection();
  for (const FieldDescriptor* field : FieldsSetIn(message)) {
    const bool listed = field->is_repeated();
    for (int i = 0; i < (listed ? in.FieldSize(message, field) : 1); ++i) {
      if (field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE) {
        RejectNan(listed ? in.GetRepeatedMessage(message, field, i)
                         : in.GetMessage(message, field));
      } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_FLOAT &&
                 std::isnan(listed ? in.GetRepeatedFloat(message, field, i)
                                   : in.GetFloat(message, field))) {
        throw Error(field->name(), " is nan; it must be a number");
      }
    }
  }
}

/// Whether a built-in layer of `type` reads `field`, which ends in "_param".
bool ReadsSettings(const string& type, string field) {
  static const set<pair<string, string>> kBorrowed = {{"AutoCrop", "crop_param"},
                                                      {"CTCGreedyDecoder", "ctc_decoder_param"},
                                                      {"ConvolutionDepthwise", "convolution_param"},
                                                      {"Deconvolution", "convolution_param"},
                                                      {"DepthwiseConvolution", "convolution_param"},
                                                      {"DiceLoss", "softmax_param"},
                                                      {"Im2col", "convolution_param"},
                                                      {"Input", "image_data_param"},
                                                      {"Input", "transform_param"},
                                                      {"MeanIoU", "accuracy_param"},
                                                      {"NdConvolution", "convolution_param"},
                                                      {"NdPooling", "pooling_param"},
                                                      {"Normalize", "norm_param"},
                                                      {"ReLU6", "relu_param"},
                                                      {"SmoothL1LossOHEM", "smooth_l1_loss_param"},
                                                      {"SoftmaxWithLoss", "softmax_param"},
                                                      {"SoftmaxWithLossOHEM", "softmax_param"}};
  if (field == "loss_param") return type.ends_with("Loss") || type.ends_with("LossOHEM");
  if (field == "recurrent_param") return type == "LSTM" || type == "RNN" || type == "GRU";
  if (kBorrowed.contains({type, field})) return true;
  std::erase(field, '_');
  return std::ranges::equal(field, type + "param", {}, {},
                            [](unsigned char c) { return std::tolower(c); });
}

void WarnOfMisspeltStages(const NetParameter& net) {
  set<string> named;
  for (const LayerParameter& layer : net.layer()) {
    for (const auto* rules : {&layer.include(), &layer.exclude()}) {
      for (const NetStateRule& rule : *rules) {
        named.insert(rule.stage().begin(), rule.stage().end());
        named.insert(rule.not_stage().begin(), rule.not_stage().end());
      }
    }
  }
  const vector<string> known(named.begin(), named.end());
  for (const string& stage : net.state().stage()) {
    const string hint = named.contains(stage) ? "" : Suggestion(stage, known);
    LOG_IF(WARNING, !hint.empty() && Caffe::root_solver())
        << "No layer names the stage \"" << stage << '"' << hint;
  }
}

}  // namespace

void CheckNet(const NetParameter& net) {
  if (net.layer_size() > kMostLayers) {
    throw Error("the net has ", net.layer_size(), " layers; the limit is ", kMostLayers);
  }
  if (net.state().stage_size() > kMostStages) {
    throw Error("the net's state has ", net.state().stage_size(), " stages; the limit is ",
                kMostStages);
  }
  WarnOfMisspeltStages(net);
}

void CheckLayer(const LayerParameter& layer) {
  const auto check_length = [](const char* field, const string& name) {
    if (name.size() <= kLongestName) return;
    throw Error("its ", field, " has ", name.size(), " bytes; the limit is ", kLongestName);
  };
  check_length("name", layer.name());
  for (const string& top : layer.top()) check_length("top's name", top);
  RejectNan(layer);
}

bool AsksForFp16(const NetParameter& net) {
  const NetParameter::Type forward = net.default_forward_type(),
                           backward = net.default_backward_type();
  if (forward == NetParameter::DOUBLE || backward == NetParameter::DOUBLE) {
    throw NetError(
        "NVCaffe's default_forward_type or default_backward_type is DOUBLE; remove it, and for "
        "doubles use Net<double> in C++");
  }
  if (forward == NetParameter::FLOAT && backward == NetParameter::FLOAT) return false;
  const bool asks =
      forward == NetParameter::FLOAT16 && (backward == forward || net.state().phase() == TEST);
  if (!Caffe::root_solver()) return asks;
  LOG_IF(WARNING, !asks) << "default_forward_type and default_backward_type differ, and are "
                            "ignored: a net has one precision. --precision=fp16 chooses it";
  LOG_IF(WARNING, asks && Caffe::mode() == Caffe::CPU)
      << "default_forward_type: FLOAT16 is ignored on the CPU, which has no fp16";
  LOG_IF(INFO, asks && Caffe::mode() == Caffe::GPU)
      << "default_forward_type is FLOAT16: the net runs in fp16, unless a precision has been "
         "chosen";
  return asks;
}

void WarnOfForeignSettings(const LayerParameter& layer, const string& site) {
  vector<string> names = AddedFieldsIn(layer);
  for (const FieldDescriptor* field : FieldsSetIn(layer)) names.emplace_back(field->name());
  for (const string& name : names) {
    LOG_IF(WARNING,
           name.ends_with("_param") && !ReadsSettings(layer.type(), name) && Caffe::root_solver())
        << site << ": " << name << " means nothing to a layer of this type, and is ignored";
  }
}

}  // namespace caffe::core

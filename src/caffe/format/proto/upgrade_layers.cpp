// The two older forms of a layer. Most fields kept their names, so they are moved by reflection.
#include <google/protobuf/text_format.h>

#include <algorithm>

#include "caffe/common.hpp"
#include "caffe/format/proto/whole_schema.hpp"
#include "caffe/util/upgrade_proto.hpp"

namespace caffe {
namespace {

using core::FieldsSetIn;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::TextFormat;
using V1 = V1LayerParameter;

struct OldType {
  V1::LayerType v1;
  const char* current;
  /// The name in V0, if it had the type, and the V1 message that takes its settings.
  std::string_view v0{};
  const char* settings = nullptr;
};

constexpr OldType kOldTypes[] = {
    {V1::NONE, ""},
    {V1::ABSVAL, "AbsVal"},
    {V1::ACCURACY, "Accuracy", "accuracy"},
    {V1::ARGMAX, "ArgMax"},
    {V1::BNLL, "BNLL", "bnll"},
    {V1::CONCAT, "Concat", "concat", "concat_param"},
    {V1::CONTRASTIVE_LOSS, "ContrastiveLoss"},
    {V1::CONVOLUTION, "Convolution", "conv", "convolution_param"},
    {V1::DATA, "Data", "data", "data_param"},
    {V1::DECONVOLUTION, "Deconvolution"},
    {V1::DROPOUT, "Dropout", "dropout", "dropout_param"},
    {V1::DUMMY_DATA, "DummyData"},
    {V1::ELTWISE, "Eltwise"},
    {V1::EUCLIDEAN_LOSS, "EuclideanLoss", "euclidean_loss"},
    {V1::EXP, "Exp"},
    {V1::FLATTEN, "Flatten", "flatten"},
    {V1::HDF5_DATA, "HDF5Data", "hdf5_data", "hdf5_data_param"},
    {V1::HDF5_OUTPUT, "HDF5Output", "hdf5_output"},
    {V1::HINGE_LOSS, "HingeLoss"},
    {V1::IM2COL, "Im2col", "im2col", "convolution_param"},
    {V1::IMAGE_DATA, "ImageData", "images", "image_data_param"},
    {V1::IMAGE_SEG_DATA, "ImageSegData"},
    {V1::INFOGAIN_LOSS, "InfogainLoss", "infogain_loss", "infogain_loss_param"},
    {V1::INNER_PRODUCT, "InnerProduct", "innerproduct", "inner_product_param"},
    {V1::INTERP, "Interp"},
    {V1::LRN, "LRN", "lrn", "lrn_param"},
    {V1::MAT_WRITE, "MatWrite"},
    {V1::MEMORY_DATA, "MemoryData"},
    {V1::MULTINOMIAL_LOGISTIC_LOSS, "MultinomialLogisticLoss", "multinomial_logistic_loss"},
    {V1::MVN, "MVN"},
    {V1::POOLING, "Pooling", "pool", "pooling_param"},
    {V1::POWER, "Power"},
    {V1::RELU, "ReLU", "relu"},
    {V1::SEG_ACCURACY, "SegAccuracy"},
    {V1::SIGMOID, "Sigmoid", "sigmoid"},
    {V1::SIGMOID_CROSS_ENTROPY_LOSS, "SigmoidCrossEntropyLoss"},
    {V1::SILENCE, "Silence"},
    {V1::SLICE, "Slice"},
    {V1::SOFTMAX, "Softmax", "softmax"},
    {V1::SOFTMAX_LOSS, "SoftmaxWithLoss", "softmax_loss"},
    {V1::SPLIT, "Split", "split"},
    {V1::TANH, "TanH", "tanh"},
    {V1::THRESHOLD, "Threshold"},
    {V1::WINDOW_DATA, "WindowData", "window_data", "window_data_param"},
};

const OldType& FindV0Type(const string& name) {
  for (const OldType& type : kOldTypes) {
    if (!name.empty() && type.v0 == name) return type;
  }
  throw Error("\"", name, "\" is not a layer type of the V0 format");
}

string RenamedV0Field(const string& name) {
  static const map<string, string> kRenamed = {
      {"batchsize", "batch_size"},   {"biasterm", "bias_term"}, {"cropsize", "crop_size"},
      {"kernelsize", "kernel_size"}, {"meanfile", "mean_file"}, {"shuffle_images", "shuffle"}};
  if (name.starts_with("det_")) return name.substr(std::strlen("det_"));
  const auto found = kRenamed.find(name);
  return found != kRenamed.end() ? found->second : name;
}

/// Null for Doppio's own fields too, whose names may mean something else in an old net.
const FieldDescriptor* FindBvlcField(const google::protobuf::Descriptor& message,
                                     const string& name) {
  constexpr int kFirstOwnNumber = 30000;
  const FieldDescriptor* field = message.FindFieldByName(name);
  return field != nullptr && field->number() < kFirstOwnNumber ? field : nullptr;
}

/// Copies a field into the one called `name` in `to`, which has its type but may be repeated.
/// Returns false if there is none.
bool CopyFieldAs(const Message& from, const FieldDescriptor* field, const string& name,
                 Message* to) {
  const FieldDescriptor* target = FindBvlcField(*to->GetDescriptor(), name);
  if (target == nullptr) return false;
  const auto& in = *from.GetReflection();
  const auto& out = *to->GetReflection();
  // V0 has signed sizes where V1 has unsigned ones.
  if (field->type() == field->TYPE_INT32 && target->type() == target->TYPE_UINT32) {
    if (in.GetInt32(from, field) < 0) throw Error(name, " is negative");
  } else if (target->cpp_type() != field->cpp_type()) {
    return false;
  }
  const bool listed = field->is_repeated();
  for (int i = 0; i < (listed ? in.FieldSize(from, field) : 1); ++i) {
    if (field->message_type() != nullptr) {
      (target->is_repeated() ? out.AddMessage(to, target) : out.MutableMessage(to, target))
          ->CopyFrom(listed ? in.GetRepeatedMessage(from, field, i) : in.GetMessage(from, field));
      continue;
    }
    string value;
    TextFormat::PrintFieldValueToString(from, field, listed ? i : -1, &value);
    if (!TextFormat::ParseFieldValueFromString(value, target, to)) return false;
  }
  return true;
}

bool MoveV0Setting(const V0LayerParameter& old, const FieldDescriptor* field, const char* settings,
                   V1* layer) {
  const string old_name(field->name());
  const string name = RenamedV0Field(old_name);
  if (CopyFieldAs(old, field, name, layer)) return true;
  if (FindBvlcField(*TransformationParameter::descriptor(), name) != nullptr) {
    return CopyFieldAs(old, field, name, layer->mutable_transform_param());
  }
  if (settings == nullptr) return false;
  const FieldDescriptor* home = V1::descriptor()->FindFieldByName(settings);
  return CopyFieldAs(old, field, name, V1::GetReflection()->MutableMessage(layer, home));
}

}  // namespace

V1::LayerType UpgradeV0LayerType(const string& type) { return FindV0Type(type).v1; }

const char* UpgradeV1LayerType(V1::LayerType type) {
  const OldType* found = std::ranges::find(kOldTypes, type, &OldType::v1);
  if (found == std::end(kOldTypes)) throw Error("V1 has no layer type ", static_cast<int>(type));
  return found->current;
}

bool UpgradeV0LayerParameter(const V1& v0, V1* v1) {
  V1 layer = v0;
  layer.clear_layer();
  bool complete = true;
  const V0LayerParameter& old = v0.layer();
  const OldType& type = old.has_type() ? FindV0Type(old.type()) : kOldTypes[0];
  if (old.has_type()) layer.set_type(type.v1);
  for (const FieldDescriptor* field : FieldsSetIn(old)) {
    if (field->name() == "type" || MoveV0Setting(old, field, type.settings, &layer)) continue;
    LOG(WARNING) << "layer \"" << old.name() << "\": " << field->name()
                 << " means nothing to a layer of type \"" << old.type() << "\", and is dropped";
    complete = false;
  }
  *v1 = std::move(layer);
  return complete;
}

bool UpgradeV1LayerParameter(const V1& v1, LayerParameter* layer) {
  if (v1.has_layer()) throw Error("it is in the V0 format; call UpgradeV0LayerParameter first");
  layer->Clear();
  // Fields without a counterpart of the same name and type are upgraded below.
  for (const FieldDescriptor* field : FieldsSetIn(v1)) {
    CopyFieldAs(v1, field, string(field->name()), layer);
  }
  if (v1.has_type()) layer->set_type(UpgradeV1LayerType(v1.type()));
  if (v1.has_interp_param()) *layer->mutable_interp_param() = v1.interp_param();
  if (v1.has_seg_accuracy_param()) *layer->mutable_seg_accuracy_param() = v1.seg_accuracy_param();
  if (v1.has_softmaxloss_param()) {
    layer->mutable_loss_param()->set_ignore_label(ImageDataParameter().ignore_label());
    layer->mutable_loss_param()->MergeFrom(v1.softmaxloss_param());
  }

  const int specs = std::max(
      {v1.param_size(), v1.blob_share_mode_size(), v1.blobs_lr_size(), v1.weight_decay_size()});
  for (int i = 0; i < specs; ++i) {
    ParamSpec& spec = *layer->add_param();
    if (i < v1.param_size()) spec.set_name(v1.param(i));
    if (i < v1.blobs_lr_size()) spec.set_lr_mult(v1.blobs_lr(i));
    if (i < v1.weight_decay_size()) spec.set_decay_mult(v1.weight_decay(i));
    if (i < v1.blob_share_mode_size()) {
      spec.set_share_mode(v1.blob_share_mode(i) == V1::STRICT ? ParamSpec::STRICT
                                                              : ParamSpec::PERMISSIVE);
    }
  }

  const bool complete = v1.unknown_fields().empty();
  LOG_IF(WARNING, !complete) << "layer \"" << v1.name()
                             << "\" has a type or fields from a fork of Caffe, which are dropped";
  return complete;
}

}  // namespace caffe

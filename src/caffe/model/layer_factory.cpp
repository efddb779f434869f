#include "caffe/layer_factory.hpp"

#include <mutex>

#include "caffe/base/registration.hpp"
#include "caffe/format/proto/fork_names.hpp"
#include "caffe/format/proto/whole_schema.hpp"
#include "caffe/layer.hpp"
#include "caffe/model/layer_origins.hpp"

namespace caffe {
namespace {

/// Upgrades, tools and users' files count on what these do, so nothing may replace them.
bool IsTypeOfBvlc(const string& type) {
  constexpr std::string_view kTypes =
      " AbsVal Accuracy ArgMax BNLL BatchNorm BatchReindex Bias Clip Concat ContrastiveLoss"
      " Convolution Crop Data Deconvolution Dropout DummyData ELU Eltwise Embed EuclideanLoss Exp"
      " Filter Flatten HDF5Data HDF5Output HingeLoss Im2col ImageData InfogainLoss InnerProduct"
      " Input LRN LSTM LSTMUnit Log MVN MemoryData MultinomialLogisticLoss PReLU Parameter Pooling"
      " Power Python RNN ReLU Reduction Reshape SPP Scale Sigmoid SigmoidCrossEntropyLoss Silence"
      " Slice Softmax SoftmaxWithLoss Split Swish TanH Threshold Tile WindowData ";
  return kTypes.find(' ' + type + ' ') != std::string_view::npos;
}

[[noreturn]] void FailAsTaken(const string& type) {
  throw Error("the layer type \"", type, "\" is registered twice",
              IsTypeOfBvlc(type) ? "; those of BVLC Caffe cannot be replaced" : "");
}

struct TypeOrigins {
  /// The types that the library's own classes serve.
  set<string> builtin;
  /// Those for which a user's has taken the place of one, and whether the log has said so.
  map<string, std::once_flag> replaced;
};

template <typename Dtype>
TypeOrigins& OriginsOfTypes() {
  static TypeOrigins origins;
  return origins;
}

}  // namespace

bool core::IsBuiltinLayerType(const string& type) {
  return OriginsOfTypes<float>().builtin.contains(type);
}

template <typename Dtype>
typename LayerRegistry<Dtype>::CreatorRegistry& LayerRegistry<Dtype>::Registry() {
  static CreatorRegistry creators;
  return creators;
}

template <typename Dtype>
void LayerRegistry<Dtype>::AddCreator(const string& type, Creator creator) {
  core::Register([&]() -> core::Undo {
    if (Registry().emplace(type, creator).second) return [type] { Registry().erase(type); };
    TypeOrigins& origins = OriginsOfTypes<Dtype>();
    if (IsTypeOfBvlc(type) || origins.builtin.erase(type) == 0) FailAsTaken(type);
    origins.replaced[type];
    return [&origins, type, builtin = std::exchange(Registry()[type], creator)] {
      Registry()[type] = builtin;
      origins.builtin.insert(type);
      origins.replaced.erase(type);
    };
  });
}

template <typename Dtype>
core::BuiltinRegisterer<Dtype>::BuiltinRegisterer(const char* type,
                                                  typename LayerRegistry<Dtype>::Creator creator) {
  TypeOrigins& origins = OriginsOfTypes<Dtype>();
  if (LayerRegistry<Dtype>::Registry().emplace(type, creator).second) {
    origins.builtin.insert(type);
    return;
  }
  if (IsTypeOfBvlc(type) || origins.builtin.contains(type)) FailAsTaken(type);
  origins.replaced[type];
}

template <typename Dtype>
vector<string> LayerRegistry<Dtype>::LayerTypeList() {
  vector<string> types;
  for (const auto& [type, creator] : Registry()) types.push_back(type);
  return types;
}

template <typename Dtype>
shared_ptr<Layer<Dtype>> LayerRegistry<Dtype>::CreateLayer(const LayerParameter& param) {
  const auto found = Registry().find(param.type());
  if (found == Registry().end()) {
    const string advice = core::AdviceOnForkLayer(param.type());
    throw Error("unknown layer type \"", param.type(), "\"",
                advice.empty() ? core::HintForUnregistered(param.type(), LayerTypeList()) : advice);
  }
  TypeOrigins& origins = OriginsOfTypes<Dtype>();
  if (const auto entry = origins.replaced.find(param.type()); entry != origins.replaced.end()) {
    std::call_once(entry->second, [&] {
      LOG_IF(WARNING, Caffe::root_solver())
          << "Your layer type \"" << param.type() << "\" is used in the place of Doppio's";
    });
  }
  core::RejectUnreadableFields(param, origins.builtin.contains(param.type()));
  return found->second(param);
}

INSTANTIATE_CLASS(LayerRegistry);
INSTANTIATE_CLASS(core::BuiltinRegisterer);

}  // namespace caffe

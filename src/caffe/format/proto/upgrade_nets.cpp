// The upgrade steps for whole nets and solvers, and their order.
#include <algorithm>

#include "caffe/common.hpp"
#include "caffe/util/upgrade_proto.hpp"

namespace caffe {
namespace {

/// An error in the `index`th of a net's `layers`.
class OldLayerError : public Error {
 public:
  OldLayerError(const NetParameter& net, int index, const string& cause)
      : Error("layer \"", net.layers(index).layer().name(), "\": ", cause), index(index) {}
  int index;
};

bool IsV0Padding(const V1LayerParameter& layer) { return layer.layer().type() == "padding"; }

/// Calls `visit` on each settings message of a V1 layer that once held its transformation.
template <typename Visit>
void ForDataSettings(V1LayerParameter& layer, Visit visit) {
  using V1 = V1LayerParameter;
  if (layer.type() == V1::DATA && layer.has_data_param()) visit(*layer.mutable_data_param());
  if (layer.type() == V1::IMAGE_DATA && layer.has_image_data_param()) {
    visit(*layer.mutable_image_data_param());
  }
  if (layer.type() == V1::WINDOW_DATA && layer.has_window_data_param()) {
    visit(*layer.mutable_window_data_param());
  }
}

bool HoldsTransformation(const auto& old) {
  return old.has_scale() || old.has_mean_file() || old.has_crop_size() || old.has_mirror();
}

bool LearnsItsStatistics(const LayerParameter& layer) {
  const auto learns = [](const ParamSpec& spec) {
    return spec.lr_mult() != 0 || spec.decay_mult() != 0;
  };
  return layer.type() == "BatchNorm" && layer.param_size() == 3 &&
         std::ranges::any_of(layer.param(), learns);
}

void RejectMixedForms(const NetParameter& net) {
  if (net.layers_size() == 0 || net.layer_size() == 0) return;
  throw Error("it has both `layer` (\"", net.layer(0).name(), "\") and the old `layers` (\"",
              net.layers(0).name(), "\"); write all of them in one form");
}

bool TakeUpgradeSteps(NetParameter& net, vector<int>& lines) {
  bool complete = true;
  RejectMixedForms(net);
  if (NetNeedsV0ToV1Upgrade(net)) {
    vector<int> kept;
    for (int i = 0; i < net.layers_size(); ++i) {
      if (!IsV0Padding(net.layers(i))) kept.push_back(lines[i]);
    }
    complete &= UpgradeV0Net(net, &net);
    lines = kept;
  }
  UpgradeNetDataTransformation(&net);
  if (NetNeedsV1ToV2Upgrade(net)) complete &= UpgradeV1Net(net, &net);
  UpgradeNetInput(&net);
  lines.insert(lines.begin(), net.layer_size() - lines.size(), 0);
  UpgradeNetBatchNorm(&net);
  return complete;
}

}  // namespace

bool NetNeedsV0ToV1Upgrade(const NetParameter& net) {
  return std::ranges::any_of(net.layers(), &V1LayerParameter::has_layer);
}

void UpgradeV0PaddingLayers(const NetParameter& padded, NetParameter* merged) {
  NetParameter net = padded;
  net.clear_layers();
  map<string, const V1LayerParameter*> paddings;  // By top, until a layer overwrites that.
  for (int i = 0; i < padded.layers_size(); ++i) {
    const V1LayerParameter& layer = padded.layers(i);
    if (IsV0Padding(layer)) {
      if (layer.bottom_size() != 1 || layer.top_size() != 1 || paddings.contains(layer.bottom(0))) {
        throw OldLayerError(padded, i, "padding needs one top, and one bottom that is not padded");
      }
      paddings[layer.top(0)] = &layer;
      continue;
    }
    V1LayerParameter& copy = *net.add_layers() = layer;
    for (const string& bottom : layer.bottom()) {
      const auto padding = paddings.find(bottom);
      if (padding == paddings.end()) continue;
      const string& type = layer.layer().type();
      if ((type != "conv" && type != "pool") || layer.bottom_size() != 1) {
        throw OldLayerError(padded, i,
                            Text("it reads the padded blob \"", bottom,
                                 "\", which only conv and pool layers of one bottom can"));
      }
      copy.set_bottom(0, padding->second->bottom(0));
      copy.mutable_layer()->set_pad(padding->second->layer().pad());
    }
    for (const string& top : layer.top()) paddings.erase(top);
  }
  *merged = std::move(net);
}

bool UpgradeV0Net(const NetParameter& v0, NetParameter* v1) {
  NetParameter net;
  UpgradeV0PaddingLayers(v0, &net);
  bool complete = true;
  for (int i = 0, kept = 0; i < v0.layers_size(); ++i) {
    if (IsV0Padding(v0.layers(i))) continue;
    V1LayerParameter* layer = net.mutable_layers(kept++);
    try {
      complete &= UpgradeV0LayerParameter(*layer, layer);
    } catch (const Error& error) {
      throw OldLayerError(v0, i, error.what());
    }
  }
  *v1 = std::move(net);
  return complete;
}

bool NetNeedsDataUpgrade(const NetParameter& net) {
  using V1 = V1LayerParameter;
  return std::ranges::any_of(net.layers(), [](const V1& layer) {
    return (layer.type() == V1::DATA && HoldsTransformation(layer.data_param())) ||
           (layer.type() == V1::IMAGE_DATA && HoldsTransformation(layer.image_data_param())) ||
           (layer.type() == V1::WINDOW_DATA && HoldsTransformation(layer.window_data_param()));
  });
}

void UpgradeNetDataTransformation(NetParameter* net) {
  for (V1LayerParameter& layer : *net->mutable_layers()) {
    ForDataSettings(layer, [&](auto& old) {
      if (!HoldsTransformation(old)) return;
      TransformationParameter& transform = *layer.mutable_transform_param();
      if (old.has_scale()) transform.set_scale(old.scale());
      if (old.has_mean_file()) transform.set_mean_file(old.mean_file());
      if (old.has_crop_size()) transform.set_crop_size(old.crop_size());
      if (old.has_mirror()) transform.set_mirror(old.mirror());
      old.clear_scale();
      old.clear_mean_file();
      old.clear_crop_size();
      old.clear_mirror();
    });
  }
}

bool NetNeedsV1ToV2Upgrade(const NetParameter& net) { return net.layers_size() > 0; }

bool UpgradeV1Net(const NetParameter& v1, NetParameter* net) {
  RejectMixedForms(v1);
  if (net != &v1) *net = v1;
  bool complete = true;
  for (V1LayerParameter& old : *net->mutable_layers()) {
    complete &= UpgradeV1LayerParameter(old, net->add_layer());
    V1LayerParameter().Swap(&old);  // Unlike Clear, this frees its weights.
  }
  net->clear_layers();
  return complete;
}

bool NetNeedsInputUpgrade(const NetParameter& net) { return net.input_size() > 0; }

void UpgradeNetInput(NetParameter* net) {
  if (!NetNeedsInputUpgrade(*net)) return;
  constexpr int kAxes = 4;
  const bool shaped = net->input_shape_size() > 0;
  const char* field = shaped ? "input_shape" : "input_dim";
  const int given = shaped ? net->input_shape_size() : net->input_dim_size();
  const int needed = net->input_size() * (shaped ? 1 : kAxes);
  if (given == 0) {
    // Old weight files name their inputs without shapes.
    LOG(WARNING) << "input \"" << net->input(0)
                 << "\" has no input_shape or input_dim, and is dropped";
  } else if (given < needed) {
    throw Error("it has ", net->input_size(), " `input` and ", given, " `", field,
                "`; each input needs one input_shape or four input_dim");
  } else {
    LOG_IF(WARNING, given > needed)
        << "only the first " << needed << " of " << given << " `" << field << "` are used";
    LayerParameter& layer = *net->add_layer();
    layer.set_name("input");
    layer.set_type("Input");
    *layer.mutable_top() = net->input();
    for (int i = 0; i < net->input_size(); ++i) {
      BlobShape& shape = *layer.mutable_input_param()->add_shape();
      if (shaped) shape = net->input_shape(i);
      for (int axis = 0; !shaped && axis < kAxes; ++axis)
        shape.add_dim(net->input_dim(i * kAxes + axis));
    }
    auto& layers = *net->mutable_layer();
    std::rotate(layers.pointer_begin(), layers.pointer_end() - 1, layers.pointer_end());
  }
  net->clear_input();
  net->clear_input_shape();
  net->clear_input_dim();
}

bool NetNeedsBatchNormUpgrade(const NetParameter& net) {
  return std::ranges::any_of(net.layer(), LearnsItsStatistics);
}

void UpgradeNetBatchNorm(NetParameter* net) {
  for (LayerParameter& layer : *net->mutable_layer()) {
    if (!LearnsItsStatistics(layer)) continue;
    for (ParamSpec& spec : *layer.mutable_param()) {
      spec.set_lr_mult(0);
      spec.set_decay_mult(0);
    }
  }
}

bool NetNeedsUpgrade(const NetParameter& net) {
  return NetNeedsV1ToV2Upgrade(net) || NetNeedsInputUpgrade(net) || NetNeedsBatchNormUpgrade(net);
}

bool UpgradeNetAsNeeded(const string& file, NetParameter* net, SourceLines* lines) {
  if (!NetNeedsUpgrade(*net)) return true;
  VLOG(1) << "Upgrading the net in " << file << " from an older form";
  vector<int> own_lines;
  vector<int>& places = lines != nullptr ? lines->layers : own_lines;
  places.resize(std::max(net->layers_size(), net->layer_size()));
  try {
    return TakeUpgradeSteps(*net, places);
  } catch (const OldLayerError& error) {
    const int line = places[error.index];
    throw FileError(file, line > 0 ? Text(':', line) : "", ": ", error.what());
  } catch (const Error& error) {
    throw FileError(file, ": ", error.what());
  }
}

bool SolverNeedsTypeUpgrade(const SolverParameter& solver) { return solver.has_solver_type(); }

bool UpgradeSolverType(SolverParameter* solver) {
  if (!SolverNeedsTypeUpgrade(*solver)) return false;
  // In the order of SolverParameter::SolverType.
  constexpr const char* kNames[] = {"SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam"};
  const char* name = kNames[solver->solver_type()];
  if (solver->has_type() && solver->type() != name) {
    throw Error("type is \"", solver->type(), "\" but the older solver_type is ",
                SolverParameter::SolverType_Name(solver->solver_type()), "; remove one of them");
  }
  solver->set_type(name);
  solver->clear_solver_type();
  return true;
}

bool UpgradeSolverAsNeeded(const string& file, SolverParameter* solver) {
  try {
    UpgradeSolverType(solver);
  } catch (const Error& error) {
    throw FileError(file, ": ", error.what());
  }
  bool complete = true;
  if (solver->has_net_param()) complete &= UpgradeNetAsNeeded(file, solver->mutable_net_param());
  if (solver->has_train_net_param()) {
    complete &= UpgradeNetAsNeeded(file, solver->mutable_train_net_param());
  }
  for (NetParameter& net : *solver->mutable_test_net_param())
    complete &= UpgradeNetAsNeeded(file, &net);
  return complete;
}

}  // namespace caffe

// Reading nets and solvers, and bringing those of older Caffe versions into the current form.
#pragma once

#include <string>
#include <string_view>

#include "caffe/proto/caffe.pb.h"
#include "caffe/source_lines.hpp"

namespace caffe {

// The readers return the current form, and throw FileError with the file, line and column.

void ReadNetParamsFromTextFileOrDie(const std::string& file, NetParameter* net,
                                    SourceLines* lines = nullptr);
void ReadNetParamsFromBinaryFileOrDie(const std::string& file, NetParameter* net);
void ReadSolverParamsFromTextFileOrDie(const std::string& file, SolverParameter* solver);

/// The same for text in memory. Errors call it `name`.
void ParseNetText(std::string_view text, const std::string& name, NetParameter* net,
                  SourceLines* lines = nullptr);
void ParseSolverText(std::string_view text, const std::string& name, SolverParameter* solver);

bool NetNeedsUpgrade(const NetParameter& net);
/// Takes every step below that is needed, and keeps `lines` in step with the layers. Returns false,
/// after a warning, if a setting had no current form. Throws FileError, naming `file`, if the net
/// contradicts itself.
bool UpgradeNetAsNeeded(const std::string& file, NetParameter* net, SourceLines* lines = nullptr);
/// Also upgrades the nets written inside the solver.
bool UpgradeSolverAsNeeded(const std::string& file, SolverParameter* solver);

// The single steps, oldest first. They throw Error, and their results mean the same as above.

/// V0: `layers { layer { type: "conv" ... } }`.
bool NetNeedsV0ToV1Upgrade(const NetParameter& net);
bool UpgradeV0Net(const NetParameter& v0, NetParameter* v1);
/// Folds each "padding" layer into the convolutions and poolings that read it.
void UpgradeV0PaddingLayers(const NetParameter& padded, NetParameter* folded);
bool UpgradeV0LayerParameter(const V1LayerParameter& v0, V1LayerParameter* v1);
V1LayerParameter::LayerType UpgradeV0LayerType(const std::string& type);

/// V1 data layers with `scale`, `mean_file`, `crop_size` or `mirror` outside `transform_param`.
bool NetNeedsDataUpgrade(const NetParameter& net);
void UpgradeNetDataTransformation(NetParameter* net);

/// V1: `layers { type: CONVOLUTION ... }`.
bool NetNeedsV1ToV2Upgrade(const NetParameter& net);
bool UpgradeV1Net(const NetParameter& v1, NetParameter* net);
bool UpgradeV1LayerParameter(const V1LayerParameter& v1, LayerParameter* layer);
const char* UpgradeV1LayerType(V1LayerParameter::LayerType type);

/// `input`, `input_dim` and `input_shape` become a first layer of type Input, named "input".
bool NetNeedsInputUpgrade(const NetParameter& net);
void UpgradeNetInput(NetParameter* net);

/// BatchNorm layers with three `param` entries get `lr_mult` and `decay_mult` 0 in each.
bool NetNeedsBatchNormUpgrade(const NetParameter& net);
void UpgradeNetBatchNorm(NetParameter* net);

/// `solver_type: ADAM` becomes `type: "Adam"`.
bool SolverNeedsTypeUpgrade(const SolverParameter& solver);
bool UpgradeSolverType(SolverParameter* solver);

}  // namespace caffe

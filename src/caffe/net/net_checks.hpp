// What can be said of a net's description before any layer is set up.
#pragma once

#include <string>

#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

/// Throws Error if the net as a whole is beyond a limit. Warns of a stage that looks misspelt.
void CheckNet(const NetParameter& net);

/// Throws Error if a name is too long, or a setting is NaN.
void CheckLayer(const LayerParameter& layer);

/// For a built-in layer: warns of each `xyz_param` that its type never reads.
void WarnOfForeignSettings(const LayerParameter& layer, const std::string& site);

/// Whether NVCaffe's types mean fp16 for this net. Logs what comes of them, and throws for doubles.
bool AsksForFp16(const NetParameter& net);

}  // namespace caffe::core

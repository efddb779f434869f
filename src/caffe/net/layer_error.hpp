#pragma once

#include "caffe/base/limits.hpp"
#include "caffe/error.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

/// `layer "sum3" (Eltwise)`. The site of a layer whose file is known has the file and line in
/// front.
inline std::string LayerSite(const LayerParameter& layer) {
  return Text("layer \"", layer.name().substr(0, kLongestName), "\" (", layer.type(), ')');
}

/// A NetError that knows the site of the layer that caused it.
class LayerError : public NetError {
 public:
  LayerError(const std::string& site, const std::string& reason)
      : NetError(site, ": ", reason), site(site) {}

  std::string site;
};

}  // namespace caffe::core

// The "Python" layer type. The layer itself is in pycaffe, which hands its creator to the library.
#pragma once

#include "caffe/layer_factory.hpp"

namespace caffe::core {

/// Called by `import caffe`.
void SetPythonLayerCreator(LayerRegistry<float>::Creator creator);

}  // namespace caffe::core

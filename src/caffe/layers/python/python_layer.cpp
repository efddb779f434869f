#include "caffe/layers/python/python_layer.hpp"

#include <dlfcn.h>

#include <atomic>

#include "caffe/base/companion.hpp"

namespace caffe {
namespace {

std::atomic<LayerRegistry<float>::Creator> python_creator = nullptr;

/// Loads the companion library beside this one, which starts Python and imports caffe.
void StartPython() {
  // Global, because Python's extension modules find the interpreter's symbols that way.
  void* library = dlopen(core::CompanionPath("libcaffe_python.so").c_str(), RTLD_NOW | RTLD_GLOBAL);
  void* start = library != nullptr ? dlsym(library, "CaffeStartPython") : nullptr;
  if (start == nullptr) {
    throw Error("Python layers need a build with BUILD_python and BUILD_python_layer: ", dlerror());
  }
  if (const char* problem = reinterpret_cast<const char* (*)()>(start)()) throw Error(problem);
  if (python_creator == nullptr) throw Error("Python's caffe package belongs to another libcaffe");
}

template <typename Dtype>
shared_ptr<Layer<Dtype>> NewPythonLayer(const LayerParameter& param) {
  const PythonParameter& python = param.python_param();
  if (python.module().empty() || python.layer().empty()) {
    throw Error("python_param needs a `module` and, as `layer`, the name of a class in it");
  }
  if constexpr (std::is_same_v<Dtype, float>) {
    if (python_creator == nullptr) StartPython();
    return python_creator.load()(param);
  } else {
    throw Error("Python layers compute in float, so a Net<double> cannot hold one");
  }
}

}  // namespace

void core::SetPythonLayerCreator(LayerRegistry<float>::Creator creator) {
  python_creator = creator;
}

REGISTER_LAYER_CREATOR(Python, NewPythonLayer);

}  // namespace caffe

#include <boost/make_shared.hpp>

#include "binding.hpp"
#include "caffe/layer_state.hpp"
#include "caffe/layers/python/python_layer.hpp"

namespace caffe::python {
namespace {

/// Whether the interpreter runs inside a program that knows nothing of Python's exceptions.
bool embedded = false;

py::module_ LayerModule() { return py::module_::import("caffe._layer"); }

/// Calls `action` with the GIL held. A Python exception travels on as itself if a Python caller
/// waits for it, and otherwise as an Error that holds its traceback.
template <typename Action>
void WithPython(const Action& action) {
  const py::gil_scoped_acquire gil;
  try {
    action();
  } catch (const py::error_already_set& error) {
    if (!embedded) throw;
    const py::object trace = error.trace() ? error.trace() : py::none();
    throw Error(LayerModule().attr("describe_failure")(error.value(), trace).cast<string>());
  }
}

/// Passes each call on to an instance of the user's class.
class PythonLayer : public Layer<float>, public StatefulLayer {
 public:
  explicit PythonLayer(const LayerParameter& param) : Layer<float>(param) {
    WithPython([&] {
      instance_.emplace(LayerModule().attr("instantiate")(py::bytes(param.SerializeAsString()),
                                                          LayerRef(this, lifetime_)));
    });
  }

  const char* type() const override { return "Python"; }
  const py::object& instance() const { return instance_->get(); }

  void LayerSetUp(const Blobs<float>& bottom, const Blobs<float>& top) override {
    Call("setup", bottom, top);
  }
  void Reshape(const Blobs<float>& bottom, const Blobs<float>& top) override {
    Call("reshape", bottom, top);
  }

  std::optional<string> SaveState() override {
    std::optional<string> state;
    WithPython([&] {
      state = LayerModule().attr("save_state")(instance()).cast<std::optional<string>>();
    });
    return state;
  }
  void RestoreState(const string& state) override {
    WithPython([&] { instance().attr("restore_solver_state")(py::bytes(state)); });
  }

 protected:
  void Forward_cpu(const Blobs<float>& bottom, const Blobs<float>& top) override {
    Call("forward", bottom, top);
  }
  void Backward_cpu(const Blobs<float>& top, const vector<bool>& propagate_down,
                    const Blobs<float>& bottom) override {
    WithPython([&] { instance().attr("backward")(Wrap(top), propagate_down, Wrap(bottom)); });
  }

 private:
  void Call(const char* method, const Blobs<float>& bottom, const Blobs<float>& top) {
    WithPython([&] { instance().attr(method)(Wrap(bottom), Wrap(top)); });
  }

  py::object Wrap(const Blobs<float>& blobs) const {
    vector<BlobRef> borrowed;
    for (Blob<float>* blob : blobs) borrowed.emplace_back(blob, lifetime_);
    return LayerModule().attr("wrap_blobs")(borrowed);
  }

  std::optional<HeldObject> instance_;
  // Ends before the instance does, whose __del__ must not reach blobs that are already gone.
  std::shared_ptr<void> lifetime_ = std::make_shared<char>();
};

Blobs<float> Pointers(const vector<BlobRef>& blobs) {
  Blobs<float> pointers;
  for (const BlobRef& blob : blobs) pointers.push_back(blob.get());
  return pointers;
}

py::object InstanceOf(const LayerRef& layer) {
  const auto* python = dynamic_cast<const PythonLayer*>(layer.get());
  return python != nullptr ? python->instance() : py::none();
}

}  // namespace

void BindLayer(py::module_& module) {
  using Bound = const vector<BlobRef>&;
  py::class_<LayerRef>(module, "Layer")
      .def("type", [](const LayerRef& layer) { return layer->type(); })
      .def("instance", &InstanceOf)
      .def("blobs", [](const LayerRef& layer) { return Refs(layer->blobs()); })
      .def("add_blob",
           [](const LayerRef& layer, const vector<int>& shape) {
             return BlobRef(layer->blobs().emplace_back(boost::make_shared<Blob<float>>(shape)));
           })
      .def("setup", [](const LayerRef& layer, Bound bottom,
                       Bound top) { layer->LayerSetUp(Pointers(bottom), Pointers(top)); })
      .def("reshape", [](const LayerRef& layer, Bound bottom, Bound top) {
        layer->Reshape(Pointers(bottom), Pointers(top));
      });
  module.def("set_embedded", [] { embedded = true; });
  core::SetPythonLayerCreator([](const LayerParameter& param) -> shared_ptr<Layer<float>> {
    return boost::make_shared<PythonLayer>(param);
  });
}

}  // namespace caffe::python

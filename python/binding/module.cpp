// The module, with its exception types and plugins.
#include <google/protobuf/descriptor.pb.h>
#include <pybind11/functional.h>

#include "binding.hpp"
#include "caffe/format/file/file.hpp"
#include "caffe/format/file/overwrite.hpp"
#include "caffe/format/proto/whole_schema.hpp"
#include "caffe/plugin.hpp"

namespace caffe::python {
namespace {

void Raise(const char* type, const std::exception& error) {
  py::set_error(py::module_::import("caffe._errors").attr(type), Decoded(error.what()));
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): pybind11 sets the signature.
void Translate(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const NetError& error) {
    Raise("NetError", error);
  } catch (const FileError& error) {
    Raise("FileError", error);
  } catch (const DeviceError& error) {
    Raise("DeviceError", error);
  } catch (const RankError& error) {
    Raise("RankError", error);
  } catch (const SolverError& error) {
    Raise("SolverError", error);
  } catch (const Error& error) {
    Raise("Error", error);
  }
}

void BindPlugins(py::module_& module) {
  module.def("load_plugin", &LoadPlugin);
  module.def("loaded_plugins", [] {
    py::list paths;
    for (const string& path : LoadedPlugins()) paths.append(py::bytes(path));
    return paths;
  });
  module.def("whole_schema", [] {
    google::protobuf::FileDescriptorProto schema;
    const auto& whole = core::WholeSchema();
    if (&whole != LayerParameter::descriptor()->file()) whole.CopyTo(&schema);
    return py::bytes(schema.SerializeAsString());
  });
}

}  // namespace
}  // namespace caffe::python

PYBIND11_MODULE(_core, module) {
  using namespace caffe::python;
  py::register_local_exception_translator(&Translate);
  BindSettings(module);
  BindPlugins(module);
  module.attr("version") = AS_STRING(CAFFE_VERSION);
  module.def("layer_types", &caffe::LayerRegistry<float>::LayerTypeList,
             "The layer types that a prototxt may name.");
  module.def("require_replaceable", &caffe::core::RequireReplaceable);
  module.def("write_file", &caffe::core::WriteFile, WithoutGil());
  module.def("set_nets_read_only", &caffe::core::SetNetsReadOnly);
  BindBlob(module);
  BindDlpack(module);
  BindImages(module);
  BindLayer(module);
  BindModels(module);
  BindNet(module);
  BindOps(module);
  BindSolver(module);
  BindParallel(module);
}

// The module, with the thread's settings and the exception types.
#include <google/protobuf/descriptor.pb.h>

#include "binding.hpp"
#include "caffe/base/log.hpp"
#include "caffe/device/device.hpp"
#include "caffe/diagnosis/doctor.hpp"
#include "caffe/format/file/file.hpp"
#include "caffe/format/file/overwrite.hpp"
#include "caffe/format/proto/whole_schema.hpp"
#include "caffe/plugin.hpp"

namespace caffe::python {
namespace {

void Raise(const char* type, const std::exception& error) {
  // Messages quote users' files, which need not be UTF-8.
  const py::object message = py::bytes(error.what()).attr("decode")("utf-8", "backslashreplace");
  PyErr_SetObject(py::module_::import("caffe._errors").attr(type).ptr(), message.ptr());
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

void BindSettings(py::module_& module) {
  module.attr("version") = AS_STRING(CAFFE_VERSION);
  module.def("gpu_mode", [] { return Caffe::mode() == Caffe::GPU; });
  module.def("set_gpu_mode", [](bool gpu) { Caffe::set_mode(gpu ? Caffe::GPU : Caffe::CPU); });
  module.def("set_device", &Caffe::SetDevice, WithoutGil());
  module.def("gpu_count", &core::GpuCount);
  module.def("doctor", [] { return py::bytes(core::DoctorsReport()); });
  module.def(
      "synchronize", [] { core::Synchronize(); }, WithoutGil());
  module.def("precision", [] { return PrecisionName(Caffe::precision()); });
  module.def("set_precision",
             [](const string& name) { Caffe::set_precision(ParsePrecision(name)); });
  module.def("engine", [] { return EngineName(Caffe::engine()); });
  module.def("set_engine", [](const string& name) { Caffe::set_engine(ParseEngine(name)); });
  module.def("deterministic", &Caffe::deterministic);
  module.def("set_deterministic", &Caffe::set_deterministic);
  module.def("set_workspace_mb", [](int limit) {
    KernelPolicy policy = Caffe::kernel_policy();
    policy.workspace_mb = limit;
    Caffe::set_kernel_policy(policy);
  });
  module.def("set_random_seed", &Caffe::set_random_seed);
  module.def("solver_count", &Caffe::solver_count);
  module.def("set_solver_count", &Caffe::set_solver_count);
  module.def("solver_rank", &Caffe::solver_rank);
  module.def("set_solver_rank", &Caffe::set_solver_rank);
  module.def("set_multiprocess", &Caffe::set_multiprocess);
  module.def("layer_types", &LayerRegistry<float>::LayerTypeList);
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

void BindLog(py::module_& module) {
  // glog is not started here: a second start, by some other module, would end the process.
#ifdef CAFFE_GLOG_HAS_YEAR
  FLAGS_log_year_in_prefix = false;
#endif
  module.def("init_log", [](std::optional<int> level, std::optional<bool> to_stderr) {
    if (level) FLAGS_minloglevel = *level;
    if (to_stderr) FLAGS_logtostderr = *to_stderr;
    InitLogging("pycaffe");
  });
  module.def("log", [](const string& text) { CAFFE_LOG_VERBATIM(INFO) << text; });
}

}  // namespace
}  // namespace caffe::python

PYBIND11_MODULE(_core, module) {
  using namespace caffe::python;
  py::register_local_exception_translator(&Translate);
  BindSettings(module);
  BindPlugins(module);
  BindLog(module);
  module.def("write_file", &caffe::core::WriteFile, WithoutGil());
  module.def("set_nets_read_only", &caffe::core::SetNetsReadOnly);
  BindBlob(module);
  BindDlpack(module);
  BindImages(module);
  BindLayer(module);
  BindNet(module);
  BindOps(module);
  BindSolver(module);
  BindParallel(module);
}

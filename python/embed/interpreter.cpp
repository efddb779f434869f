// libcaffe_python.so: starts Python inside a program that has met a Python layer. libcaffe loads it
// on demand (src/caffe/layers/python/python_layer.cpp), and so need not link Python itself.
#include <Python.h>
#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <string>

namespace {

namespace fs = std::filesystem;

/// The folder that holds the `caffe` package which was installed, or else built, with this library.
fs::path PackageFolder() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&PackageFolder), &self);
  const fs::path libraries = fs::path(self.dli_fname).parent_path();
  const bool installed = fs::exists(libraries / "../python/caffe/__init__.py");
  return fs::weakly_canonical(libraries / (installed ? "../python" : CAFFE_PYTHON_FOLDER));
}

/// The Python of the build. An installation can outlive it, and then has only a name, which Python
/// looks up on the PATH.
std::string DefaultExecutable() {
  if (fs::exists(CAFFE_PYTHON_EXECUTABLE)) return CAFFE_PYTHON_EXECUTABLE;
  return "python" + std::to_string(PY_MAJOR_VERSION) + '.' + std::to_string(PY_MINOR_VERSION);
}

/// Returns what went wrong, if anything. Leaves the GIL free.
std::string StartInterpreter() {
  const char* chosen = std::getenv("CAFFE_PYTHON");
  const bool is_chosen = chosen != nullptr && *chosen != '\0';
  const std::string executable = is_chosen ? chosen : DefaultExecutable();
  if (is_chosen && !fs::exists(executable)) {
    return executable + " does not exist; set CAFFE_PYTHON to the path of a Python " PY_VERSION;
  }
  PyConfig config;
  PyConfig_InitPythonConfig(&config);
  config.install_signal_handlers = 0;  // The program has its own.
  config.buffered_stdio = 0;  // The interpreter is never shut down, so nothing would flush.
  PyStatus status = PyConfig_SetBytesString(&config, &config.program_name, executable.c_str());
  if (PyStatus_Exception(status) == 0) status = Py_InitializeFromConfig(&config);
  PyConfig_Clear(&config);
  if (PyStatus_Exception(status) != 0) {
    return executable + " did not start: " + (status.err_msg != nullptr ? status.err_msg : "");
  }
  PyEval_SaveThread();
  return {};
}

std::string ImportCaffe() {
  const PyGILState_STATE gil = PyGILState_Ensure();
  if (*CAFFE_PYTHON_FOLDER != '\0') {  // Else this is a wheel, and on the path already.
    PyObject* folder = PyUnicode_DecodeFSDefault(PackageFolder().c_str());
    PyList_Insert(PySys_GetObject("path"), 0, folder);
    Py_XDECREF(folder);
  }
  const bool failed = PyRun_SimpleString("__import__('caffe._core')._core.set_embedded()") != 0;
  PyGILState_Release(gil);
  if (!failed) return {};
  return "`import caffe` failed, with the traceback above; CAFFE_PYTHON can name a "
         "Python " PY_VERSION " that has the packages of python/requirements.txt";
}

}  // namespace

/// Returns null once Python layers can be made, and otherwise the reason why not.
extern "C" const char* CaffeStartPython() {
  static const std::string problem = [] {
    const std::string start = Py_IsInitialized() != 0 ? "" : StartInterpreter();
    return start.empty() ? ImportCaffe() : start;
  }();
  return problem.empty() ? nullptr : problem.c_str();
}

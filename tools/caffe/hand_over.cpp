// Running the commands that python/caffe/_commands holds.
#include <dlfcn.h>
#include <unistd.h>

#include <filesystem>

#include "caffe/base/environment.hpp"
#include "caffe/device/cpus.hpp"
#include "caffe/format/file/file.hpp"
#include "commands.hpp"

// python/CMakeLists.txt defines them if it builds pycaffe. The folder is relative to this program's
// in the build folder.
#ifndef CAFFE_PYTHON_EXECUTABLE
#define CAFFE_PYTHON_EXECUTABLE ""
#define CAFFE_PYTHON_NAME ""
#define CAFFE_PYTHON_FOLDER ""
#endif

namespace caffe::cli {
namespace {

namespace fs = std::filesystem;

// As `python -m caffe`, but no file in the working folder can stand in for a module.
constexpr const char* kPythonStart = R"(import sys
holder, program, *words = sys.argv[1:]
sys.path = [folder for folder in (holder, *sys.path) if folder]
try:
    from caffe._commands import main
except ImportError as error:
    cause = error.__cause__ or error
    sys.exit(f"caffe {words[0]}: {sys.executable} cannot import caffe: {cause}. CAFFE_PYTHON "
             "can name another Python, with the packages of python/requirements.txt")
main(words, program))";

/// The folder with the `caffe` package that belongs to the program in `programs`, as installed or
/// as built. A wheel has none: its script sets CAFFE_PYTHON to the Python that holds the package.
fs::path PackageHolder(const fs::path& programs) {
  for (const fs::path& folder : {programs / "../python", programs / CAFFE_PYTHON_FOLDER}) {
    std::error_code ignored;
    if (fs::exists(folder / "caffe/__main__.py", ignored)) return fs::weakly_canonical(folder);
  }
  return {};
}

string ChosenPython() {
  if (string chosen = core::GetEnv("CAFFE_PYTHON"); !chosen.empty()) return chosen;
  // An installation can outlive the Python of its build, and then looks for its like on the PATH.
  return access(CAFFE_PYTHON_EXECUTABLE, X_OK) == 0 ? CAFFE_PYTHON_EXECUTABLE : CAFFE_PYTHON_NAME;
}

}  // namespace

fs::path OwnProgram() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&OwnProgram), &self);
  const char* script = std::getenv("CAFFE_PROGRAM");
  if (script != nullptr && std::string_view(self.dli_fname).ends_with("/caffe.so")) return script;
  return fs::read_symlink("/proc/self/exe");
}

void DropEmptyPythonPathEntries() {
  const char* given = std::getenv("PYTHONPATH");
  if (given == nullptr) return;
  vector<string> entries = core::SplitAt(given, ':');
  std::erase(entries, "");
  setenv("PYTHONPATH", core::Joined(entries, ":").c_str(), /*replace=*/1);
}

string HandOverToPython(const vector<string>& words) {
  const string python = ChosenPython();
  if (python.empty()) {
    return "this command is written in Python, and this build has no pycaffe. Build it with "
           "BUILD_python, or set CAFFE_PYTHON to a Python that has doppio-caffe installed";
  }
  fs::path program;
  try {
    program = OwnProgram();
  } catch (const fs::filesystem_error& error) {
    return error.what();
  }
  const fs::path holder = PackageHolder(program.parent_path());

  vector<const char*> arguments = {python.c_str(), "-c", kPythonStart, holder.c_str(),
                                   program.c_str()};
  arguments.reserve(arguments.size() + words.size() + 1);
  for (const string& word : words) arguments.push_back(word.c_str());
  arguments.push_back(nullptr);
  core::UnbindThread();  // Python inherits its mask.
  execvp(python.c_str(), const_cast<char* const*>(arguments.data()));
  const string reason = core::SystemReason(errno);
  return Text("cannot start ", python, ": ", reason, ". CAFFE_PYTHON can name another Python");
}

}  // namespace caffe::cli

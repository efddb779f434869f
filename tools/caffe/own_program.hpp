#pragma once

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <string_view>

namespace caffe::cli {

/// The file that starts this program. In a wheel the program is a shared object, and that file is
/// the script which has loaded it (python/_caffe_programs.py).
inline std::filesystem::path OwnProgram() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&OwnProgram), &self);
  const char* script = std::getenv("CAFFE_PROGRAM");
  if (script != nullptr && std::string_view(self.dli_fname).ends_with("/caffe.so")) return script;
  return std::filesystem::read_symlink("/proc/self/exe");
}

}  // namespace caffe::cli

#include "caffe/base/companion.hpp"

#include <dlfcn.h>

#include <filesystem>

namespace caffe::core {

// Taken as the library is loaded, since its path may be relative to the working directory. It may
// also be that of a link, in a folder without the companions.
static const std::string kLibraryPath = [] {
  Dl_info self{};
  dladdr(&kLibraryPath, &self);
  std::error_code ignored;
  return std::filesystem::weakly_canonical(self.dli_fname, ignored).string();
}();

std::string LibraryPath() { return kLibraryPath; }

std::string CompanionPath(const std::string& name) {
  return std::filesystem::path(kLibraryPath).replace_filename(name);
}

}  // namespace caffe::core

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <functional>

#include "caffe/base/environment.hpp"
#include "caffe/format/file/file.hpp"
#include "caffe/util/io.hpp"

namespace caffe {

void MakeTempDir(string* path) {
  const auto parent =
      core::FromEnvironment<std::filesystem::path>("TMPDIR", "/tmp", std::identity());
  string name = parent / "caffe.XXXXXX";
  if (mkdtemp(name.data()) == nullptr) {
    throw FileError("cannot create a folder in ", parent.string(), ": ", core::SystemReason(errno));
  }
  *path = name;
}

void MakeTempFilename(string* path) {
  static const string folder = [] {
    string made;
    MakeTempDir(&made);
    return made;
  }();
  static std::atomic<int> serial;
  *path = Text(folder, '/', serial++);
}

}  // namespace caffe

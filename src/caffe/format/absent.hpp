// For the sources that stand in for those whose library the build leaves out.
#pragma once

#include "caffe/error.hpp"

namespace caffe::core {

[[noreturn]] inline void FailWithout(const char* option, const std::string& purpose) {
  throw Error(purpose, " needs a build with ", option, ", and this one has it off");
}

[[noreturn]] inline void FailWithoutHdf5(const std::string& path) {
  FailWithout("USE_HDF5", "the HDF5 file " + path);
}

}  // namespace caffe::core

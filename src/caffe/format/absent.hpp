// This folder stands in for the sources that need a library which the build leaves out.
#pragma once

#include "caffe/error.hpp"

namespace caffe::core {

[[noreturn]] inline void FailWithout(const char* option, const std::string& purpose) {
  throw Error(purpose, " needs a build with ", option, ", and this one has it off");
}

}  // namespace caffe::core

#pragma once

#include <string>

namespace caffe::core {

/// The path of libcaffe itself.
std::string LibraryPath();
/// The path of a library that lies beside libcaffe, to be loaded on demand.
std::string CompanionPath(const std::string& name);

}  // namespace caffe::core

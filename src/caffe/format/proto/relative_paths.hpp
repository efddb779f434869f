#pragma once

#include <string>

#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

/// If the message of `file` sets paths_relative_to_file, makes its paths absolute and clears that.
void ResolvePaths(const std::string& file, NetParameter& net);
void ResolvePaths(const std::string& file, SolverParameter& solver);

}  // namespace caffe::core

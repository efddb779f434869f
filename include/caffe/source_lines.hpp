#pragma once

#include <string>
#include <vector>

namespace caffe {

/// Where a NetParameter came from, for error messages.
struct SourceLines {
  std::string file;
  /// The line, counted from 1, on which each `layer` starts; 0 or missing where it is unknown.
  std::vector<int> layers;
};

}  // namespace caffe

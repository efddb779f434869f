#pragma once

#include <array>
#include <string>
#include <unordered_map>

#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

/// Gives each AutoCrop layer the offsets at which its first bottom lines up with its second. It
/// follows where each blob's pixels lie in the net's input.
class CropAligner {
 public:
  /// Call it for each layer of a net, in order. Throws Error if an AutoCrop's bottoms cannot line
  /// up.
  void Visit(LayerParameter& layer);

 private:
  /// Pixel i has its centre at `origin + i * step` in the input.
  struct Axis {
    double origin = 0, step = 1;
  };
  /// Rows, then columns.
  using Grid = std::array<Axis, 2>;

  std::unordered_map<std::string, Grid> grids_;
};

}  // namespace caffe::core

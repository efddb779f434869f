// OpenCV's five ways to resize, as tables of weights.
#pragma once

#include <vector>

#include "caffe/detection/data/scene_math.hpp"
#include "caffe/proto/caffe.pb.h"

namespace caffe::core {

/// One axis: the pixels `view` of an image of `image` pixels, which may reach beyond it, are scaled
/// to `scaled`. The output is `size` of those from `start` on, and padding where it is beyond them.
struct SceneAxis {
  int image;
  Interval view;
  int scaled, start, size;
};

/// Appends the lines of an axis and their weights. Returns the pixels of the image that they read,
/// at least one, from whose first they count.
Interval TraceLines(const SceneAxis& axis, ResizeParameter::Interp_mode filter,
                    ResizeParameter::Pad_mode padding, std::vector<SceneLine>& lines,
                    std::vector<float>& weights);

}  // namespace caffe::core

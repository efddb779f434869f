#pragma once

#include "caffe/data/decode/sample.hpp"

namespace caffe::core {

/// DecodeMask, for code that must build without OpenCV. Its rows have no gaps.
Sample DecodeMaskSample(std::string_view file);

}  // namespace caffe::core

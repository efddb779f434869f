// The files that an HDF5Data layer reads.
#pragma once

#include <string>
#include <vector>

#include "caffe/base/shape.hpp"
#include "caffe/format/file/text_file.hpp"

namespace caffe::core {

/// The paths in a list, at least one. A line is one path, which may stand in double quotes, unless
/// there is no such file and its first word names one: BVLC Caffe splits lines at blanks.
std::vector<TextLine> ReadHdf5List(const std::string& list);

/// The shapes of `datasets` in the file `path`. Throws Error unless they have one number of
/// rows, and rows of `row_shapes`. If that is empty, it gets those of this file.
std::vector<Shape> CheckedHdf5Shapes(const std::string& path,
                                     const std::vector<std::string>& datasets,
                                     std::vector<Shape>& row_shapes);

/// All the `count` values of a dataset.
std::vector<float> ReadHdf5Floats(const std::string& path, const std::string& dataset,
                                  size_t count);

}  // namespace caffe::core

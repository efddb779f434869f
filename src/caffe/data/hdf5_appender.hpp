#pragma once

#include <span>
#include <string>

#include "caffe/base/tensor_desc.hpp"

namespace caffe::core {

/// Rows for a dataset, of kF32 or kF64 values in Caffe's order.
struct Hdf5Append {
  const char* dataset;
  Shape shape;
  DType dtype;
  const void* values;
};

/// Adds rows to datasets of an existing file, creating those that it lacks. Throws FileError, and
/// before anything is written if some rows differ in shape from those already there.
void AppendToHdf5File(const std::string& path, std::span<const Hdf5Append> parts);

}  // namespace caffe::core

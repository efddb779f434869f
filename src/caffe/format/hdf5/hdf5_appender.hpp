#pragma once

#include <span>
#include <string>
#include <vector>

#include "caffe/base/tensor_desc.hpp"
#include "caffe/format/file/twin_file.hpp"

namespace caffe::core {

/// Rows for a dataset, of kF32 or kF64 values in Caffe's order.
struct Hdf5Append {
  const char* dataset;
  Shape shape;
  DType dtype;
  const void* values;
};

/// Grows the datasets of a file, which holds the rows of whole calls of Append at every moment.
class Hdf5Appender {
 public:
  /// The file must exist.
  explicit Hdf5Appender(const std::string& path) : path_(path), file_(path) {}

  /// Creates the datasets that the file lacks. Throws FileError, as for rows that differ in shape
  /// from those already there.
  void Append(std::span<const Hdf5Append> parts);

 private:
  void AppendToTwin(std::span<const Hdf5Append> parts);

  std::string path_;
  TwinFile file_;
  /// The last call's rows, which the twin lacks, and their values.
  std::vector<Hdf5Append> last_;
  std::vector<std::string> last_values_;
};

}  // namespace caffe::core

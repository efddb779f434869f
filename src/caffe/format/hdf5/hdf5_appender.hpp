#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "caffe/base/tensor_desc.hpp"
#include "caffe/format/file/twin_file.hpp"
#include "caffe/format/hdf5/hdf5_file.hpp"

namespace caffe::core {

/// Rows for a dataset, of kF32 or kF64 values in Caffe's order.
struct Hdf5Append {
  const char* dataset;
  Shape shape;
  DType dtype;
  const void* values;
};

/// Writes a file whose datasets grow. It holds the rows of whole calls of Append at every moment.
class Hdf5Appender {
 public:
  /// Touches no file.
  explicit Hdf5Appender(const std::string& path);

  /// The first call starts the file afresh, unless another writer has done so since this one was
  /// made, as a solver's other net may. It refuses a file with anything but datasets of these
  /// names. Throws FileError, as for rows that differ in shape from those already there.
  void Append(std::span<const Hdf5Append> parts);

 private:
  void RequireOwnKind(std::span<const Hdf5Append> parts) const;
  void AppendToTwin(std::span<const Hdf5Append> parts);
  void AppendTo(hid_t file, std::span<const Hdf5Append> parts) const;

  std::string path_;
  /// When the file was last written, as this appender found it.
  std::filesystem::file_time_type found_;
  /// Empty until the first call of Append.
  std::optional<TwinFile> file_;
  /// The last call's rows, which the twin lacks, and their values.
  std::vector<Hdf5Append> last_;
  std::vector<std::string> last_values_;
};

}  // namespace caffe::core

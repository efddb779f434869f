#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "caffe/base/shape.hpp"
#include "caffe/device/memory.hpp"
#include "caffe/format/file/text_file.hpp"

namespace caffe::core {

/// Walks round and round the rows that some datasets have in each file of a list. It holds one
/// file in memory at a time. Its errors name the list and the line.
template <typename Dtype>
class Hdf5Rows {
 public:
  /// Loads the first file. With `shuffle`, each epoch has a new order of files and of their rows.
  Hdf5Rows(std::string list, std::vector<std::string> datasets, bool shuffle, uint64_t seed);

  /// Goes to the next row; the first call goes to the first.
  void Advance();
  /// Starts again with `seed`, as if Advance had been called `rows` times.
  void Seek(uint64_t seed, int64_t rows);
  /// The rows of an epoch, if every file has as many as the current one.
  int64_t EstimateRows() const { return static_cast<int64_t>(rows_ * files_.size()); }
  std::span<const Dtype> row(size_t dataset) const;
  /// A dataset's shape in the first file, less its first axis.
  const Shape& row_shape(size_t dataset) const { return row_shapes_[dataset]; }

 private:
  /// The file that is visited after `visit` others.
  size_t FileAt(size_t visit);
  /// Makes current the file that is visited after `visit` others.
  void Visit(size_t visit);
  void Load(const std::string& path);

  std::string list_;
  std::vector<TextLine> files_;
  std::vector<std::string> datasets_;
  bool shuffle_;
  uint64_t seed_;

  std::vector<Shape> row_shapes_;
  std::vector<Buffer> values_;
  const TextLine* loaded_ = nullptr;
  size_t rows_ = 0;

  size_t visit_ = 0;
  /// `file_order_` is that of the epoch that begins with this visit.
  std::optional<size_t> ordered_from_;
  std::vector<size_t> file_order_, row_order_;
  /// How many of the current file's rows have been reached.
  size_t reached_ = 0;
};

}  // namespace caffe::core

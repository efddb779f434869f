#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "caffe/base/text.hpp"

namespace caffe::core {

/// Lines up cells under their headings.
class TextTable {
 public:
  enum Side { kLeft, kRight };
  struct Column {
    std::string heading;
    Side side = kLeft;
    const char* gap = "  ";
  };

  explicit TextTable(const std::vector<Column>& columns);
  /// A cell for each column.
  void Add(std::vector<std::string> cells) { rows_.push_back(std::move(cells)); }
  /// The headings, then the rows.
  std::vector<std::string> Lines() const;

 private:
  std::vector<Column> columns_;
  std::vector<std::vector<std::string>> rows_;
};

/// A row for each part, which is given in bytes, and one for their sum.
TextTable MemoryTable(const char* title, const std::vector<std::pair<const char*, size_t>>& parts);

std::string Megabytes(double bytes);
/// With so many digits after the point.
std::string Fixed(double number, int digits);
/// "1,234,567", of a count.
std::string Grouped(int64_t count);

}  // namespace caffe::core

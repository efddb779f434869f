#include "caffe/diagnosis/text_table.hpp"

#include <algorithm>
#include <iomanip>

#include "caffe/error.hpp"

namespace caffe::core {

TextTable::TextTable(const std::vector<Column>& columns) : columns_(columns), rows_(1) {
  for (const Column& column : columns) rows_[0].push_back(column.heading);
}

std::vector<std::string> TextTable::Lines() const {
  constexpr int kWidest = 48;  // A longer cell pushes the rest of its row, and no other, aside.
  std::vector<int> widths(columns_.size());
  for (const auto& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::clamp<int>(std::ssize(row[i]), widths[i], kWidest);
  }
  std::vector<std::string> lines;
  lines.reserve(rows_.size());
  for (const auto& row : rows_) {
    std::string& line = lines.emplace_back();
    for (size_t i = 0; i < row.size(); ++i)
      line += Text(columns_[i].side == kLeft ? std::left : std::right, std::setw(widths[i]), row[i],
                   columns_[i].gap);
    line.erase(line.find_last_not_of(' ') + 1);
  }
  return lines;
}

TextTable MemoryTable(const char* title, const std::vector<std::pair<const char*, size_t>>& parts) {
  TextTable table({{title}, {"MB", TextTable::kRight}});
  size_t total = 0;
  for (const auto& [part, bytes] : parts) {
    table.Add({Text("  ", part), Megabytes(bytes)});
    total += bytes;
  }
  table.Add({"  in all", Megabytes(total)});
  return table;
}

std::string Megabytes(double bytes) { return Fixed(bytes / 1e6, 3); }

std::string Fixed(double number, int digits) {
  return Text(std::fixed, std::setprecision(digits), number);
}

std::string Grouped(int64_t count) {
  std::string digits = std::to_string(count);
  for (auto at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, 1, ',');
  return digits;
}

}  // namespace caffe::core

#include "caffe/data/source/hdf5_list.hpp"

#include <filesystem>

#include "caffe/data/augment/transform.hpp"
#include "caffe/error.hpp"
#include "caffe/format/hdf5/hdf5_file.hpp"

namespace caffe::core {

std::vector<TextLine> ReadHdf5List(const std::string& list) {
  std::vector<TextLine> files;
  for (const TextLine& line : ReadLines(list)) {
    const std::string_view whole = Unquoted(line.text);
    const std::string_view word = FirstWord(whole);
    std::error_code unknown;
    if (word == whole || std::filesystem::exists(whole, unknown) ||
        !std::filesystem::is_regular_file(word, unknown)) {
      files.push_back({std::string(whole), line.line});
      continue;
    }
    for (std::string_view rest = whole; !rest.empty();
         rest = Trim(rest.substr(files.back().text.size()))) {
      files.push_back({std::string(FirstWord(rest)), line.line});
    }
  }
  if (files.empty()) throw FileError(list, " is empty; it must list at least one HDF5 file");
  return files;
}

std::vector<Shape> CheckedHdf5Shapes(const std::string& path,
                                     const std::vector<std::string>& datasets,
                                     std::vector<Shape>& row_shapes) {
  const Hdf5Id file = OpenHdf5File(path);
  std::vector<Shape> shapes;
  for (size_t i = 0; i < datasets.size(); ++i) {
    const std::string dataset = Text("dataset \"", datasets[i], "\" of ", path);
    const Shape& shape = shapes.emplace_back(Hdf5Shape(file, datasets[i]));
    if (shape.rank() == 0 || shape[0] == 0) throw Error(dataset, " has no rows: it is ", shape);
    RequireStoredValues(file, datasets[i]);
    if (shape[0] != shapes[0][0]) {
      throw Error(dataset, " has ", shape[0], " rows, but \"", datasets[0], "\" has ",
                  shapes[0][0]);
    }
    const Shape row = shape.Slice(1, shape.rank());
    if (row_shapes.size() == i) row_shapes.push_back(row);
    if (!SameButForUnitAxes(row, row_shapes[i])) {
      throw Error("each row of ", dataset, " is ", row, ", but in the first file it is ",
                  row_shapes[i]);
    }
  }
  return shapes;
}

std::vector<float> ReadHdf5Floats(const std::string& path, const std::string& dataset,
                                  size_t count) {
  std::vector<float> values(count);
  ReadHdf5Values(OpenHdf5File(path), dataset, values.data(), count);
  return values;
}

}  // namespace caffe::core

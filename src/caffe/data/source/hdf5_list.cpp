#include "caffe/data/source/hdf5_list.hpp"

#include <filesystem>

#include "caffe/error.hpp"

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

}  // namespace caffe::core

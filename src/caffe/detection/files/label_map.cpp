#include "caffe/detection/files/label_map.hpp"

#include "caffe/format/file/text_file.hpp"
#include "caffe/util/io.hpp"

namespace caffe::core {

LabelMap ReadLabelMap(const std::string& path) {
  LabelMap map;
  ReadProtoFromTextFileOrDie(path, &map);
  if (map.item().empty()) throw FileError(path, " has no item; it needs one for each class");
  for (int i = 0; i < map.item_size(); ++i) {
    if (map.item(i).has_name() && map.item(i).has_label()) continue;
    throw FileError(path, ": item ", i + 1, " needs both a name and a label");
  }
  return map;
}

std::vector<NamedSize> ReadNamedSizes(const std::string& path) {
  std::vector<NamedSize> images;
  for (const TextLine& line : ReadLines(path)) {
    const std::vector<std::string_view> words = Words(line.text);
    const auto side = [&](int i) { return ParseWholeNumber(words[i]).value_or(0); };
    if (words.size() != 3 || side(1) < 1 || side(2) < 1) {
      throw FileError(path, ':', line.line, ": \"", line.text,
                      "\" is not a name, a height and a width");
    }
    images.push_back({std::string(words[0]), side(1), side(2)});
  }
  if (images.empty()) throw FileError(path, " is empty; it needs a line for each image");
  return images;
}

}  // namespace caffe::core

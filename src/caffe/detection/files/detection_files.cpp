#include "caffe/detection/files/detection_files.hpp"

#include <boost/algorithm/string/split.hpp>
#include <charconv>
#include <filesystem>
#include <iomanip>

#include "caffe/data/augment/resize_fit.hpp"
#include "caffe/data/pipeline/setup.hpp"
#include "caffe/format/file/file.hpp"
#include "caffe/format/file/overwrite.hpp"
#include "caffe/format/file/text_file.hpp"

namespace caffe::core {

/// As a number if it is one, since COCO's identifiers are.
static std::string JsonName(const std::string& name) {
  if (name.empty() || name.find_first_not_of("0123456789") != std::string::npos) {
    return Text(std::quoted(name));
  }
  return name.substr(std::min(name.find_first_not_of('0'), name.size() - 1));
}

/// Whether the file starts as detections in that format do, here or in the SSD fork.
static bool HoldsDetections(const std::string& path, const std::string& format) {
  constexpr size_t kHeadSize = 4096;
  std::string head = ReadFile(path, kHeadSize);
  if (format == "COCO") {
    std::erase_if(head, [](unsigned char c) { return std::isspace(c) != 0; });
    return head == "[]" ||
           (head.starts_with(R"([{"image_id":)") && head.find(R"("score":)") != std::string::npos);
  }
  head = head.substr(0, head.find('\n'));
  const std::vector<std::string_view> words = Words(head);
  // After the image's name come the class, unless each has a file, the score and four edges.
  const int numbers = format == "VOC" ? 5 : 6;
  return std::ssize(words) > numbers &&
         std::all_of(words.end() - numbers, words.end(),
                     [](std::string_view word) { return ParseNumber(word).has_value(); });
}

DetectionFiles::DetectionFiles(const SaveOutputParameter& param, int classes, int background)
    : param_(param), images_(ReadNamedSizes(param.name_size_file())) {
  const std::string& format = param.output_format();
  if (format != "VOC" && format != "COCO" && format != "ILSVRC") {
    throw Error("output_format is \"", format, R"("; use "VOC", "COCO" or "ILSVRC")");
  }
  if (param.has_resize_param()) CheckResize(param.resize_param());
  if (param.has_num_test_image()) {
    images_.resize(
        PositiveSize("num_test_image", param.num_test_image(), static_cast<int>(images_.size())));
  }
  const LabelMap map = ReadLabelMap(param.label_map_file());
  for (const LabelMapItem& item : map.item()) class_names_.emplace(item.label(), item.name());
  for (int label = 0; label < classes; ++label) {
    if (label == background) continue;
    if (!class_names_.contains(label)) {
      throw FileError(param.label_map_file(), " has no item with the label ", label);
    }
    if (format == "VOC" && class_names_[label].find('/') != std::string::npos) {
      throw FileError(param.label_map_file(), " has the name \"", class_names_[label],
                      "\", which cannot be part of a file's name");
    }
    files_[format == "VOC" ? class_names_[label] + ".txt" : format == "COCO" ? ".json" : ".txt"];
  }
}

std::string DetectionFiles::PathOf(const std::string& ending) const {
  return Text(param_.output_directory(), '/', param_.output_name_prefix(), ending);
}

void DetectionFiles::PrepareFolder() const {
  for (const auto& [ending, text] : files_) {
    const std::string path = PathOf(ending);
    RequireReplaceable(path, "a file of detections",
                       [&] { return HoldsDetections(path, param_.output_format()); });
  }
  std::error_code failure;
  std::filesystem::create_directories(param_.output_directory(), failure);
  if (failure) throw FileError("cannot make ", param_.output_directory(), ": ", failure.message());
}

void DetectionFiles::Note(const NamedSize& image, const Detection& detection) {
  const Box box = InOriginalPixels(param_.resize_param(), detection.box, image.width, image.height);
  const auto rounded = [](float pixels) { return std::round(pixels * 100.0) / 100; };
  const std::string& name = class_names_.at(detection.label);
  if (param_.output_format() == "COCO") {
    std::string& text = files_[".json"];
    text +=
        Text(text.empty() ? "" : ",", "\n{\"image_id\": ", JsonName(image.name),
             ", \"category_id\": ", JsonName(name), ", \"score\": ", detection.score,
             ", \"bbox\": [", std::setprecision(9), rounded(box.edge[0]), ", ",
             rounded(box.edge[1]), ", ", rounded(box.side(0)), ", ", rounded(box.side(1)), "]}");
    return;
  }
  const bool by_class = param_.output_format() == "VOC";
  std::string& text = files_[by_class ? name + ".txt" : ".txt"];
  text += Text(image.name, by_class ? "" : Text(' ', detection.label), ' ', detection.score);
  for (const float edge : box.edge) text += Text(' ', std::trunc(rounded(edge)));
  text += '\n';
}

void DetectionFiles::Add(std::span<const Detection> detections) {
  if (NetsAreReadOnly()) return;
  if (next_ == 0 || next_ + 1 == images_.size()) PrepareFolder();
  for (const Detection& detection : detections) Note(images_[next_], detection);
  if (++next_ < images_.size()) return;
  next_ = 0;
  const auto finished = files_;
  for (auto& [ending, text] : files_) text.clear();
  for (const auto& [ending, text] : finished) {
    WriteFile(PathOf(ending), param_.output_format() == "COCO" ? Text('[', text, "\n]\n") : text);
  }
}

size_t SavedPlace(const std::string& state) {
  size_t place = 0;
  if (std::from_chars(state.data(), state.data() + state.size(), place).ec != std::errc()) {
    throw Error("its place in the name_size_file is damaged");
  }
  return place;
}

std::string DetectionFiles::SaveState() const {
  std::string state = Text(next_);
  for (const auto& [ending, text] : files_) state += '\0' + text;
  return state;
}

void DetectionFiles::RestoreState(const std::string& state) {
  next_ = SavedPlace(state) % images_.size();
  std::vector<std::string> parts;
  boost::split(parts, state, [](char c) { return c == '\0'; });
  if (parts.size() != files_.size() + 1) parts.assign(files_.size() + 1, "");
  for (size_t part = 1; auto& [ending, text] : files_) text = std::move(parts[part++]);
}

}  // namespace caffe::core

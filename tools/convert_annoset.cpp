#include "annotation_files.hpp"
#include "image_set_converter.hpp"

DEFINE_string(anno_type, "classification", "What follows each path: detection or classification");
DEFINE_string(label_type, "xml", "The annotations' format: xml (VOC's), json (COCO's) or txt");
DEFINE_string(label_map_file, "", "A LabelMap, which numbers the classes that xml and json name");
DEFINE_bool(check_label, false, "Fail if the label map has a name twice");
DEFINE_int32(min_dim, 0, "With --max_dim, scales each image so that its shorter side is this");
DEFINE_int32(max_dim, 0, "With --min_dim, scales an image less if its longer side would pass this");

namespace caffe {
namespace {

/// Splits `image annotation`. Either may be in double quotes, and the image may hold blanks
/// without.
std::pair<string, string> SplitPaths(const string& list, const core::TextLine& line) {
  const std::string_view text = line.text;
  const size_t start = text.size() > 1 && text.ends_with('"')
                           ? text.rfind('"', text.size() - 2)
                           : text.size() - core::Words(text).back().size();
  if (start == 0 || start == std::string_view::npos) {
    throw FileError(list, ':', line.line, ": \"", text,
                    "\" is not an image and its annotation file");
  }
  return {string(core::Unquoted(core::Trim(text.substr(0, start)))),
          string(core::Unquoted(text.substr(start)))};
}

/// The size to store an image at; empty to leave it.
cv::Size StoredSize(cv::Size own) {
  if (FLAGS_min_dim <= 0) return {FLAGS_resize_width, FLAGS_resize_height};
  const double scale = std::min(1.0 * FLAGS_min_dim / std::min(own.width, own.height),
                                1.0 * FLAGS_max_dim / std::max(own.width, own.height));
  return {std::max(cvRound(own.width * scale), 1), std::max(cvRound(own.height * scale), 1)};
}

/// Returns the image's own size when upright, and the one that it is stored at.
std::pair<cv::Size, cv::Size> ReadInto(const string& path, AnnotatedDatum& record,
                                       core::Orientation* orientation = nullptr) {
  const cv::Size own = ReadAsFlagged(path, {}, record.mutable_datum(), orientation);
  const cv::Size stored = StoredSize(own);
  if (stored.empty() || stored == own) return {own, own};
  return {own, ReadAsFlagged(path, stored, record.mutable_datum())};
}

Converted ConvertClassified(const string& path, const core::ListedImage& image) {
  AnnotatedDatum record;
  const cv::Size size = ReadInto(path, record).second;
  record.mutable_datum()->set_label(image.label);
  return Converted::Of(record, size, path);
}

void ConvertDetections(const vector<string>& arguments) {
  const AnnotationReader reader(FLAGS_label_type, FLAGS_label_map_file, FLAGS_check_label);
  vector<core::ListedImage> images;
  std::map<int, string> annotations;  // By line.
  for (const core::TextLine& line : core::ReadLines(arguments[1])) {
    const auto [image, annotation] = SplitPaths(arguments[1], line);
    images.push_back({.path = image, .line = line.line});
    annotations[line.line] = arguments[0] + annotation;
  }
  if (images.empty()) throw FileError(arguments[1], " is empty; it needs a line for each image");
  const auto convert = [&](const string& path, const core::ListedImage& image) {
    AnnotatedDatum record;
    core::Orientation orientation;
    const auto [own, stored] = ReadInto(path, record, &orientation);
    record.mutable_datum()->set_label(-1);
    record.set_type(AnnotatedDatum::BBOX);
    reader.Read(annotations.at(image.line), own.width, own.height, record, orientation);
    return Converted::Of(record, stored, path);
  };
  ImageSetConverter(arguments, std::move(images), convert).Run();
}

int ConvertAnnotatedSet(const vector<string>& arguments) {
  RequireArguments(arguments, 3, 3);
  CheckConversionFlags();
  if ((FLAGS_min_dim > 0) != (FLAGS_max_dim > 0)) {
    throw Error("--min_dim is ", FLAGS_min_dim, " and --max_dim is ", FLAGS_max_dim,
                "; give both or neither");
  }
  if (FLAGS_min_dim > 0 && FLAGS_resize_height > 0) {
    throw Error("give --min_dim and --max_dim, or --resize_height and --resize_width; not both");
  }
  if (FLAGS_anno_type == "detection") {
    ConvertDetections(arguments);
  } else if (FLAGS_anno_type == "classification") {
    ImageSetConverter(arguments, core::ReadImageSet(arguments[1]).images, ConvertClassified).Run();
  } else {
    throw Error("--anno_type is \"", FLAGS_anno_type, "\"; use detection or classification");
  }
  return 0;
}

}  // namespace
}  // namespace caffe

int main(int argc, char** argv) {
  return caffe::RunProgram(
      argc, argv,
      "Usage: convert_annoset --anno_type detection [FLAGS] ROOT/ LIST DB\n"
      "Stores images and their objects in a new database for AnnotatedData. Each line of LIST has\n"
      "two paths under ROOT/, such as: images/0007.jpg annotations/0007.xml",
      caffe::ConvertAnnotatedSet);
}

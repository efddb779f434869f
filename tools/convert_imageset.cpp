#include "image_set_converter.hpp"

DEFINE_uint32(label_count, 0, "If set, each line ends in this many real numbers, all stored");

namespace caffe {
namespace {

Converted ConvertLabelled(const string& path, const core::ListedImage& image) {
  Datum datum;
  const cv::Size size = ReadAsFlagged(path, {FLAGS_resize_width, FLAGS_resize_height}, &datum);
  datum.set_label(image.label);
  datum.mutable_labels()->Add(image.labels.begin(), image.labels.end());
  return Converted::Of(datum, size, image.path);
}

int ConvertImageSet(const vector<string>& arguments) {
  RequireArguments(arguments, 3, 3);
  CheckConversionFlags();
  ImageSetConverter(arguments, core::ReadImageSet(arguments[1], FLAGS_label_count).images,
                    ConvertLabelled)
      .Run();
  return 0;
}

}  // namespace
}  // namespace caffe

int main(int argc, char** argv) {
  return caffe::RunProgram(
      argc, argv,
      "Usage: convert_imageset [FLAGS] ROOT/ LIST DB\n"
      "Stores images in a new database of Datums. Each line of LIST is a path under ROOT/, a\n"
      "space and a label, such as: cats/0007.jpg 3\n"
      "If ROOT/ holds a folder for each class, give it again as LIST.",
      caffe::ConvertImageSet);
}

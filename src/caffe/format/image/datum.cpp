// The functions of util/io.hpp that convert between images and Datums.
#include <opencv2/core.hpp>

#include "caffe/format/file/file.hpp"
#include "caffe/format/image/image.hpp"
#include "caffe/util/io.hpp"

namespace caffe {
namespace {

cv::Mat DecodeImageOf(const Datum& datum, core::Channels channels) {
  if (!datum.encoded()) throw Error("cannot decode a Datum that is not encoded");
  try {
    return core::DecodeImage(datum.data(), channels);
  } catch (const Error& error) {
    throw Error("cannot decode the image in a Datum: ", error.what());
  }
}

bool DecodeDatumInPlace(Datum* datum, core::Channels channels) {
  if (!datum->encoded()) return false;
  CVMatToDatum(DecodeImageOf(*datum, channels), datum);
  return true;
}

}  // namespace

cv::Mat ReadImageToCVMat(const string& file, int height, int width, bool is_color) {
  cv::Mat image;
  core::ReadsOrLogs(
      [&] { image = core::ReadImage(file, core::ColorOrGray(is_color), height, width); });
  return image;
}

cv::Mat ReadImageToCVMat(const string& file, bool is_color) {
  return ReadImageToCVMat(file, 0, 0, is_color);
}

bool ReadImageToDatum(const string& file, int label, int height, int width, bool is_color,
                      const string& encoding, Datum* datum) {
  return core::ReadsOrLogs([&] {
    core::ReadImageDatum(file, core::ColorOrGray(is_color), height, width, encoding, datum);
    datum->set_label(label);
  });
}

cv::Mat DecodeDatumToCVMat(const Datum& datum, bool is_color) {
  return DecodeImageOf(datum, core::ColorOrGray(is_color));
}

cv::Mat DecodeDatumToCVMatNative(const Datum& datum) {
  return DecodeImageOf(datum, core::Channels::kNative);
}

bool DecodeDatum(Datum* datum, bool is_color) {
  return DecodeDatumInPlace(datum, core::ColorOrGray(is_color));
}

bool DecodeDatumNative(Datum* datum) { return DecodeDatumInPlace(datum, core::Channels::kNative); }

void CVMatToDatum(const cv::Mat& image, Datum* datum) {
  if (image.depth() != CV_8U || image.dims > 2) {
    throw Error("a Datum takes a two-dimensional matrix of unsigned bytes, not one of ",
                cv::typeToString(image.type()), " with ", image.dims, " dimensions");
  }
  datum->set_encoded(false);
  datum->clear_float_data();
  datum->set_height(image.rows);
  datum->set_width(image.cols);
  datum->set_channels(image.channels());
  string& bytes = *datum->mutable_data();
  bytes.resize(image.total() * image.channels());
  if (bytes.empty()) return;
  vector<cv::Mat> planes;
  planes.reserve(image.channels());
  for (int c = 0; c < image.channels(); ++c)
    planes.emplace_back(image.size(), CV_8U, &bytes[c * image.total()]);
  cv::split(image, planes.data());
}

}  // namespace caffe

// The samples that come from OpenCV's matrices.
#include <climits>
#include <opencv2/imgproc.hpp>

#include "caffe/data/decode/mask.hpp"
#include "caffe/error.hpp"

namespace caffe::core {

Sample ViewMatrix(const cv::Mat& image) {
  if (image.empty() || image.dims != 2)
    throw Error("the image is empty, or does not have two axes");
  if (image.depth() != CV_8U && image.depth() != CV_32F) {
    throw Error("the image has OpenCV depth ", image.depth(), "; it must be CV_8U or CV_32F");
  }
  if (image.step1() * image.rows > INT_MAX) {
    throw Error("an image of ", image.rows, "x", image.cols, " pixels is too large");
  }
  return {.shape = {image.channels(), image.rows, image.cols},
          .strides = {1, static_cast<int>(image.step1()), image.channels()},
          .dtype = image.depth() == CV_8U ? DType::kU8 : DType::kF32,
          .values = image.data,
          .owner = std::make_shared<cv::Mat>(image)};
}

Sample ResizedBilinearly(const Sample& sample, int height, int width, double factor) {
  const auto [channels, rows, columns] = sample.shape;
  if (std::min({channels, rows, columns, height, width}) <= 0 || channels > CV_CN_MAX ||
      int64_t{height} * width > INT_MAX / channels) {
    throw Error("cannot resize an image of ", sample.shape, " to ", height, "x", width);
  }
  const cv::Mat image(rows, columns,
                      CV_MAKETYPE(sample.dtype == DType::kU8 ? CV_8U : CV_32F, channels),
                      const_cast<void*>(sample.values), sample.strides.row * SizeOf(sample.dtype));
  cv::Mat resized;
  cv::resize(image, resized, factor > 0 ? cv::Size() : cv::Size(width, height), factor, factor);
  return ViewMatrix(resized);
}

size_t CountMatrices(const std::vector<cv::Mat>& images) { return images.size(); }

Sample ViewMatrix(const std::vector<cv::Mat>& images, size_t index) {
  return ViewMatrix(images[index]);
}

Sample DecodeMaskSample(std::string_view file) { return ViewMatrix(DecodeMask(file)); }

Sample DecodeSample(std::string_view file, Channels channels, DecodeNotes* notes) {
  return ViewMatrix(DecodeImage(file, channels, notes));
}

}  // namespace caffe::core

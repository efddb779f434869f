// The samples that come from OpenCV's matrices.
#include <climits>
#include <opencv2/core/mat.hpp>

#include "caffe/data/decode/sample.hpp"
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

size_t CountMatrices(const std::vector<cv::Mat>& images) { return images.size(); }

Sample ViewMatrix(const std::vector<cv::Mat>& images, size_t index) {
  return ViewMatrix(images[index]);
}

Sample DecodeSample(std::string_view file, Channels channels, DecodeNotes* notes) {
  return ViewMatrix(DecodeImage(file, channels, notes));
}

}  // namespace caffe::core

// Stands in for the data sources that need OpenCV.
#include "caffe/data/source/source.hpp"
#include "caffe/format/absent.hpp"

namespace caffe::core {

[[noreturn]] static void FailForMatrix() { FailWithout("USE_OPENCV", "a cv::Mat"); }

Sample ViewMatrix(const cv::Mat&) { FailForMatrix(); }
Sample ViewMatrix(const std::vector<cv::Mat>&, size_t) { FailForMatrix(); }
size_t CountMatrices(const std::vector<cv::Mat>&) { FailForMatrix(); }

Sample DecodeSample(std::string_view, Channels, DecodeNotes*) {
  FailWithout("USE_OPENCV", "decoding an image");
}

std::unique_ptr<Source> OpenImageList(const ImageDataParameter&) {
  FailWithout("USE_OPENCV", "a list of images");
}

std::unique_ptr<Source> OpenImageFiles(const ImageDataParameter&, const std::vector<std::string>&) {
  FailWithout("USE_OPENCV", "reading images");
}

std::unique_ptr<Source> OpenWindows(const LayerParameter&, const Transform&, DType) {
  FailWithout("USE_OPENCV", "a window file");
}

}  // namespace caffe::core

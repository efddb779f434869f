#include "caffe/format/absent.hpp"
#include "caffe/data/source/source.hpp"
#include "caffe/format/image/jpeg_window.hpp"
#include "caffe/layer_factory.hpp"
#include "caffe/util/io.hpp"

namespace caffe {
namespace core {

[[noreturn]] static void FailToDecode() { FailWithout("USE_OPENCV", "decoding an image"); }
[[noreturn]] static void FailForMatrix() { FailWithout("USE_OPENCV", "a cv::Mat"); }

std::string JpegLibraryName() { return "none (USE_OPENCV is off)"; }
std::optional<JpegHeader> ProbeJpeg(std::string_view, Channels) { FailToDecode(); }
void DecodeJpegWindow(std::string_view, Channels, int, const Rect&, uint8_t*) { FailToDecode(); }
Sample DecodeSample(std::string_view, Channels) { FailToDecode(); }

Sample ViewMatrix(const cv::Mat&) { FailForMatrix(); }
Sample ViewMatrix(const vector<cv::Mat>&, size_t) { FailForMatrix(); }
size_t CountMatrices(const vector<cv::Mat>&) { FailForMatrix(); }

std::unique_ptr<Source> OpenImageList(const ImageDataParameter&) {
  FailWithout("USE_OPENCV", "a list of images");
}

}  // namespace core

bool ReadImageToDatum(const string&, int, int, int, bool, const string&, Datum*) {
  core::FailToDecode();
}

bool DecodeDatumNative(Datum* datum) {
  if (datum->encoded()) core::FailToDecode();
  return false;
}

bool DecodeDatum(Datum* datum, bool) { return DecodeDatumNative(datum); }

template <typename Dtype>
static shared_ptr<Layer<Dtype>> RefuseWindowLayer(const LayerParameter&) {
  core::FailWithout("USE_OPENCV", "this type of layer");
}
REGISTER_LAYER_CREATOR(WindowData, RefuseWindowLayer);

}  // namespace caffe

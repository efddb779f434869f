#include "caffe/format/absent.hpp"
#include "caffe/format/image/jpeg_region.hpp"
#include "caffe/util/io.hpp"

namespace caffe {
namespace core {

[[noreturn]] static void FailToDecode() { FailWithout("USE_OPENCV", "decoding an image"); }

std::string JpegLibraryName() { return "none (USE_OPENCV is off)"; }
std::optional<JpegHeader> ProbeJpeg(std::string_view, Channels) { FailToDecode(); }
std::string DecodeJpegRegion(std::string_view, Channels, int, const Rect&, uint8_t*) {
  FailToDecode();
}
void WarnOfDamage(const std::string&, const std::string&) {}

}  // namespace core

bool ReadImageToDatum(const string&, int, int, int, bool, const string&, Datum*) {
  core::FailToDecode();
}

bool DecodeDatumNative(Datum* datum) {
  if (datum->encoded()) core::FailToDecode();
  return false;
}

bool DecodeDatum(Datum* datum, bool) { return DecodeDatumNative(datum); }

}  // namespace caffe

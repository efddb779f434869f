#include <tiffio.h>

#include <array>
#include <memory>
#include <opencv2/imgproc.hpp>
#include <sstream>
#include <tiffio.hxx>

#include "caffe/error.hpp"
#include "caffe/format/image/image_codecs.hpp"

namespace caffe::core {

/// libtiff would darken the colours by an unassociated alpha, but here alpha is only dropped.
static void KeepColorsUnblended(TIFF* tiff) {
  uint16_t count = 0;
  const uint16_t* kinds = nullptr;
  TIFFGetField(tiff, TIFFTAG_EXTRASAMPLES, &count, &kinds);
  uint16_t associated = EXTRASAMPLE_ASSOCALPHA;
  if (count == 1 && kinds[0] == EXTRASAMPLE_UNASSALPHA) {
    TIFFSetField(tiff, TIFFTAG_EXTRASAMPLES, 1, &associated);
  }
}

DecodedImage DecodeTiff(std::string_view bytes, Channels /*channels*/) {
  [[maybe_unused]] static const std::array kPrinters = {TIFFSetErrorHandler(nullptr),
                                                        TIFFSetWarningHandler(nullptr)};
  const char* const damaged = "the TIFF data is damaged or truncated";
  std::istringstream stream{std::string(bytes)};
  const std::unique_ptr<TIFF, void (*)(TIFF*)> tiff(TIFFStreamOpen("", &stream), TIFFClose);
  if (!tiff) throw Error(damaged);
  KeepColorsUnblended(tiff.get());

  TIFFRGBAImage image;
  std::array<char, 1024> refusal{};
  if (TIFFRGBAImageBegin(&image, tiff.get(), /*stop_on_error=*/1, refusal.data()) == 0) {
    throw Error("this kind of TIFF is not supported (", refusal.data(), ')');
  }
  const std::unique_ptr<TIFFRGBAImage, void (*)(TIFFRGBAImage*)> ender(&image, TIFFRGBAImageEnd);
  CheckCompressedSize("TIFF", image.height, image.width, bytes.size());
  image.req_orientation = image.orientation;  // libtiff can flip an image, but not transpose it.
  cv::Mat pixels = NewImage(image.height, image.width, 4);
  if (TIFFRGBAImageGet(&image, pixels.ptr<uint32_t>(), image.width, image.height) == 0) {
    throw Error(damaged);
  }
  const bool gray = image.photometric <= PHOTOMETRIC_MINISBLACK;
  cv::cvtColor(pixels, pixels,
               image.alpha != 0 ? cv::COLOR_RGBA2BGRA
               : gray           ? cv::COLOR_RGBA2GRAY
                                : cv::COLOR_RGBA2BGR);
  return {pixels, {Orientation::FromTag(image.orientation)}};
}

}  // namespace caffe::core

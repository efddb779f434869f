#include <png.h>

#include <climits>
#include <cstring>
#include <opencv2/core.hpp>
#include <optional>
#include <vector>

#include "caffe/base/scope_guards.hpp"
#include "caffe/error.hpp"
#include "caffe/format/image/image_codecs.hpp"

namespace caffe::core {
namespace {

/// libpng lets its error handler leave by any route, and frees everything in png_destroy.
[[noreturn]] void ThrowPngError(png_structp /*png*/, const char* words) {
  throw Error("the PNG data is damaged (", words, ')');
}

/// Its warnings are about metadata, such as colour profiles, that nothing here uses.
void IgnorePngWarning(png_structp /*png*/, const char* /*words*/) {}

void TakePngBytes(png_structp png, png_bytep into, size_t size) {
  std::string_view& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (size > rest.size()) throw Error("the PNG data is truncated");
  std::memcpy(into, rest.data(), size);
  rest.remove_prefix(size);
}

/// Asks for bytes of gray, BGR or BGRA. Alpha is dropped, not blended.
void ChoosePngConversion(png_structp png, png_infop info, Channels channels) {
  const int kind = png_get_color_type(png, info);
  const bool stored_color = (kind & PNG_COLOR_MASK_COLOR) != 0;
  const bool stored_alpha = (kind & PNG_COLOR_MASK_ALPHA) != 0 ||
                            (stored_color && png_get_valid(png, info, PNG_INFO_tRNS) != 0);
  const bool native = channels == Channels::kNative;
  const bool color = native ? stored_color || stored_alpha : channels == Channels::kBgr;

  png_set_strip_16(png);
  png_set_expand(png);
  if (!native || !stored_alpha) png_set_strip_alpha(png);
  if (color && stored_color) png_set_bgr(png);
  if (color && !stored_color) png_set_gray_to_rgb(png);
  if (!color && stored_color) png_set_rgb_to_gray(png, PNG_ERROR_ACTION_NONE, 0.299, 0.587);
}

std::vector<png_bytep> PngRows(const cv::Mat& image) {
  std::vector<png_bytep> rows(image.rows);
  for (int y = 0; y < image.rows; ++y) rows[y] = const_cast<png_bytep>(image.ptr(y));
  return rows;
}

/// Without `channels`, it gives the stored numbers, and those of 16 bits as pairs of bytes.
DecodedImage ReadPng(std::string_view bytes, std::optional<Channels> channels,
                     int* depth = nullptr) {
  png_structp png =
      png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, ThrowPngError, IgnorePngWarning);
  png_infop info = png_create_info_struct(png);
  const ScopeExit destroy([&] { png_destroy_read_struct(&png, &info, nullptr); });
  if (info == nullptr) throw std::bad_alloc();
  png_set_read_fn(png, &bytes, TakePngBytes);
  png_read_info(png, info);
  const uint32_t height = png_get_image_height(png, info);
  const uint32_t width = png_get_image_width(png, info);
  CheckImageSize(height, width);
  constexpr size_t kBestDeflateRatio = 1032;
  if (png_get_rowbytes(png, info) * height / kBestDeflateRatio > bytes.size()) {
    throw Error("the PNG data is truncated: it is too short for ", height, 'x', width, " pixels");
  }

  if (channels) {
    ChoosePngConversion(png, info, *channels);
  } else {
    png_set_packing(png);
    png_set_strip_alpha(png);
  }
  png_set_interlace_handling(png);
  png_read_update_info(png, info);
  if (depth != nullptr) *depth = png_get_bit_depth(png, info);
  DecodedImage image{
      NewImage(height, width, static_cast<int>(png_get_rowbytes(png, info) / width))};
  png_read_image(png, PngRows(image.pixels).data());
  png_read_end(png, info);
  png_uint_32 exif_size = 0;
  if (png_bytep exif = nullptr; png_get_eXIf_1(png, info, &exif_size, &exif) != 0) {
    image.notes.orientation = ExifOrientation({exif, exif_size});
  }
  return image;
}

}  // namespace

DecodedImage DecodePng(std::string_view bytes, Channels channels) {
  return ReadPng(bytes, channels);
}

DecodedImage DecodePngLevels(std::string_view bytes) {
  int depth = 0;
  DecodedImage image = ReadPng(bytes, std::nullopt, &depth);
  if (depth <= CHAR_BIT) return image;
  std::vector<cv::Mat> halves;
  cv::split(image.pixels.reshape(2), halves);
  if (cv::countNonZero(halves[0]) > 0) throw Error("it has labels above 255");
  image.pixels = halves[1].reshape(image.pixels.channels() / 2);
  return image;
}

std::string EncodePng(const cv::Mat& image) {
  png_structp png =
      png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, ThrowPngError, IgnorePngWarning);
  png_infop info = png_create_info_struct(png);
  const ScopeExit destroy([&] { png_destroy_write_struct(&png, &info); });
  if (info == nullptr) throw std::bad_alloc();
  std::string bytes;
  const auto append = [](png_structp writer, png_bytep data, size_t size) {
    static_cast<std::string*>(png_get_io_ptr(writer))->append(reinterpret_cast<char*>(data), size);
  };
  png_set_write_fn(png, &bytes, append, [](png_structp) {});
  const int kind = image.channels() == 1   ? PNG_COLOR_TYPE_GRAY
                   : image.channels() == 3 ? PNG_COLOR_TYPE_RGB
                                           : PNG_COLOR_TYPE_RGB_ALPHA;
  png_set_IHDR(png, info, image.cols, image.rows, 8, kind, PNG_INTERLACE_NONE,
               PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
  // Data sets are large, so speed counts for more than the last few percent of size.
  png_set_compression_level(png, 1);
  png_set_filter(png, PNG_FILTER_TYPE_BASE, PNG_FILTER_SUB);
  png_write_info(png, info);
  png_set_bgr(png);
  png_write_image(png, PngRows(image).data());
  png_write_end(png, info);
  return bytes;
}

}  // namespace caffe::core

#include "caffe/format/image/image.hpp"

#include <libexif/exif-data.h>

#include <algorithm>
#include <atomic>
#include <opencv2/core.hpp>
#include <opencv2/imgproc.hpp>

#include "caffe/base/limits.hpp"
#include "caffe/format/file/file.hpp"
#include "caffe/format/image/image_codecs.hpp"
#include "caffe/format/image/jpeg_region.hpp"
#include "caffe/util/io.hpp"

namespace caffe::core {
namespace {

struct ImageCodec {
  DecodedImage (*decode)(std::string_view, Channels);
  std::string (*encode)(const cv::Mat&);
};

constexpr ImageCodec kJpegCodec{DecodeJpeg, EncodeJpeg};
constexpr ImageCodec kPngCodec{DecodePng, EncodePng};
constexpr ImageCodec kTiffCodec{DecodeTiff, EncodePng};
constexpr ImageCodec kWebpCodec{DecodeWebp, EncodePng};
constexpr ImageCodec kBmpCodec{DecodeBmp, EncodeBmp};
constexpr ImageCodec kPnmCodec{DecodePnm, EncodePnm};

const ImageCodec& CodecOfContent(std::string_view bytes) {
  using namespace std::string_view_literals;
  if (IsJpeg(bytes)) return kJpegCodec;
  if (bytes.starts_with("\x89PNG")) return kPngCodec;
  for (const std::string_view start : {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}) {
    if (bytes.starts_with(start)) return kTiffCodec;
  }
  if (bytes.starts_with("RIFF") && bytes.find("WEBP") == 8) return kWebpCodec;
  if (bytes.starts_with("BM")) return kBmpCodec;
  if (bytes.size() > 2 && bytes[0] == 'P' && bytes[1] >= '1' && bytes[1] <= '6') return kPnmCodec;

  string what = DescribeWrongFileType(bytes);
  const char* convert = " image; convert it to JPEG or PNG";
  if (bytes.starts_with("GIF8")) what = Text("is a GIF", convert);
  if (bytes.size() > 12 && bytes.substr(4, 4) == "ftyp") what = Text("is a HEIC or AVIF", convert);
  throw Error("it ", what.empty() ? "is not a JPEG, PNG, TIFF, WebP, BMP or PNM image" : what);
}

const ImageCodec& CodecOfFormat(std::string_view format) {
  string name(format.substr(format.starts_with('.') ? 1 : 0));
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  if (name == "jpg" || name == "jpeg" || name == "jpe") return kJpegCodec;
  if (name == "png") return kPngCodec;
  if (name == "bmp") return kBmpCodec;
  if (name == "ppm" || name == "pgm" || name == "pnm") return kPnmCodec;
  throw Error("cannot encode images as \"", format, "\"; use jpg, png, bmp or pnm");
}

cv::Mat Upright(cv::Mat image, const Orientation& orientation) {
  if (orientation.transposes) image = cv::Mat(image.t());
  if (orientation.flips_x) cv::flip(image, image, 1);
  if (orientation.flips_y) cv::flip(image, image, 0);
  return image;
}

/// With the weights and the rounding of cv::imread, from which cv::cvtColor differs by a level now
/// and then. The sums are exact in a float, and the offset makes a tie round up.
cv::Mat Gray(const cv::Mat& color) {
  std::vector<float> weights = {1868 / 16384.0F, 9617 / 16384.0F, 4899 / 16384.0F, 0x1p-15F};
  if (color.channels() == 4) weights.insert(weights.end() - 1, 0);
  cv::Mat gray;
  cv::transform(color, gray, cv::Mat(weights).t());
  return gray;
}

cv::Mat WithChannels(cv::Mat image, Channels channels) {
  if (channels == Channels::kGray && image.channels() != 1) {
    image = Gray(image);
  } else if (channels == Channels::kBgr && image.channels() != 3) {
    cv::cvtColor(image, image, image.channels() == 1 ? cv::COLOR_GRAY2BGR : cv::COLOR_BGRA2BGR);
  }
  return image;
}

cv::Mat DecodeImageFile(std::string_view bytes, const string& path, Channels channels, int height,
                        int width, DecodeNotes& notes) {
  try {
    cv::Mat image = DecodeImage(bytes, channels, &notes);
    WarnOfDamage(path, notes.warning);
    if (height <= 0 || width <= 0) return image;
    cv::Mat resized = NewImage(height, width, image.channels());
    cv::resize(image, resized, resized.size());
    return resized;
  } catch (const Error& error) {
    throw FileError("cannot read the image ", path, ": ", error.what());
  }
}

}  // namespace

Orientation ExifOrientation(std::span<const uint8_t> exif) {
  string block(exif.begin(), exif.end());
  if (!block.starts_with(kExifSignature)) block.insert(0, kExifSignature);
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(exif_data_new(), exif_data_unref);
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(data.get(), reinterpret_cast<const uint8_t*>(block.data()), block.size());
  const ExifEntry* tag = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (tag == nullptr || tag->size < sizeof(ExifShort)) return {};
  return Orientation::FromTag(exif_get_short(tag->data, exif_data_get_byte_order(data.get())));
}

void CheckImageSize(int64_t height, int64_t width) {
  constexpr int64_t kMostPixels = int64_t{1} << 30;
  if (height <= 0 || width <= 0) throw Error("its size is ", height, 'x', width, " pixels");
  if (height > kMostPixels / width) {
    throw Error("its size, ", height, 'x', width, " pixels, exceeds the limit of ", kMostPixels);
  }
}

void CheckCompressedSize(const char* format, int64_t height, int64_t width, size_t file_bytes) {
  constexpr int64_t kAlwaysAllowed = 1 << 24, kMostPixelsPerByte = 1 << 12;
  CheckImageSize(height, width);
  if (std::cmp_less_equal((height * width - kAlwaysAllowed) / kMostPixelsPerByte, file_bytes))
    return;
  throw Error("the ", format, " data is truncated: it is too short for ", height, 'x', width,
              " pixels");
}

cv::Mat NewImage(int64_t height, int64_t width, int channels) {
  CheckImageSize(height, width);
  try {
    return cv::Mat(static_cast<int>(height), static_cast<int>(width), CV_8UC(channels));
  } catch (const cv::Exception&) {
    throw Error("there is not enough memory for ", height, 'x', width, " pixels");
  }
}

cv::Mat DecodeImage(std::string_view bytes, Channels channels, DecodeNotes* notes) {
  const DecodedImage decoded = CodecOfContent(bytes).decode(bytes, channels);
  if (notes != nullptr) *notes = decoded.notes;
  return Upright(WithChannels(decoded.pixels, channels), decoded.notes.orientation);
}

cv::Mat DecodeMask(std::string_view bytes) {
  const ImageCodec& codec = CodecOfContent(bytes);
  if (&codec == &kJpegCodec) throw Error("it is a JPEG, which blurs labels; use a PNG");
  const DecodedImage decoded =
      &codec == &kPngCodec ? DecodePngLevels(bytes) : codec.decode(bytes, Channels::kNative);
  std::vector<cv::Mat> planes;
  cv::split(decoded.pixels, planes);
  if (planes.size() > 2 &&
      cv::countNonZero((planes[0] != planes[1]) | (planes[0] != planes[2])) > 0)
    throw Error("it has colours; a mask must be an indexed or gray PNG, of the classes' numbers");
  return Upright(planes[0], decoded.notes.orientation);
}

void WarnOfDamage(const string& place, const string& warning) {
  constexpr int kMostWarnings = 100;
  static std::atomic<int64_t> count = 0;
  if (warning.empty() || ++count > kMostWarnings) return;
  LOG(WARNING) << place << ": the image is damaged, and is used as far as it decodes (" << warning
               << ')';
}

string ReadImageBytes(const string& path) {
  return ReadInput(path, kMostFileBytes, [&](std::string_view start) {
    try {
      CodecOfContent(start);
    } catch (const Error& error) {
      throw FileError("cannot read the image ", path, ": ", error.what());
    }
  });
}

cv::Mat ReadImage(const string& path, Channels channels, int height, int width) {
  DecodeNotes notes;
  return DecodeImageFile(ReadImageBytes(path), path, channels, height, width, notes);
}

void CheckImageFormat(std::string_view format) { CodecOfFormat(format); }

string EncodeImage(const cv::Mat& image, std::string_view format) {
  const ImageCodec& codec = CodecOfFormat(format);
  const bool fits = image.type() == CV_8UC1 || image.type() == CV_8UC3 ||
                    (image.type() == CV_8UC4 && &codec == &kPngCodec);
  if (image.empty() || image.dims != 2 || !fits) {
    throw Error("cannot encode a ", image.rows, 'x', image.cols, " matrix of ",
                cv::typeToString(image.type()), " as ", format);
  }
  return codec.encode(image);
}

cv::Mat ReadImageDatum(const string& path, Channels channels, int height, int width,
                       std::string_view encoding, Datum* datum, Orientation* orientation) {
  string bytes = ReadImageBytes(path);
  DecodeNotes notes;
  cv::Mat image = DecodeImageFile(bytes, path, channels, height, width, notes);
  if (orientation != nullptr) *orientation = notes.orientation;
  datum->Clear();
  if (encoding.empty()) {
    CVMatToDatum(image, datum);
    return image;
  }
  const ImageCodec& stored = CodecOfContent(bytes);
  const ImageCodec& wanted = encoding == kOwnEncoding ? stored : CodecOfFormat(encoding);
  const bool unchanged =
      &stored == &wanted && (height <= 0 || width <= 0) &&
      (orientation == nullptr || orientation->upright()) &&
      (channels != Channels::kGray || DecodeImage(bytes, Channels::kNative).channels() == 1);
  datum->set_data(unchanged ? std::move(bytes) : wanted.encode(image));
  datum->set_encoded(true);
  return image;
}

}  // namespace caffe::core

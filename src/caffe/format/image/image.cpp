#include "caffe/format/image/image.hpp"

#include <algorithm>
#include <opencv2/core.hpp>
#include <opencv2/imgproc.hpp>

#include "caffe/base/limits.hpp"
#include "caffe/format/file/file.hpp"
#include "caffe/format/image/image_codecs.hpp"
#include "caffe/format/image/jpeg_window.hpp"
#include "caffe/util/io.hpp"

namespace caffe::core {
namespace {

struct ImageCodec {
  DecodedImage (*decode)(std::string_view, Channels);
  std::string (*encode)(const cv::Mat&);
};

constexpr ImageCodec kJpegCodec{DecodeJpeg, EncodeJpeg};
constexpr ImageCodec kPngCodec{DecodePng, EncodePng};
constexpr ImageCodec kBmpCodec{DecodeBmp, EncodeBmp};
constexpr ImageCodec kPnmCodec{DecodePnm, EncodePnm};

const ImageCodec& CodecOfContent(std::string_view bytes) {
  using namespace std::string_view_literals;
  if (IsJpeg(bytes)) return kJpegCodec;
  if (bytes.starts_with("\x89PNG")) return kPngCodec;
  if (bytes.starts_with("BM")) return kBmpCodec;
  if (bytes.size() > 2 && bytes[0] == 'P' && bytes[1] >= '1' && bytes[1] <= '6') return kPnmCodec;

  string what = DescribeImpostor(bytes);
  const char* convert = " image; convert it to JPEG, PNG, BMP or PNM";
  if (bytes.starts_with("GIF8")) what = Text("is a GIF", convert);
  if (bytes.starts_with("II*\0"sv) || bytes.starts_with("MM\0*"sv))
    what = Text("is a TIFF", convert);
  if (bytes.starts_with("RIFF") && bytes.find("WEBP") == 8) what = Text("is a WebP", convert);
  if (bytes.size() > 12 && bytes.substr(4, 4) == "ftyp") what = Text("is a HEIC or AVIF", convert);
  throw Error("it ", what.empty() ? "is not a JPEG, PNG, BMP or PNM image" : what);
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

cv::Mat Upright(cv::Mat image, int orientation) {
  if (orientation < 2 || orientation > 8) return image;
  // 5 to 8 are 1 to 4 after a transposition. These are cv::flip's codes for 2, 3 and 4.
  constexpr int kFlips[] = {1, -1, 0};
  if (orientation > 4) image = cv::Mat(image.t());
  if (orientation != 5) cv::flip(image, image, kFlips[(orientation - 2) % 4]);
  return image;
}

/// The weights are those of OpenCV's decoders, which round unlike its cvtColor.
cv::Mat GrayOf(const cv::Mat& color) {
  constexpr int kBlue = 1868, kGreen = 9617, kRed = 4899, kShift = 14;
  cv::Mat gray = NewImage(color.rows, color.cols, 1);
  const uint8_t* from = color.data;
  for (size_t i = 0; i < color.total(); ++i, from += color.channels()) {
    gray.data[i] =
        (from[0] * kBlue + from[1] * kGreen + from[2] * kRed + (1 << (kShift - 1))) >> kShift;
  }
  return gray;
}

cv::Mat WithChannels(const cv::Mat& image, Channels channels) {
  if (channels == Channels::kGray && image.channels() != 1) return GrayOf(image);
  if (channels != Channels::kBgr || image.channels() == 3) return image;
  cv::Mat bgr;
  cv::cvtColor(image, bgr, image.channels() == 1 ? cv::COLOR_GRAY2BGR : cv::COLOR_BGRA2BGR);
  return bgr;
}

cv::Mat DecodeImageFile(std::string_view bytes, const string& path, Channels channels, int height,
                        int width) {
  try {
    cv::Mat image = DecodeImage(bytes, channels);
    if (height <= 0 || width <= 0) return image;
    cv::Mat resized = NewImage(height, width, image.channels());
    cv::resize(image, resized, resized.size());
    return resized;
  } catch (const Error& error) {
    throw FileError("cannot read the image ", path, ": ", error.what());
  }
}

}  // namespace

int ExifOrientation(std::string_view tiff) {
  const auto number = [&](size_t at, size_t size) {
    size_t value = 0;
    for (size_t i = 0; i < size && at + size <= tiff.size(); ++i) {
      value = value << 8 | static_cast<uint8_t>(tiff[tiff[0] == 'M' ? at + i : at + size - 1 - i]);
    }
    return value;
  };
  constexpr size_t kEntrySize = 12;
  constexpr size_t kOrientationTag = 0x112;
  const size_t directory = number(4, 4);
  for (size_t i = 0; i < number(directory, 2); ++i) {
    const size_t entry = directory + 2 + i * kEntrySize;
    if (number(entry, 2) == kOrientationTag) return static_cast<int>(number(entry + 8, 2));
  }
  return 1;
}

void CheckImageSize(int64_t height, int64_t width) {
  constexpr int64_t kMostPixels = int64_t{1} << 30;
  if (height <= 0 || width <= 0) throw Error("its size is ", height, 'x', width, " pixels");
  if (height > kMostPixels / width) {
    throw Error("its size, ", height, 'x', width, " pixels, exceeds the limit of ", kMostPixels);
  }
}

cv::Mat NewImage(int64_t height, int64_t width, int channels) {
  CheckImageSize(height, width);
  try {
    return cv::Mat(static_cast<int>(height), static_cast<int>(width), CV_8UC(channels));
  } catch (const cv::Exception&) {
    throw Error("there is not enough memory for ", height, 'x', width, " pixels");
  }
}

cv::Mat DecodeImage(std::string_view bytes, Channels channels) {
  const DecodedImage decoded = CodecOfContent(bytes).decode(bytes, channels);
  if (channels == Channels::kNative) return decoded.pixels;
  return Upright(WithChannels(decoded.pixels, channels), ExifOrientation(decoded.exif));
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
  return DecodeImageFile(ReadImageBytes(path), path, channels, height, width);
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
                       std::string_view encoding, Datum* datum) {
  string bytes = ReadImageBytes(path);
  cv::Mat image = DecodeImageFile(bytes, path, channels, height, width);
  datum->Clear();
  if (encoding.empty()) {
    CVMatToDatum(image, datum);
    return image;
  }
  const ImageCodec& stored = CodecOfContent(bytes);
  const ImageCodec& wanted = encoding == kOwnEncoding ? stored : CodecOfFormat(encoding);
  const bool unchanged =
      &stored == &wanted && (height <= 0 || width <= 0) &&
      (channels != Channels::kGray || DecodeImage(bytes, Channels::kNative).channels() == 1);
  datum->set_data(unchanged ? std::move(bytes) : wanted.encode(image));
  datum->set_encoded(true);
  return image;
}

}  // namespace caffe::core

// Image files as matrices of bytes. Any number of threads may call these functions.
// A source that calls one that returns a matrix must be listed in cmake/Formats.cmake.
#pragma once

#include <string>
#include <string_view>

#include "caffe/format/image/orientation.hpp"
#include "caffe/proto/caffe.pb.h"

namespace cv {
class Mat;
}

namespace caffe::core {

// Places in an image, for the code that must build without OpenCV.

struct Point {
  int x = 0, y = 0;
};

struct Rect {
  int x = 0, y = 0, width = 0, height = 0;

  /// One past the last column and row.
  int right() const { return x + width; }
  int bottom() const { return y + height; }
  int area() const { return width * height; }
};

enum class Channels {
  kGray,
  kBgr,
  /// Gray, BGR or BGRA, as stored.
  kNative,
};

inline Channels ColorOrGray(bool is_color) { return is_color ? Channels::kBgr : Channels::kGray; }

/// What decoding finds out besides the pixels.
struct DecodeNotes {
  /// How the stored pixels were turned.
  Orientation orientation;
  /// Damage that the decoder got past, if there was any.
  std::string warning;
};

/// Decodes a JPEG, PNG, TIFF, WebP, BMP or PNM, and turns it upright. Throws Error with the cause;
/// the caller adds the place. A truncated image is an error.
cv::Mat DecodeImage(std::string_view bytes, Channels channels, DecodeNotes* notes = nullptr);
/// Likewise, a byte for each pixel: an indexed PNG's index, or else the level of gray, unscaled.
cv::Mat DecodeMask(std::string_view bytes);
/// Logs the warning about the image at `place`, if there is one. Only the first hundred appear.
void WarnOfDamage(const std::string& place, const std::string& warning);

/// The bytes of a file, for DecodeImage. A large one that is no image is refused by its start.
std::string ReadImageBytes(const std::string& path);

/// Resizes, bilinearly, if `height` and `width` are positive. Throws FileError, naming `path`.
cv::Mat ReadImage(const std::string& path, Channels channels, int height = 0, int width = 0);

/// `format` is a file extension, with or without its dot: jpg, jpeg, png, bmp, ppm, pgm or pnm.
std::string EncodeImage(const cv::Mat& image, std::string_view format);
/// Throws the Error that EncodeImage would if it does not know `format`.
void CheckImageFormat(std::string_view format);

/// As an `encoding`: the format that the file has, or PNG if a TIFF or WebP has to be encoded anew.
inline constexpr std::string_view kOwnEncoding = "own";

/// What ReadImageToDatum does, but without a label, and a failure is a FileError. An encoded Datum
/// gets the file's own bytes unless the image is resized, made gray or of another format.
/// Returns the decoded image. With `orientation`, which is for images that have boxes, it says how
/// the image was turned, and stores no file that still needs turning.
cv::Mat ReadImageDatum(const std::string& path, Channels channels, int height, int width,
                       std::string_view encoding, Datum* datum, Orientation* orientation = nullptr);

}  // namespace caffe::core

// JPEG, PNG, BMP and PNM images as matrices of bytes. Any number of threads may call these.
// What calls a function that returns a matrix must be listed in cmake/Formats.cmake.
#pragma once

#include <string>
#include <string_view>

#include "caffe/proto/caffe.pb.h"

namespace cv {
class Mat;
}

namespace caffe::core {

enum class Channels {
  kGray,
  kBgr,
  /// Gray, BGR or BGRA, as stored; a JPEG's EXIF orientation is not applied.
  kNative,
};

inline Channels ColorOrGray(bool is_color) { return is_color ? Channels::kBgr : Channels::kGray; }

/// Gives the pixels that OpenCV's imdecode gives. Throws Error with the cause; the caller adds the
/// place. A truncated image is an error.
cv::Mat DecodeImage(std::string_view bytes, Channels channels);

/// The bytes of a file, for DecodeImage. A large one that is no image is refused by its start.
std::string ReadImageBytes(const std::string& path);

/// Resizes, bilinearly, if `height` and `width` are positive. Throws FileError, naming `path`.
cv::Mat ReadImage(const std::string& path, Channels channels, int height = 0, int width = 0);

/// `format` is a file extension, with or without its dot: jpg, jpeg, png, bmp, ppm, pgm or pnm.
std::string EncodeImage(const cv::Mat& image, std::string_view format);
/// Throws the Error that EncodeImage would if it does not know `format`.
void CheckImageFormat(std::string_view format);

/// As an `encoding`: the format that the file has.
inline constexpr std::string_view kOwnEncoding = "own";

/// What ReadImageToDatum does, but without a label, and a failure is a FileError. An encoded Datum
/// gets the file's own bytes unless the image is resized, made gray or of another format.
/// Returns the decoded image.
cv::Mat ReadImageDatum(const std::string& path, Channels channels, int height, int width,
                       std::string_view encoding, Datum* datum);

}  // namespace caffe::core

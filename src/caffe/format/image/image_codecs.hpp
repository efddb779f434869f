// The codecs behind image.hpp. They throw Error, without a file name.
#pragma once

#include <opencv2/core/mat.hpp>
#include <span>

#include "caffe/format/image/image.hpp"

namespace caffe::core {

struct DecodedImage {
  /// Gray, BGR or BGRA, and not yet upright. A codec need not give the channels it was asked for.
  cv::Mat pixels;
  DecodeNotes notes;
};

DecodedImage DecodeJpeg(std::string_view bytes, Channels channels);
DecodedImage DecodePng(std::string_view bytes, Channels channels);
/// The stored numbers, which must fit bytes: of gray, of a palette's entries, or of RGB.
DecodedImage DecodePngLevels(std::string_view bytes);
DecodedImage DecodeTiff(std::string_view bytes, Channels channels);
DecodedImage DecodeWebp(std::string_view bytes, Channels channels);
// These two are ours because stored databases may hold any kind of them. stb_image 2.27 reads no
// run-length BMP and no P1 to P4, gets 16-bit PNMs and OS/2 palettes wrong, makes three channels of
// a gray BMP, and fills a truncated PNM with whatever its memory held.
DecodedImage DecodeBmp(std::string_view bytes, Channels channels);
DecodedImage DecodePnm(std::string_view bytes, Channels channels);

// These take gray or BGR bytes; PNG also takes BGRA.
std::string EncodeJpeg(const cv::Mat& image);
std::string EncodePng(const cv::Mat& image);
std::string EncodeBmp(const cv::Mat& image);
std::string EncodePnm(const cv::Mat& image);

/// What an EXIF block starts with in a JPEG. Other formats may leave it out.
inline constexpr std::string_view kExifSignature("Exif\0\0", 6);
/// An EXIF block that cannot be read counts as missing.
Orientation ExifOrientation(std::span<const uint8_t> exif);

/// Throws if a header's size is impossible, or beyond 2^30 pixels.
void CheckImageSize(int64_t height, int64_t width);
/// Also throws if the image is huge and its file tiny. A small blank image may take almost no
/// bytes.
void CheckCompressedSize(const char* format, int64_t height, int64_t width, size_t file_bytes);
/// An uninitialised matrix of bytes, after CheckImageSize.
cv::Mat NewImage(int64_t height, int64_t width, int channels);

}  // namespace caffe::core

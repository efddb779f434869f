// The codecs behind image.hpp. They throw Error, without a file name.
#pragma once

#include <opencv2/core/mat.hpp>

#include "caffe/format/image/image.hpp"

namespace caffe::core {

struct DecodedImage {
  /// Gray, BGR or BGRA. A codec need not give the channels it was asked for.
  cv::Mat pixels;
  /// A JPEG's EXIF block from its TIFF header on, or nothing.
  std::string exif;
};

DecodedImage DecodeJpeg(std::string_view bytes, Channels channels);
DecodedImage DecodePng(std::string_view bytes, Channels channels);
DecodedImage DecodeBmp(std::string_view bytes, Channels channels);
DecodedImage DecodePnm(std::string_view bytes, Channels channels);

// These take gray or BGR bytes; PNG also takes BGRA.
std::string EncodeJpeg(const cv::Mat& image);
std::string EncodePng(const cv::Mat& image);
std::string EncodeBmp(const cv::Mat& image);
std::string EncodePnm(const cv::Mat& image);

/// From an EXIF block; 1 is upright. Metadata that cannot be read counts as missing.
int ExifOrientation(std::string_view tiff);

/// Throws if a header's size is impossible, or beyond 2^30 pixels.
void CheckImageSize(int64_t height, int64_t width);
/// An uninitialised matrix of bytes, after that check.
cv::Mat NewImage(int64_t height, int64_t width, int channels);

}  // namespace caffe::core

// P1 to P3 hold bits, gray and colour as decimal text; P4 to P6 hold them as bytes.
#include <algorithm>
#include <charconv>

#include "caffe/error.hpp"
#include "caffe/format/image/image_codecs.hpp"

namespace caffe::core {
namespace {

class PnmReader {
 public:
  explicit PnmReader(std::string_view bytes) : rest_(bytes.substr(2)), kind_(bytes[1] - '0') {
    width_ = Decimal();
    height_ = Decimal();
    CheckImageSize(height_, width_);
    if (!bitmap()) maximum_ = Decimal();
    if (maximum_ < 1 || maximum_ > UINT16_MAX) {
      throw Error("the PNM data is damaged: its maximum value is ", maximum_);
    }
    if (kind_ > 3) Byte();
  }

  cv::Mat Read() {
    const int channels = kind_ % 3 == 0 ? 3 : 1;
    constexpr int kMostPixelsPerByte = 8;
    if (height_ * width_ / kMostPixelsPerByte > std::ssize(rest_)) FailTruncated();
    cv::Mat image = NewImage(height_, width_, channels);
    uint8_t* pixel = image.data;
    for (int64_t y = 0; y < height_; ++y) {
      for (int64_t x = 0; x < width_; ++x, pixel += channels) {
        for (int c = channels - 1; c >= 0; --c)
          pixel[c] = bitmap() ? (Black(x) ? 0 : 255) : Sample();
      }
    }
    return image;
  }

 private:
  [[noreturn]] static void FailTruncated() { throw Error("the PNM data is truncated"); }

  bool bitmap() const { return kind_ % 3 == 1; }

  uint8_t Byte() {
    if (rest_.empty()) FailTruncated();
    const uint8_t byte = rest_.front();
    rest_.remove_prefix(1);
    return byte;
  }

  int64_t Decimal(size_t most_digits = std::string_view::npos) {
    while (true) {
      rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n\v\f"), rest_.size()));
      if (rest_.empty()) FailTruncated();
      if (rest_.front() != '#') break;
      rest_.remove_prefix(std::min(rest_.find_first_of("\r\n"), rest_.size()));
    }
    uint32_t value = 0;
    const auto [end, error] =
        std::from_chars(rest_.data(), rest_.data() + std::min(most_digits, rest_.size()), value);
    if (error != std::errc()) throw Error("the PNM data is damaged: a number is expected");
    rest_.remove_prefix(end - rest_.data());
    return value;
  }

  bool Black(int64_t x) {
    if (kind_ == 1) return Decimal(1) != 0;
    if (x % 8 == 0) packed_ = Byte();
    return (packed_ << x % 8 & 0x80) != 0;
  }

  /// The file's maximum value becomes 255. Of 16 full bits the high byte is kept, as in a PNG.
  uint8_t Sample() {
    int64_t value = kind_ <= 3 ? Decimal() : Byte();
    if (kind_ > 3 && maximum_ > UINT8_MAX) value = value << 8 | Byte();
    value = std::min(value, maximum_);
    if (maximum_ == UINT8_MAX) return value;
    return maximum_ == UINT16_MAX ? value >> 8 : value * UINT8_MAX / maximum_;
  }

  std::string_view rest_;
  int kind_;
  int64_t width_, height_;
  int64_t maximum_ = 1;
  uint8_t packed_ = 0;
};

}  // namespace

DecodedImage DecodePnm(std::string_view bytes, Channels /*channels*/) {
  return {PnmReader(bytes).Read()};
}

std::string EncodePnm(const cv::Mat& image) {
  const int channels = image.channels();
  std::string bytes = Text(channels == 1 ? "P5\n" : "P6\n", image.cols, ' ', image.rows, "\n255\n");
  for (int y = 0; y < image.rows; ++y) {
    for (int x = 0; x < image.cols; ++x) {
      for (int c = channels - 1; c >= 0; --c) bytes += static_cast<char>(image.ptr(y, x)[c]);
    }
  }
  return bytes;
}

}  // namespace caffe::core

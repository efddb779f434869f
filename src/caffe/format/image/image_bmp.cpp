#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "caffe/error.hpp"
#include "caffe/format/image/image_codecs.hpp"

namespace caffe::core {
namespace {

constexpr size_t kBmpFileHeader = 14;
constexpr size_t kBmpInfoHeader = 40;

/// Rows are padded to four bytes.
size_t BmpRowSize(int64_t width, int bits) { return (width * bits + 31) / 32 * 4; }

class BmpReader {
 public:
  explicit BmpReader(std::string_view bytes) : bytes_(bytes), start_(Number(10, 4)) {
    constexpr uint32_t kOs2Header = 12;
    const uint32_t header = Number(14, 4);
    const bool os2 = header == kOs2Header;
    width_ = static_cast<int32_t>(os2 ? Number(18, 2) : Number(18, 4));
    const int64_t height = static_cast<int32_t>(os2 ? Number(20, 2) : Number(22, 4));
    height_ = std::abs(height);
    bottom_up_ = height > 0;
    bits_ = static_cast<int>(Number(os2 ? 24 : 28, 2));
    coding_ = os2 ? kPlain : Number(30, 4);
    CheckImageSize(height_, width_);
    CheckCoding();

    if (bits_ <= 8) {
      const uint32_t used = os2 ? 0 : Number(46, 4);
      ReadPalette(kBmpFileHeader + header, used > 0 && used <= 256 ? used : 1U << bits_,
                  os2 ? 3 : 4);
    } else if (coding_ == kMasks) {
      const size_t red = kBmpFileHeader + kBmpInfoHeader;
      masks_ = {Number(red + 8, 4), Number(red + 4, 4), Number(red, 4), 0};
      masks_[3] = bits_ == 32 ? ~(masks_[0] | masks_[1] | masks_[2]) : 0;
    } else if (bits_ == 16) {
      masks_ = {0x1f, 0x3e0, 0x7c00, 0};
    }
  }

  cv::Mat Read() const {
    if (coding_ == kRuns8 || coding_ == kRuns4) return LookUp(ReadRuns());
    // Some writers leave out the padding of the last row.
    const size_t row_size = BmpRowSize(width_, bits_);
    Number(start_ + row_size * (height_ - 1) + (width_ * bits_ - 1) / 8, 1);
    const int channels = bits_ <= 8 ? 1 : masks_[3] != 0 ? 4 : 3;
    cv::Mat image = NewImage(height_, width_, channels);
    for (int y = 0; y < height_; ++y) ReadRow(start_ + y * row_size, channels, Row(image, y));
    return bits_ <= 8 ? LookUp(image) : image;
  }

 private:
  enum Coding : uint32_t { kPlain, kRuns8, kRuns4, kMasks };

  uint32_t Number(size_t at, size_t size) const {
    if (at + size > bytes_.size()) throw Error("the BMP data is truncated");
    uint32_t value = 0;
    while (size-- > 0) value = value << 8 | static_cast<uint8_t>(bytes_[at + size]);
    return value;
  }

  /// The `i`th of the palette indices that are packed from `at` on.
  uint8_t Index(size_t at, int64_t i) const {
    return Number(at + i * bits_ / 8, 1) >> (8 - bits_ - i * bits_ % 8) & ((1 << bits_) - 1);
  }

  uint8_t* Row(cv::Mat& image, int64_t y) const {
    return image.ptr(static_cast<int>(bottom_up_ ? height_ - 1 - y : y));
  }

  void CheckCoding() const {
    const bool whole_words = bits_ == 16 || bits_ == 32;
    const bool plain = whole_words || bits_ == 1 || bits_ == 4 || bits_ == 8 || bits_ == 24;
    if ((coding_ == kPlain && plain) || (coding_ == kMasks && whole_words)) return;
    if ((coding_ == kRuns8 && bits_ == 8) || (coding_ == kRuns4 && bits_ == 4)) return;
    throw Error("a BMP of ", bits_, " bits a pixel and compression ", coding_, " is not supported");
  }

  void ReadPalette(size_t at, uint32_t colors, size_t entry_size) {
    for (uint32_t i = 0; i < colors; ++i) {
      for (int c = 0; c < 3; ++c) palette_[i][c] = Number(at + i * entry_size + c, 1);
    }
  }

  void ReadRow(size_t at, int channels, uint8_t* row) const {
    if (bits_ == 24) {
      std::memcpy(row, bytes_.data() + at, width_ * 3);
      return;
    }
    for (int64_t x = 0; x < width_; ++x) {
      if (bits_ <= 8) {
        *row++ = Index(at, x);
        continue;
      }
      const uint32_t word = Number(at + x * bits_ / 8, bits_ / 8);
      // A field's top bits become the byte's top bits.
      for (int c = 0; c < channels; ++c)
        *row++ = uint64_t{word & masks_[c]} << 8 >> std::bit_width(masks_[c]);
    }
  }

  /// Pixels that the runs skip get the first colour.
  cv::Mat ReadRuns() const {
    enum Escape { kEndOfRow, kEndOfImage, kJump };
    CheckCompressedSize("BMP", height_, width_, bytes_.size());
    cv::Mat indices = NewImage(height_, width_, 1);
    indices = 0;
    int64_t x = 0;
    int64_t y = 0;
    const auto put = [&](uint8_t index) {
      if (x < width_) Row(indices, y)[x++] = index;
    };
    for (size_t at = start_; y < height_ && (y < height_ - 1 || x < width_);) {
      const int64_t repeats = Number(at, 1);
      const int64_t escape = Number(at + 1, 1);
      at += 2;
      if (repeats > 0) {
        for (int64_t i = 0; i < repeats; ++i) put(Index(at - 1, i % (8 / bits_)));
      } else if (escape == kEndOfRow) {
        x = 0;
        ++y;
      } else if (escape == kEndOfImage) {
        break;
      } else if (escape == kJump) {
        x += Number(at++, 1);
        y += Number(at++, 1);
      } else {
        for (int64_t i = 0; i < escape; ++i) put(Index(at, i));
        at += (escape * bits_ + 15) / 16 * 2;
      }
    }
    return indices;
  }

  cv::Mat LookUp(const cv::Mat& indices) const {
    const bool gray = std::ranges::all_of(
        palette_, [](const auto& bgr) { return bgr[0] == bgr[1] && bgr[1] == bgr[2]; });
    cv::Mat image = NewImage(height_, width_, gray ? 1 : 3);
    uint8_t* to = image.data;
    for (size_t i = 0; i < indices.total(); ++i)
      to = std::copy_n(palette_[indices.data[i]].data(), image.channels(), to);
    return image;
  }

  std::string_view bytes_;
  size_t start_;
  int64_t width_, height_;
  bool bottom_up_;
  int bits_;
  uint32_t coding_;
  std::array<std::array<uint8_t, 3>, 256> palette_{};
  /// The bits of a pixel that hold blue, green, red and alpha.
  std::array<uint32_t, 4> masks_ = {0xff, 0xff00, 0xff0000, 0};
};

}  // namespace

DecodedImage DecodeBmp(std::string_view bytes, Channels /*channels*/) {
  return {BmpReader(bytes).Read()};
}

std::string EncodeBmp(const cv::Mat& image) {
  const int bits = 8 * image.channels();
  const size_t colors = image.channels() == 1 ? 256 : 0;
  const size_t start = kBmpFileHeader + kBmpInfoHeader + 4 * colors;
  const size_t row_size = BmpRowSize(image.cols, bits);
  std::string bytes(start + row_size * image.rows, '\0');
  const auto put = [&](size_t at, size_t value) {
    for (; value > 0; value >>= 8) bytes[at++] = static_cast<char>(value);
  };
  bytes.replace(0, 2, "BM");
  put(2, bytes.size());
  put(10, start);
  put(14, kBmpInfoHeader);
  put(18, image.cols);
  put(22, image.rows);
  put(26, 1);  // Planes.
  put(28, bits);
  for (size_t level = 0; level < colors; ++level)
    put(kBmpFileHeader + kBmpInfoHeader + 4 * level, level * 0x010101);
  for (int y = 0; y < image.rows; ++y) {
    std::memcpy(&bytes[start + y * row_size], image.ptr(image.rows - 1 - y),
                image.cols * image.elemSize());
  }
  return bytes;
}

}  // namespace caffe::core

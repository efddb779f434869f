// jpeglib.h needs FILE and size_t, and jerror.h needs jpeglib.h.
// clang-format off
#include <cstdio>
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <array>
#include <memory>

#include "caffe/error.hpp"
#include "caffe/io/image_codecs.hpp"

namespace caffe::core {
namespace {

/// libjpeg lets its error handler leave by any route, and frees everything in jpeg_destroy.
[[noreturn]] void ThrowJpegError(j_common_ptr codec) {
  std::array<char, JMSG_LENGTH_MAX> words{};
  codec->err->format_message(codec, words.data());
  throw Error("the JPEG data is damaged or unsupported (", words.data(), ')');
}

/// After these warnings libjpeg would go on with made-up pixels. The others are harmless.
void OnJpegMessage(j_common_ptr codec, int level) {
  if (level >= 0) return;
  bool& reached_end = *static_cast<bool*>(codec->client_data);
  const int code = codec->err->msg_code;
  reached_end |= code == JWRN_JPEG_EOF;
  if (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC) {
    ThrowJpegError(codec);
  }
}

template <typename Codec>
struct JpegSession : Codec {
  JpegSession() : Codec{} {
    this->err = jpeg_std_error(&errors);
    this->client_data = &reached_end;
    errors.error_exit = ThrowJpegError;
    errors.emit_message = OnJpegMessage;
  }
  JpegSession(const JpegSession&) = delete;
  JpegSession& operator=(const JpegSession&) = delete;
  ~JpegSession() { jpeg_destroy(reinterpret_cast<j_common_ptr>(static_cast<Codec*>(this))); }

  jpeg_error_mgr errors{};
  /// The bytes ran out before the end-of-image marker.
  bool reached_end = false;
};

/// The inks are inverted, as Adobe writes them. The rounding is OpenCV's.
cv::Mat BgrFromInks(const cv::Mat& inks) {
  cv::Mat bgr = NewImage(inks.rows, inks.cols, 3);
  const uint8_t* from = inks.data;
  uint8_t* to = bgr.data;
  for (size_t i = 0; i < inks.total(); ++i, from += 4, to += 3) {
    const int black = from[3];
    for (int c = 0; c < 3; ++c) to[2 - c] = black - ((255 - from[c]) * black >> 8);
  }
  return bgr;
}

std::string ExifOfJpeg(const jpeg_decompress_struct& jpeg) {
  constexpr std::string_view kSignature("Exif\0\0", 6);
  for (jpeg_saved_marker_ptr marker = jpeg.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view body(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (body.starts_with(kSignature)) return std::string(body.substr(kSignature.size()));
  }
  return "";
}

DecodedImage ReadJpegPixels(jpeg_decompress_struct& jpeg, Channels channels) {
  jpeg_save_markers(&jpeg, JPEG_APP0 + 1, UINT16_MAX);
  jpeg_read_header(&jpeg, TRUE);
  CheckImageSize(jpeg.image_height, jpeg.image_width);
  const bool inks = jpeg.num_components == 4;
  const bool gray =
      channels == Channels::kGray || (channels == Channels::kNative && jpeg.num_components == 1);
  jpeg.out_color_space = inks ? JCS_CMYK : gray ? JCS_GRAYSCALE : JCS_EXT_BGR;
  jpeg_start_decompress(&jpeg);
  cv::Mat pixels = NewImage(jpeg.output_height, jpeg.output_width, jpeg.output_components);
  while (jpeg.output_scanline < jpeg.output_height) {
    JSAMPROW row = pixels.ptr(static_cast<int>(jpeg.output_scanline));
    jpeg_read_scanlines(&jpeg, &row, 1);
  }
  return {inks ? BgrFromInks(pixels) : pixels, ExifOfJpeg(jpeg)};
}

}  // namespace

DecodedImage DecodeJpeg(std::string_view bytes, Channels channels) {
  JpegSession<jpeg_decompress_struct> jpeg;
  jpeg_create_decompress(&jpeg);
  jpeg_mem_src(&jpeg, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
  try {
    DecodedImage image = ReadJpegPixels(jpeg, channels);
    // One Huffman-coded scan that gave every row lacks nothing but its end marker.
    if (!jpeg.reached_end || (!jpeg_has_multiple_scans(&jpeg) && !jpeg.arith_code)) return image;
  } catch (const Error&) {
    if (!jpeg.reached_end) throw;
  }
  throw Error("the JPEG data is truncated");
}

std::string EncodeJpeg(const cv::Mat& image) {
  /// Collects the output in a string, which doubles when it is full.
  struct Destination : jpeg_destination_mgr {
    std::string bytes;
    void Grow() {
      constexpr size_t kLeastGrowth = 4096;
      const size_t used = bytes.size();
      bytes.resize(2 * used + kLeastGrowth);
      next_output_byte = reinterpret_cast<JOCTET*>(bytes.data() + used);
      free_in_buffer = bytes.size() - used;
    }
  } output{};
  output.init_destination = [](j_compress_ptr codec) {
    static_cast<Destination*>(codec->dest)->Grow();
  };
  output.empty_output_buffer = [](j_compress_ptr codec) -> boolean {
    static_cast<Destination*>(codec->dest)->Grow();
    return TRUE;
  };
  output.term_destination = [](j_compress_ptr) {};

  constexpr int kQuality = 95;  // OpenCV's default.
  JpegSession<jpeg_compress_struct> jpeg;
  jpeg_create_compress(&jpeg);
  jpeg.dest = &output;
  jpeg.image_height = image.rows;
  jpeg.image_width = image.cols;
  jpeg.input_components = image.channels();
  jpeg.in_color_space = image.channels() == 1 ? JCS_GRAYSCALE : JCS_EXT_BGR;
  jpeg_set_defaults(&jpeg);
  jpeg_set_quality(&jpeg, kQuality, TRUE);
  jpeg_start_compress(&jpeg, TRUE);
  for (int y = 0; y < image.rows; ++y) {
    auto* row = const_cast<JSAMPROW>(image.ptr(y));
    jpeg_write_scanlines(&jpeg, &row, 1);
  }
  jpeg_finish_compress(&jpeg);
  output.bytes.resize(output.bytes.size() - output.free_in_buffer);
  return std::move(output.bytes);
}

}  // namespace caffe::core

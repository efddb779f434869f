// jpeglib.h needs FILE and size_t, and jerror.h needs jpeglib.h.
// clang-format off
#include <jerror.h>
#include <jpeglib.h>

#include <cstdio>
#include <cstdlib>

#include "caffe/base/scope_guards.hpp"

// clang-format on

#include <algorithm>
#include <array>
#include <climits>
#include <memory>
#include <vector>

#include "caffe/common.hpp"
#include "caffe/error.hpp"
#include "caffe/format/image/image_codecs.hpp"
#include "caffe/format/image/jpeg_huffman.hpp"
#include "caffe/format/image/jpeg_region.hpp"

namespace caffe::core {
namespace {

std::string JpegMessage(j_common_ptr codec) {
  std::array<char, JMSG_LENGTH_MAX> words{};
  codec->err->format_message(codec, words.data());
  return words.data();
}

/// libjpeg lets its error handler leave by any route, and frees everything in jpeg_destroy.
[[noreturn]] void ThrowJpegError(j_common_ptr codec) {
  throw Error("the JPEG data is damaged or unsupported (", JpegMessage(codec), ')');
}

struct JpegDamage {
  /// The bytes ran out before the end-of-image marker.
  bool reached_end = false;
  /// The first warning after which libjpeg had to guess at pixels.
  std::string warning;
};

/// Damage within the data is passed over, as OpenCV does. Data that is cut short is an error.
void OnJpegMessage(j_common_ptr codec, int level) {
  if (level >= 0) return;
  JpegDamage& damage = *static_cast<JpegDamage*>(codec->client_data);
  const int code = codec->err->msg_code;
  damage.reached_end |= code == JWRN_JPEG_EOF;
  if (code != JWRN_HIT_MARKER && code != JWRN_HUFF_BAD_CODE && code != JWRN_MUST_RESYNC) return;
  if (damage.reached_end) ThrowJpegError(codec);
  if (damage.warning.empty()) damage.warning = JpegMessage(codec);
}

const std::string& WarningOf(const jpeg_decompress_struct& jpeg) {
  return static_cast<const JpegDamage*>(jpeg.client_data)->warning;
}

template <typename Codec>
struct JpegSession : Codec {
  JpegSession() : Codec{} {
    this->err = jpeg_std_error(&errors);
    this->client_data = &damage;
    errors.error_exit = ThrowJpegError;
    errors.emit_message = OnJpegMessage;
  }
  JpegSession(const JpegSession&) = delete;
  JpegSession& operator=(const JpegSession&) = delete;
  ~JpegSession() { jpeg_destroy(reinterpret_cast<j_common_ptr>(static_cast<Codec*>(this))); }

  jpeg_error_mgr errors{};
  JpegDamage damage;
};

/// The inks are inverted, as Adobe writes them. The rounding is OpenCV's.
cv::Mat BgrFromCmyk(const cv::Mat& inks) {
  cv::Mat bgr = NewImage(inks.rows, inks.cols, 3);
  const uint8_t* from = inks.data;
  uint8_t* to = bgr.data;
  for (size_t i = 0; i < inks.total(); ++i, from += 4, to += 3) {
    const int black = from[3];
    for (int c = 0; c < 3; ++c) to[2 - c] = black - ((255 - from[c]) * black >> 8);
  }
  return bgr;
}

Orientation OrientationOf(const jpeg_decompress_struct& jpeg) {
  for (jpeg_saved_marker_ptr marker = jpeg.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view body(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (body.starts_with(kExifSignature)) return ExifOrientation({marker->data, body.size()});
  }
  return {};
}

/// Whether a file that gave every row lacks nothing but its end marker. An arithmetic decoder does
/// not notice where its data ends.
bool HasEveryScan(jpeg_decompress_struct& jpeg) {
  if (jpeg.arith_code) return false;
  if (!jpeg.progressive_mode) return !jpeg_has_multiple_scans(&jpeg);
  // coef_bits counts the low bits that each coefficient still lacks.
  return jpeg.coef_bits != nullptr &&
         std::all_of(jpeg.coef_bits, jpeg.coef_bits + jpeg.num_components,
                     [](const auto& bits) { return std::ranges::count(bits, 0) == DCTSIZE2; });
}

/// Each scan is a pass over the whole image, however few bytes it has. Encoders write about ten.
void LimitJpegScans(j_common_ptr codec) {
  constexpr int kMostScans = 500;
  if (reinterpret_cast<j_decompress_ptr>(codec)->input_scan_number <= kMostScans) return;
  throw Error("the JPEG data exceeds the limit of ", kMostScans, " scans");
}

/// Checks this before any memory goes into the pixels that a header declares.
void RequireEnoughJpegData(const jpeg_decompress_struct& jpeg) {
  // A Huffman code has a bit or more, and a block needs one. Arithmetic coding has no such floor.
  const uint64_t blocks =
      uint64_t{jpeg.comp_info[0].width_in_blocks} * jpeg.comp_info[0].height_in_blocks;
  const uint64_t most_blocks_per_byte = jpeg.arith_code ? 1 << 12 : CHAR_BIT;
  if (blocks / most_blocks_per_byte <= jpeg.src->bytes_in_buffer) return;
  throw Error("the JPEG data is truncated: it is too short for ", jpeg.image_height, 'x',
              jpeg.image_width, " pixels");
}

/// Reads the header, and returns what `read` makes of the rest.
template <typename Read>
auto ReadJpeg(std::string_view bytes, Channels channels, const Read& read) {
  jpeg_progress_mgr progress{.progress_monitor = LimitJpegScans};
  JpegSession<jpeg_decompress_struct> jpeg;
  jpeg_create_decompress(&jpeg);
  jpeg_mem_src(&jpeg, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
  try {
    jpeg_save_markers(&jpeg, JPEG_APP0 + 1, UINT16_MAX);
    jpeg_read_header(&jpeg, TRUE);
    CheckImageSize(jpeg.image_height, jpeg.image_width);
    RequireEnoughJpegData(jpeg);
    if (jpeg_has_multiple_scans(&jpeg)) jpeg.progress = &progress;
    const bool inks = jpeg.num_components == 4;
    const bool gray =
        channels == Channels::kGray || (channels == Channels::kNative && jpeg.num_components == 1);
    jpeg.out_color_space = inks ? JCS_CMYK : gray ? JCS_GRAYSCALE : JCS_EXT_BGR;
    auto result = read(jpeg);
    if (!jpeg.damage.reached_end || HasEveryScan(jpeg)) return result;
  } catch (const Error&) {
    if (!jpeg.damage.reached_end) throw;
  }
  throw Error("the JPEG data is truncated");
}

/// Calls ReadJpeg and lets `read` use FastHuffman; if that gives up, calls it again without.
template <typename Read>
auto ReadJpegQuickly(std::string_view bytes, Channels channels, const Read& read) {
  const auto attempt = [&](bool fast) {
    return ReadJpeg(bytes, channels,
                    [&](jpeg_decompress_struct& jpeg) { return read(jpeg, fast); });
  };
  try {
    return attempt(true);
  } catch (const IrregularScan&) {
    return attempt(false);
  }
}

DecodedImage ReadJpegPixels(jpeg_decompress_struct& jpeg, bool fast) {
  jpeg_start_decompress(&jpeg);
  const auto huffman = fast ? FastHuffman::Attach(jpeg, 0, jpeg.output_width) : nullptr;
  cv::Mat pixels = NewImage(jpeg.output_height, jpeg.output_width, jpeg.output_components);
  while (jpeg.output_scanline < jpeg.output_height) {
    JSAMPROW row = pixels.ptr(static_cast<int>(jpeg.output_scanline));
    jpeg_read_scanlines(&jpeg, &row, 1);
  }
  return {jpeg.out_color_space == JCS_CMYK ? BgrFromCmyk(pixels) : pixels,
          {OrientationOf(jpeg), WarningOf(jpeg)}};
}

/// Whether the first marker in a scan's data, restarts aside, is the end of the image.
bool RunsToEndOfImage(std::string_view scan) {
  constexpr int kRestartMarkers = 8;
  for (size_t at = scan.find('\xff'); at != scan.npos && at + 1 < scan.size();
       at = scan.find('\xff', at + 1)) {
    const auto code = static_cast<uint8_t>(scan[at + 1]);
    const bool restart = code >= JPEG_RST0 && code < JPEG_RST0 + kRestartMarkers;
    if (code != 0 && code != 0xff && !restart) return code == JPEG_EOI;
  }
  return false;
}

void ReadJpegRegion(jpeg_decompress_struct& jpeg, bool fast, const Rect& region, uint8_t* out) {
  // Colour is interpolated from neighbours, so the outermost columns of a cut would be off.
  constexpr int kMargin = 4;
  jpeg_start_decompress(&jpeg);
  JDIMENSION left = std::max(region.x - kMargin, 0);
  JDIMENSION width = std::min<JDIMENSION>(region.right() + kMargin, jpeg.output_width) - left;
  jpeg_crop_scanline(&jpeg, &left, &width);
  const auto huffman = fast ? FastHuffman::Attach(jpeg, left, left + width) : nullptr;
  jpeg_skip_scanlines(&jpeg, region.y);
  const size_t channels = jpeg.output_components;
  std::vector<uint8_t> row(width * channels);
  for (int y = 0; y < region.height; ++y) {
    JSAMPROW start = row.data();
    jpeg_read_scanlines(&jpeg, &start, 1);
    out = std::copy_n(&row[(region.x - left) * channels], region.width * channels, out);
  }
}

}  // namespace

DecodedImage DecodeJpeg(std::string_view bytes, Channels channels) {
  return ReadJpegQuickly(bytes, channels, ReadJpegPixels);
}

std::optional<JpegHeader> ProbeJpeg(std::string_view bytes, Channels channels) {
  return ReadJpeg(bytes, channels, [&](jpeg_decompress_struct& jpeg) -> std::optional<JpegHeader> {
    const bool one_scan = !jpeg_has_multiple_scans(&jpeg);
    if (jpeg.out_color_space == JCS_CMYK || !OrientationOf(jpeg).upright()) return {};
    if (one_scan && !RunsToEndOfImage({reinterpret_cast<const char*>(jpeg.src->next_input_byte),
                                       jpeg.src->bytes_in_buffer})) {
      return {};
    }
    const bool luma = jpeg.jpeg_color_space == JCS_YCbCr || jpeg.jpeg_color_space == JCS_GRAYSCALE;
    // Motion JPEG leaves them out. libjpeg then supplies the standard's; JPEG engines decode noise.
    const bool has_tables = jpeg.dc_huff_tbl_ptrs[0] != nullptr;
    return JpegHeader{.channels = jpeg.out_color_space == JCS_GRAYSCALE ? 1 : 3,
                      .height = static_cast<int>(jpeg.image_height),
                      .width = static_cast<int>(jpeg.image_width),
                      .baseline = one_scan && !jpeg.arith_code && has_tables && luma};
  });
}

std::string JpegLibraryName() {
#ifdef LIBJPEG_TURBO_VERSION
  return "libjpeg-turbo " AS_STRING(LIBJPEG_TURBO_VERSION);
#else
  return "libjpeg " AS_STRING(JPEG_LIB_VERSION);
#endif
}

std::string DecodeJpegRegion(std::string_view bytes, Channels channels, int reduction,
                             const Rect& region, uint8_t* out) {
  return ReadJpegQuickly(bytes, channels, [&](jpeg_decompress_struct& jpeg, bool fast) {
    jpeg.scale_num = 1;
    jpeg.scale_denom = reduction;
    ReadJpegRegion(jpeg, fast, region, out);
    return WarningOf(jpeg);
  });
}

std::string EncodeJpeg(const cv::Mat& image) {
  constexpr int kQuality = 95;  // OpenCV's default.
  JpegSession<jpeg_compress_struct> jpeg;
  jpeg_create_compress(&jpeg);
  // libjpeg outgrows this first buffer at once, and moves to memory from malloc.
  unsigned char first = 0, *bytes = &first;
  unsigned long size = 1;
  jpeg_mem_dest(&jpeg, &bytes, &size);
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
  const ScopeExit release([&] { std::free(bytes); });
  return {reinterpret_cast<char*>(bytes), size};
}

}  // namespace caffe::core

// Decodes no more of a JPEG than is needed. Errors are those of DecodeImage.
#pragma once

#include <optional>
#include <string_view>

#include "caffe/format/image/image.hpp"

namespace caffe::core {

/// Its name and version, for `caffe doctor`.
std::string JpegLibraryName();

inline bool IsJpeg(std::string_view bytes) { return bytes.starts_with("\xff\xd8\xff"); }

struct JpegHeader {
  /// The shape of the decoded image.
  int channels = 0, height = 0, width = 0;
  /// One scan of gray or YCbCr, with its own Huffman tables, which is what hardware decodes.
  bool baseline = false;
};

/// Nothing for an image that only DecodeImage gets right: one in CMYK, one that its EXIF block
/// turns, and one whose data does not run to an end marker, since a region could miss the damage.
std::optional<JpegHeader> ProbeJpeg(std::string_view bytes, Channels channels);

inline constexpr int kMostJpegReduction = 8;

/// For a file that ProbeJpeg accepts. Writes `region` of the image at 1 / `reduction` of its size
/// (1, 2, 4 or 8; sizes round up) to `out`, row after row. Unreduced, the pixels are DecodeImage's.
/// Returns DecodeNotes::warning.
std::string DecodeJpegRegion(std::string_view bytes, Channels channels, int reduction,
                             const Rect& region, uint8_t* out);

}  // namespace caffe::core

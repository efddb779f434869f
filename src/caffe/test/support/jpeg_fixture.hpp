// Writes the kinds of JPEG that the library only reads.
#pragma once

// clang-format off
#include <cstdio>
#include <jpeglib.h>
// clang-format on

#include <cstdlib>
#include <memory>
#include <opencv2/core/mat.hpp>
#include <string>

namespace caffe {

struct JpegKind {
  /// Luma samples for each one of chroma.
  int across = 2, down = 2;
  int channels = 3;
  bool progressive = false;
  int restart_interval = 0;
  int quality = 90;
  bool own_tables = false;
};

/// `image` is gray, BGR or CMYK, with the channels that `kind` says.
inline std::string JpegOf(const cv::Mat& image, const JpegKind& kind) {
  jpeg_compress_struct jpeg{};
  jpeg_error_mgr errors{};
  jpeg.err = jpeg_std_error(&errors);
  jpeg_create_compress(&jpeg);
  unsigned char* memory = nullptr;
  unsigned long size = 0;  // NOLINT(google-runtime-int)
  jpeg_mem_dest(&jpeg, &memory, &size);
  jpeg.image_height = image.rows;
  jpeg.image_width = image.cols;
  jpeg.input_components = kind.channels;
  jpeg.in_color_space = kind.channels == 1   ? JCS_GRAYSCALE
                        : kind.channels == 3 ? JCS_EXT_BGR
                                             : JCS_CMYK;
  jpeg_set_defaults(&jpeg);
  jpeg_set_quality(&jpeg, kind.quality, TRUE);
  jpeg.comp_info[0].h_samp_factor = kind.across;
  jpeg.comp_info[0].v_samp_factor = kind.down;
  jpeg.restart_interval = kind.restart_interval;
  jpeg.optimize_coding = static_cast<boolean>(kind.own_tables);
  if (kind.progressive) jpeg_simple_progression(&jpeg);
  jpeg_start_compress(&jpeg, TRUE);
  for (int y = 0; y < image.rows; ++y) {
    auto* row = const_cast<JSAMPROW>(image.ptr(y));
    jpeg_write_scanlines(&jpeg, &row, 1);
  }
  jpeg_finish_compress(&jpeg);
  jpeg_destroy_compress(&jpeg);
  const std::unique_ptr<unsigned char, void (*)(void*)> owner(memory, std::free);
  return {reinterpret_cast<char*>(memory), size};
}

}  // namespace caffe

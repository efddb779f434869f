// One record on its way into a batch.
#pragma once

#include <exception>

#include "caffe/data/augment/transform.hpp"
#include "caffe/data/decode/jpeg_router.hpp"
#include "caffe/data/source/source.hpp"

namespace caffe::core {

/// Prepare learns what the sample needs, so that the batch can be laid out; WritePixels then puts
/// its pixels in their place. JPEGs are decoded only then, and only as far as they are needed.
struct BatchItem {
  /// Where the pixels come from.
  enum class Route { kCopy, kCache, kLibJpeg, kNvJpeg };

  /// Reads `record`. It and WritePixels do not throw, but set `error`.
  void Prepare(const Source& source, const Transform& transform, JpegRouter& router, bool cached);
  /// For any route but kCache and kNvJpeg. `batch` is the start of the batch's memory.
  void WritePixels(const Source& source, std::byte* batch);

  /// Copies what is needed of the mask, if there is one, to `framing.warp.mask.start`.
  void WriteMask(std::byte* batch) const;

  size_t buffer_bytes() const;
  /// For the route kNvJpeg.
  GpuJpegDecoder::Job GpuJob(std::byte* batch) const;
  /// Call it once the pixels are written. For the route kCache, the origin counts from `cache`.
  Placement Place(const Transform& transform, const std::byte* cache) const;

  Record record;
  Draw draw;

  Payload payload;
  ImageShape image;
  Framing framing;
  Route route = Route::kCopy;
  /// Whether the record held an image file, which is much more work than raw pixels.
  bool decodes = false;
  /// Roughly what WritePixels costs, in bytes decoded.
  double effort = 0;
  /// Where its pixels go, in bytes from the start of the batch.
  size_t offset = 0;

  /// The error names the record. If `corrupt`, the fault is the record's and not the settings'.
  std::exception_ptr error;
  bool corrupt = false;

 private:
  /// Returns whether `work` succeeded.
  template <typename Work>
  bool Try(const Source& source, bool reads, const Work& work);
  std::optional<JpegHeader> Open(const Source& source, const Transform& transform,
                                 JpegRouter& router);
  void FrameJpeg(const JpegHeader& header, JpegRouter& router);
  void FramePixels(bool cached);
  void FrameMask(const MaskRules& rules);
  size_t gpu_pitch() const { return RoundUp(region_.width * image.channels, kChunkBytes); }

  /// For kCopy and kCache: the pixels of `region_`.
  Sample pixels_;
  /// The part of the reduced image that the batch or the cache holds.
  Rect region_;
  Strides buffer_strides_;
};

}  // namespace caffe::core

// Decodes JPEGs into GPU memory, with nvJPEG.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "caffe/format/image/jpeg_region.hpp"

namespace caffe::core {

class GpuJpegDecoder {
 public:
  /// How many threads may decode at once. With several, the engines work while a thread prepares.
  static constexpr int kLanes = 4;

  enum class Backend { kEngines, kKernels };

  struct Job {
    std::string_view file;
    /// As Accept returned it.
    Rect region;
    /// GPU memory for the region's rows, which start `pitch` bytes apart.
    std::byte* out = nullptr;
    size_t pitch = 0;
  };

  /// Whether this build has nvJPEG.
  static bool built();
  /// For the current GPU. Null if nvJPEG is not built or the GPU has no such back end.
  static std::unique_ptr<GpuJpegDecoder> Make(Backend backend);
  virtual ~GpuJpegDecoder() = default;

  virtual std::string name() const = 0;
  /// The part of the image, around `needed`, that it would decode; nothing if it refuses the file.
  /// Any number of threads may call this.
  virtual std::optional<Rect> Accept(std::string_view file, const JpegHeader& header,
                                     const Rect& needed) = 0;
  /// Writes gray or BGR pixels, and waits for them. False if a file turned out not to suit it.
  virtual bool Decode(int lane, int channels, std::span<const Job> jobs) = 0;
};

}  // namespace caffe::core

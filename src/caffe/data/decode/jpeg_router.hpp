#pragma once

#include <atomic>
#include <mutex>

#include "caffe/data/augment/draw.hpp"
#include "caffe/data/decode/gpu_jpeg.hpp"
#include "caffe/data/source/source.hpp"
#include "caffe/device/device.hpp"

namespace caffe::core {

/// Decides which decoder gets each JPEG. The decoders round differently, so the choice rests on
/// the settings, the GPU and the sample's Draw, and never on timing or on the number of threads.
/// Any number of threads may use it.
class JpegRouter {
 public:
  /// For the current GPU, if `device` is one. Throws Error if the decoder that `reading` names
  /// cannot run.
  JpegRouter(const LoaderOptions& reading, Device device);

  /// Call for each JPEG. It makes the GPU current, if that decodes. The first call starts the
  /// decoder, and logs which it is.
  void Start();
  /// Null if libjpeg decodes everything.
  GpuJpegDecoder* gpu() const { return gpu_.get(); }
  bool PrefersGpu(const Draw& draw) const;

  /// What would make decoding faster; nothing if no JPEG has been seen.
  std::string Advice() const;

 private:
  void Choose();

  LoaderOptions options_;
  Device device_;
  int gpu_id_;
  bool logs_;
  std::mutex mutex_;
  std::atomic<bool> started_ = false;
  std::unique_ptr<GpuJpegDecoder> gpu_;
};

}  // namespace caffe::core

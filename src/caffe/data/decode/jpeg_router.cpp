#include "caffe/data/decode/jpeg_router.hpp"

#include "caffe/common.hpp"

namespace caffe::core {

static bool NamesNvJpeg(const LoaderOptions& reading) {
  return reading.decoder == DataParameter::NVJPEG ||
         reading.decoder == DataParameter::NVJPEG_KERNELS;
}

JpegRouter::JpegRouter(const LoaderOptions& reading, Device device)
    : options_(reading),
      device_(device),
      gpu_id_(device == Device::kGpu ? CurrentGpu() : 0),
      logs_(Caffe::root_solver()) {
  if (std::isnan(reading.nvjpeg_share) || reading.nvjpeg_share < 0 || reading.nvjpeg_share > 1) {
    throw Error("nvjpeg_share is ", reading.nvjpeg_share, "; it must be from 0 to 1");
  }
  if (!NamesNvJpeg(reading)) return;
  const char* const obstacle = reading.cache              ? "a cache is filled by libjpeg"
                               : device == Device::kCpu   ? "the net runs on the CPU"
                               : !GpuJpegDecoder::built() ? "this build has no nvJPEG"
                                                          : nullptr;
  if (obstacle == nullptr) return;
  throw Error("decoder is ", DataParameter::Decoder_Name(reading.decoder), ", but ", obstacle,
              "; use AUTO or LIBJPEG");
}

void JpegRouter::Start() {
  if (device_ == Device::kGpu && (!started_ || gpu_)) SelectGpu(gpu_id_);
  if (started_) return;
  const std::lock_guard lock(mutex_);
  if (started_) return;
  Choose();
  started_ = true;
}

void JpegRouter::Choose() {
  using Backend = GpuJpegDecoder::Backend;
  // AUTO means libjpeg: given enough cores it feeds a net faster, as docs/performance.md shows.
  if (options_.decoder == DataParameter::NVJPEG) gpu_ = GpuJpegDecoder::Make(Backend::kEngines);
  if (!gpu_ && NamesNvJpeg(options_)) gpu_ = GpuJpegDecoder::Make(Backend::kKernels);

  std::string name = Text("libjpeg-turbo, on up to ", options_.threads, " threads");
  if (gpu_) {
    name = Text(gpu_->name(), ", for ", 100 * options_.nvjpeg_share,
                "% of the files that suit it; ", name, ", for the rest");
  } else if (device_ == Device::kGpu && !GpuJpegDecoder::built()) {
    name += " (this build has no nvJPEG)";
  }
  LOG_IF(INFO, logs_) << "JPEG decoder: " << name;
}

bool JpegRouter::PrefersGpu(const Draw& draw) const {
  return gpu_ && UnitFloat(draw.Bits(kDecoderKey).word[0]) < options_.nvjpeg_share;
}

std::string JpegRouter::Advice() const {
  if (!started_) return "";
  if (device_ == Device::kCpu) return "store raw pixels";
  if (gpu_) return "move work between GPU and CPU with `nvjpeg_share`";
  return GpuJpegDecoder::built()
             ? "let the GPU decode too, with `decoder: NVJPEG nvjpeg_share: 0.7`"
             : "build with nvJPEG";
}

}  // namespace caffe::core

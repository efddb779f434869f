#include "caffe/data/decode/gpu_jpeg.hpp"

#ifdef CAFFE_HAS_NVJPEG

#include <nvjpeg.h>

#include <array>
#include <vector>

#include "caffe/base/host_device.hpp"
#include "caffe/base/log.hpp"
#include "caffe/data/pipeline/staging.hpp"
#include "caffe/device/cuda_check.hpp"
#include "caffe/error.hpp"

namespace caffe::core {
namespace {

void CheckJpeg(nvjpegStatus_t status, Caller caller = Caller()) {
  if (status == NVJPEG_STATUS_SUCCESS) return;
  const std::string words = status == NVJPEG_STATUS_ALLOCATOR_FAILURE
                                ? "out of memory; try a smaller batch, or decoder: LIBJPEG"
                                : Text("status ", status, "; decoder: LIBJPEG does without it");
  ThrowDeviceError("nvJPEG", words.c_str(), caller);
}

using JpegLibrary = Handle<nvjpegHandle_t, nvjpegDestroy>;

const unsigned char* BytesOf(std::string_view file) {
  return reinterpret_cast<const unsigned char*>(file.data());
}

class NvJpegDecoder final : public GpuJpegDecoder {
 public:
  NvJpegDecoder(JpegLibrary library, unsigned engines)
      : library_(std::move(library)), engines_(engines) {
    // Growing a buffer waits for the whole GPU, so it should be rare.
    CheckJpeg(nvjpegSetDeviceMemoryPadding(size_t{32} << 20, library_.get()));
    CheckJpeg(nvjpegSetPinnedMemoryPadding(size_t{8} << 20, library_.get()));
  }

  std::string name() const override {
    if (engines_ == 0) return "nvJPEG, on the GPU's multiprocessors";
    return Text("nvJPEG, on the GPU's ", engines_, " JPEG engines");
  }

  std::optional<Rect> Accept(std::string_view file, const JpegHeader& header,
                             const Rect& needed) override {
    // nvJPEG keeps scratch memory for a whole batch of its largest image.
    constexpr int kMostPixels = 1 << 21;
    constexpr int kBlock = 16;
    const Rect whole{0, 0, header.width, header.height};
    if (!header.baseline || whole.area() > kMostPixels) return std::nullopt;
    if (std::min(whole.width, whole.height) < 2 * kBlock) return std::nullopt;
    // A new parser each time, so that the answer cannot depend on earlier files.
    const auto parser = Create<nvjpegJpegStreamDestroy>(nvjpegJpegStreamCreate);
    int refused = 1;
    if (nvjpegJpegStreamParseHeader(library_.get(), BytesOf(file), file.size(), parser.get()) !=
            NVJPEG_STATUS_SUCCESS ||
        nvjpegDecodeBatchedSupported(library_.get(), parser.get(), &refused) !=
            NVJPEG_STATUS_SUCCESS ||
        refused != 0) {
      return std::nullopt;
    }
    if (engines_ == 0) return whole;
    // Whole blocks, so that no sample of colour is split.
    const auto down = [](int at) { return at / kBlock * kBlock; };
    const auto up = [](int at) { return static_cast<int>(RoundUp(at, kBlock)); };
    const Point corner{down(needed.x), down(needed.y)};
    return Rect{corner.x, corner.y, std::min(up(needed.right()), whole.width) - corner.x,
                std::min(up(needed.bottom()), whole.height) - corner.y};
  }

  bool Decode(int lane_number, int channels, std::span<const Job> jobs) override {
    Lane& lane = lanes_[lane_number];
    if (!lane.state) lane.state = Create<nvjpegJpegStateDestroy>(nvjpegJpegStateCreate);
    const nvjpegStatus_t status =
        Enqueue(lane, channels == 1 ? NVJPEG_OUTPUT_Y : NVJPEG_OUTPUT_BGRI, jobs);
    lane.done.Record(lane.stream.get());
    SleepUntil(lane.done);
    const bool refused = status == NVJPEG_STATUS_BAD_JPEG ||
                         status == NVJPEG_STATUS_JPEG_NOT_SUPPORTED ||
                         status == NVJPEG_STATUS_INCOMPLETE_BITSTREAM;
    if (!refused) CheckJpeg(status);
    return !refused;
  }

 private:
  struct Lane {
    std::shared_ptr<CUstream_st> stream = MakeStream(/*urgent=*/true);
    Event done;
    Handle<nvjpegJpegState_t, nvjpegJpegStateDestroy> state;
    std::vector<Handle<nvjpegDecodeParams_t, nvjpegDecodeParamsDestroy>> settings;
  };

  template <auto Destroy, typename Raw>
  Handle<Raw, Destroy> Create(nvjpegStatus_t (*create)(nvjpegHandle_t, Raw*)) const {
    Raw raw = nullptr;
    CheckJpeg(create(library_.get(), &raw));
    return Handle<Raw, Destroy>(raw);
  }

  nvjpegStatus_t Enqueue(Lane& lane, nvjpegOutputFormat_t format, std::span<const Job> jobs) const {
    const auto count = static_cast<int>(jobs.size());
    std::vector<const unsigned char*> files(count);
    std::vector<size_t> sizes(count);
    std::vector<nvjpegImage_t> outputs(count);
    for (int i = 0; i < count; ++i) {
      files[i] = BytesOf(jobs[i].file);
      sizes[i] = jobs[i].file.size();
      outputs[i] = {{reinterpret_cast<unsigned char*>(jobs[i].out)}, {jobs[i].pitch}};
    }
    CheckJpeg(nvjpegDecodeBatchedInitialize(library_.get(), lane.state.get(), count, 1, format));
    if (engines_ == 0) {
      return nvjpegDecodeBatched(library_.get(), lane.state.get(), files.data(), sizes.data(),
                                 outputs.data(), lane.stream.get());
    }
    std::vector<nvjpegDecodeParams_t> settings(count);
    for (int i = 0; i < count; ++i) {
      if (i == std::ssize(lane.settings)) {
        lane.settings.push_back(Create<nvjpegDecodeParamsDestroy>(nvjpegDecodeParamsCreate));
      }
      settings[i] = lane.settings[i].get();
      const Rect& region = jobs[i].region;
      CheckJpeg(nvjpegDecodeParamsSetOutputFormat(settings[i], format));
      CheckJpeg(
          nvjpegDecodeParamsSetROI(settings[i], region.x, region.y, region.width, region.height));
    }
    return nvjpegDecodeBatchedEx(library_.get(), lane.state.get(), files.data(), sizes.data(),
                                 outputs.data(), settings.data(), lane.stream.get());
  }

  JpegLibrary library_;
  unsigned engines_;
  std::array<Lane, kLanes> lanes_;
};

}  // namespace

bool GpuJpegDecoder::built() { return true; }

std::unique_ptr<GpuJpegDecoder> GpuJpegDecoder::Make(Backend backend) {
  const bool on_engines = backend == Backend::kEngines;
  nvjpegHandle_t raw = nullptr;
  // Colour is repeated, not interpolated: with interpolation the engines' path ran at a third of
  // the speed, and its pixels for a 4:4:0 image were not the same each time.
  const nvjpegStatus_t status =
      nvjpegCreateEx(on_engines ? NVJPEG_BACKEND_HARDWARE : NVJPEG_BACKEND_GPU_HYBRID, nullptr,
                     nullptr, NVJPEG_FLAGS_DEFAULT, &raw);
  if (on_engines && status != NVJPEG_STATUS_SUCCESS) {
    // Several statuses mean this: no engines, or a container without the driver's video library.
    VLOG(1) << "nvJPEG found no JPEG engines (status " << status << ')';
    static_cast<void>(cudaGetLastError());
    return nullptr;
  }
  CheckJpeg(status);
  JpegLibrary library(raw);
  unsigned engines = 0;
  unsigned cores = 0;
  if (on_engines) {
    CheckJpeg(nvjpegGetHardwareDecoderInfo(raw, &engines, &cores));
    if (engines == 0) return nullptr;
  }
  return std::make_unique<NvJpegDecoder>(std::move(library), engines);
}

}  // namespace caffe::core

#else

namespace caffe::core {

bool GpuJpegDecoder::built() { return false; }
std::unique_ptr<GpuJpegDecoder> GpuJpegDecoder::Make(Backend) { return nullptr; }

}  // namespace caffe::core

#endif

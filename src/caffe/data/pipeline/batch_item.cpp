#include "caffe/data/pipeline/batch_item.hpp"

#include "caffe/error.hpp"

namespace caffe::core {

template <typename Work>
bool BatchItem::Try(const Source& source, bool reads, const Work& work) {
  try {
    work();
    return true;
  } catch (const DeviceError&) {
    error = std::current_exception();
  } catch (const FileError& cause) {
    error = std::make_exception_ptr(FileError(source.Describe(record), ": ", cause.what()));
    corrupt = reads;
  } catch (const std::exception& cause) {
    error = std::make_exception_ptr(Error(source.Describe(record), ": ", cause.what()));
    corrupt = reads && dynamic_cast<const Error*>(&cause) != nullptr;
  }
  return false;
}

void BatchItem::Prepare(const Source& source, const Transform& transform, JpegRouter& router,
                        bool cached) {
  error = nullptr;
  corrupt = false;
  std::optional<JpegHeader> header;
  const auto open = [&] {
    header = Open(source, transform, router);
    const ImageShape& mask = payload.mask.shape;
    if (mask.count() == 0 || (mask.height == image.height && mask.width == image.width)) return;
    throw FileError("the mask is ", mask.width, " wide and ", mask.height, " high, but the image ",
                    image.width, " and ", image.height);
  };
  if (!Try(source, /*reads=*/true, open)) return;
  Try(source, /*reads=*/false, [&] {
    framing = transform.Choose(image, draw, cached ? 1 : kMostJpegReduction, payload.objects);
    region_ = framing.region;
    header ? FrameJpeg(*header, router) : FramePixels(cached);
    if (const auto& rules = transform.masks()) FrameMask(*rules);
  });
}

void BatchItem::FrameMask(const MaskRules& rules) {
  framing.warp.mask = {
      .width = framing.mask_region.width, .fill = payload.label, .ignored = rules.ignored};
  payload.labels = {static_cast<float>(std::min(image.height, framing.output.height)),
                    static_cast<float>(std::min(image.width, framing.output.width))};
}

void BatchItem::WriteMask(std::byte* batch) const {
  if (payload.mask.values == nullptr) return;
  CopyDensely(payload.mask.Region(framing.mask_region), batch + framing.warp.mask.start);
}

std::optional<JpegHeader> BatchItem::Open(const Source& source, const Transform& transform,
                                          JpegRouter& router) {
  pixels_ = {};
  payload = source.Read(record);
  decodes = !payload.file.empty() || payload.pixels.owner;
  if (IsJpeg(payload.file)) {
    router.Start();
    // A plain crop leaves out little, and decoding everything finds more damage.
    if (transform.resizes() || router.gpu() != nullptr) {
      if (const auto header = ProbeJpeg(payload.file, source.channels())) {
        image = {header->channels, header->height, header->width};
        return header;
      }
    }
  }
  pixels_ = source.DecodeRecord(record, payload);
  payload.pixels = {};
  image = pixels_.shape;
  return std::nullopt;
}

void BatchItem::FrameJpeg(const JpegHeader& header, JpegRouter& router) {
  route = Route::kLibJpeg;
  // One scan is read down to the region's last row. Several are read whole, and more slowly.
  constexpr double kEffortOfScans = 4;
  const double rows =
      static_cast<double>(framing.region.bottom()) * framing.reduction / image.height;
  effort = static_cast<double>(payload.file.size()) * (header.baseline ? rows : kEffortOfScans);
  if (framing.reduction > 1 || !router.PrefersGpu(draw)) return;
  if (const auto region = router.gpu()->Accept(payload.file, header, framing.region)) {
    route = Route::kNvJpeg;
    region_ = *region;
    buffer_strides_ = {1, static_cast<int>(gpu_pitch()), image.channels};
  }
}

void BatchItem::FramePixels(bool cached) {
  route = cached ? Route::kCache : Route::kCopy;
  effort = 0;
  const int64_t needed = framing.region.area();
  if (cached || (framing.reduction == 1 && image.pixels() <= needed + needed / 2)) {
    // One copy of everything beats many of rows.
    region_ = {0, 0, image.width, image.height};
  } else if (framing.reduction > 1 || pixels_.owner) {
    // At once, so that a batch never holds many large images.
    pixels_ = ReducedCopy(pixels_, framing.reduction, framing.region);
  } else {
    pixels_ = pixels_.Region(framing.region);
  }
  buffer_strides_ = pixels_.strides;
}

size_t BatchItem::buffer_bytes() const {
  if (route == Route::kCache) return 0;
  if (route == Route::kNvJpeg) return gpu_pitch() * region_.height;
  if (route == Route::kCopy) return pixels_.shape.count() * SizeOf(pixels_.dtype);
  return size_t{1} * framing.region.area() * image.channels;
}

void BatchItem::WritePixels(const Source& source, std::byte* batch) {
  if (route == Route::kCopy) {
    buffer_strides_ = CopyDensely(pixels_, batch + offset).strides;
    return;
  }
  region_ = framing.region;
  buffer_strides_ = {1, region_.width * image.channels, image.channels};
  Try(source, /*reads=*/true, [&] {
    const std::string warning =
        DecodeJpegRegion(payload.file, source.channels(), framing.reduction, region_,
                         reinterpret_cast<uint8_t*>(batch + offset));
    if (!warning.empty()) WarnOfDamage(source.Describe(record), warning);
  });
}

GpuJpegDecoder::Job BatchItem::GpuJob(std::byte* batch) const {
  return {payload.file, region_, batch + offset, gpu_pitch()};
}

Placement BatchItem::Place(const Transform& transform, const std::byte* cache) const {
  Placement placement = transform.Place(framing, buffer_strides_, pixels_.dtype);
  const Point corner{framing.region.x - region_.x, framing.region.y - region_.y};
  placement.origin +=
      buffer_strides_.At(0, corner.y, corner.x) * static_cast<int64_t>(SizeOf(pixels_.dtype));
  placement.origin += route == Route::kCache ? reinterpret_cast<intptr_t>(pixels_.values) -
                                                   reinterpret_cast<intptr_t>(cache)
                                             : static_cast<int64_t>(offset);
  placement.label = payload.label;
  return placement;
}

}  // namespace caffe::core

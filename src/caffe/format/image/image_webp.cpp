#include <webp/decode.h>
#include <webp/demux.h>

#include <memory>

#include "caffe/error.hpp"
#include "caffe/format/image/image_codecs.hpp"

namespace caffe::core {

DecodedImage DecodeWebp(std::string_view bytes, Channels /*channels*/) {
  const char* const damaged = "the WebP data is damaged or truncated";
  const WebPData data{reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()};
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> chunks(WebPDemux(&data),
                                                                    WebPDemuxDelete);
  WebPBitstreamFeatures header;
  if (!chunks || WebPGetFeatures(data.bytes, data.size, &header) != VP8_STATUS_OK) {
    throw Error(damaged);
  }
  if (header.has_animation != 0) throw Error("it is an animated WebP; save one frame of it");

  DecodedImage image{NewImage(header.height, header.width, header.has_alpha != 0 ? 4 : 3)};
  const cv::Mat& pixels = image.pixels;
  const auto decode = header.has_alpha != 0 ? WebPDecodeBGRAInto : WebPDecodeBGRInto;
  if (decode(data.bytes, data.size, pixels.data, pixels.total() * pixels.elemSize(),
             static_cast<int>(pixels.step1())) == nullptr) {
    throw Error(damaged);
  }
  if (WebPChunkIterator exif; WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &exif) != 0) {
    image.notes.orientation = ExifOrientation({exif.chunk.bytes, exif.chunk.size});
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return image;
}

}  // namespace caffe::core

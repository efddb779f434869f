#include "caffe/data/pipeline/image_reader.hpp"

#include "caffe/data/pipeline/batch_item.hpp"
#include "caffe/data/pipeline/worker_pool.hpp"
#include "caffe/device/memory.hpp"
#include "caffe/error.hpp"

namespace caffe::core {

TransformedImage ReadTransformed(const Source& source, int index, const Transform& transform,
                                 JpegRouter& router) try {
  BatchItem item;
  item.draw.index = item.record.entry = index;
  item.Prepare(source, transform, router, /*cached=*/false);
  if (item.error) std::rethrow_exception(item.error);
  const Buffer pixels(Device::kCpu, item.buffer_bytes());
  item.WritePixels(source, pixels.data<std::byte>());
  if (item.error) std::rethrow_exception(item.error);
  TransformedImage image{item.framing.output, std::vector<float>(item.framing.output.count())};
  transform.Apply(item.framing, item.Place(transform, nullptr), pixels.data<std::byte>(),
                  image.values.data());
  return image;
} catch (const std::exception& error) {
  return {.failure = error.what()};
}

std::vector<TransformedImage> ReadTransformedImages(const LayerParameter& layer,
                                                    const std::vector<std::string>& paths) {
  const std::unique_ptr<Source> source = OpenImageFiles(layer.image_data_param(), paths);
  const Transform transform(layer.transform_param(), TEST);
  const LoaderOptions reading{.threads = WorkerPool::ThreadsPerRank(1)};
  JpegRouter router(reading, Device::kCpu);
  std::vector<TransformedImage> images(paths.size());
  WorkerPool().ForEach(static_cast<int>(paths.size()), reading.threads,
                       [&](int i) { images[i] = ReadTransformed(*source, i, transform, router); });
  return images;
}

}  // namespace caffe::core

#include "caffe/predictor/pictures.hpp"

#include "caffe/data/decode/jpeg_router.hpp"
#include "caffe/data/pipeline/image_reader.hpp"
#include "caffe/data/source/source.hpp"

namespace caffe::core {
namespace {

using Picture = Predictor::Picture;

/// In BGR or gray. It is a copy unless the picture is so already.
Sample PixelsOf(const Picture& picture, int channels) {
  const int height = picture.height, width = picture.width, given = picture.channels;
  if (height <= 0 || width <= 0 || (given != 1 && given != 3 && given != 4)) {
    throw Error("it is ", height, " high and ", width, " wide, with ", given,
                " channels; give positive sizes, and 1, 3 or 4 channels");
  }
  const size_t dense = size_t{1} * width * given, row = picture.size > 0 ? picture.size : dense;
  if (row < dense) throw Error("a row has ", row, " bytes, but its pixels need ", dense);
  if (std::max<size_t>(row, size_t{3} * width) > size_t{INT_MAX} / height)
    throw Error("it is too large");
  const ImageShape shape{channels, height, width};
  if (given == channels && (given == 1 || !picture.rgb))
    return {shape, {1, static_cast<int>(row), given}, DType::kU8, picture.bytes};

  const auto copy = std::make_shared<std::vector<uint8_t>>(shape.count());
  const int green = given > 1 ? 1 : 0, blue = picture.rgb ? 2 * green : 0, red = 2 * green - blue;
  uint8_t* to = copy->data();
  for (int y = 0; y < height; ++y) {
    const auto* from = static_cast<const uint8_t*>(picture.bytes) + y * row;
    for (int x = 0; x < width; ++x, from += given, to += channels) {
      if (channels == 1) {  // The luma of ITU-R BT.601.
        *to = (114 * from[blue] + 587 * from[green] + 299 * from[red] + 500) / 1000;
      } else {
        std::tie(to[0], to[1], to[2]) = std::tuple(from[blue], from[green], from[red]);
      }
    }
  }
  return {shape, {1, width * channels, channels}, DType::kU8, copy->data(), copy};
}

class PictureSource final : public Source {
 public:
  PictureSource(const ImageDataParameter& param, const std::vector<Picture>& pictures)
      : param_(param), pictures_(pictures) {}

  int64_t CountUpTo(int64_t limit) override { return std::min(std::ssize(pictures_), limit); }
  Channels channels() const override { return ColorOrGray(param_.is_color()); }
  std::string Describe(const Record& record) const override {
    return Text("picture ", record.entry);
  }

  Payload Read(Record& record) const override {
    const Picture& picture = pictures_[record.entry];
    Payload payload;
    if (picture.bytes == nullptr) throw Error("its bytes are a null pointer");
    if (picture.height != 0 || picture.width != 0) {
      payload.pixels = PixelsOf(picture, param_.is_color() ? 3 : 1);
    } else {
      if (picture.size == 0) throw Error("it is empty");
      payload.file = {static_cast<const char*>(picture.bytes), picture.size};
    }
    if (param_.new_height() == 0) return payload;
    return {.pixels = ResizedBilinearly(DecodeRecord(record, payload),
                                        static_cast<int>(param_.new_height()),
                                        static_cast<int>(param_.new_width()))};
  }

 private:
  const ImageDataParameter& param_;
  const std::vector<Picture>& pictures_;
};

}  // namespace

Predictor::Tensor PictureReader::Read(const std::vector<Picture>& pictures) const {
  if (pictures.empty()) throw Error("no pictures were given");
  const PictureSource source(settings_.image_data_param(), pictures);
  JpegRouter router({}, Device::kCpu);
  const auto count = static_cast<int>(pictures.size());
  std::vector<TransformedImage> images(count);
#pragma omp parallel for schedule(dynamic) if (count > 1)
  for (int i = 0; i < count; ++i) images[i] = ReadTransformed(source, i, transform_, router);

  const ImageShape& shape = images[0].shape;
  Predictor::Tensor batch{{count, shape.channels, shape.height, shape.width}};
  batch.values.reserve(count * shape.count());
  for (TransformedImage& image : images) {
    if (!image.failure.empty()) throw FileError(image.failure);
    if (image.shape != shape)
      throw Error("the pictures come out as ", shape, " and as ", image.shape,
                  "; give one at a time");
    if (settings_.input_param().rgb() && shape.channels == 3) {
      std::swap_ranges(image.values.begin(), image.values.begin() + shape.pixels(),
                       image.values.end() - shape.pixels());
    }
    batch.values.insert(batch.values.end(), image.values.begin(), image.values.end());
  }
  return batch;
}

}  // namespace caffe::core

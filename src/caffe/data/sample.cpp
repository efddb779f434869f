#include "caffe/data/sample.hpp"

#include <google/protobuf/io/coded_stream.h>

#include <climits>
#include <optional>
#include <ostream>
#include <span>

#include "caffe/error.hpp"

namespace caffe::core {
namespace {

struct DatumFields {
  ImageShape shape;
  std::string_view bytes;
  std::span<const float> floats;
  int label = 0;
  bool encoded = false;
};

/// Reads a Datum of pixels or of an image file, without the copy that protobuf would make.
/// Returns nothing for any other content.
std::optional<DatumFields> ScanByteDatum(std::string_view record) {
  constexpr int kVarint = 0;
  constexpr int kBytes = 2;
  const int size = static_cast<int>(record.size());
  google::protobuf::io::CodedInputStream in(reinterpret_cast<const uint8_t*>(record.data()), size);
  DatumFields fields;
  while (in.CurrentPosition() < size) {
    const uint32_t tag = in.ReadTag();
    uint64_t number = 0;
    if (!in.ReadVarint64(&number)) return std::nullopt;
    switch (tag) {
      case Datum::kChannelsFieldNumber << 3 | kVarint:
        fields.shape.channels = static_cast<int>(number);
        break;
      case Datum::kHeightFieldNumber << 3 | kVarint:
        fields.shape.height = static_cast<int>(number);
        break;
      case Datum::kWidthFieldNumber << 3 | kVarint:
        fields.shape.width = static_cast<int>(number);
        break;
      case Datum::kLabelFieldNumber << 3 | kVarint:
        fields.label = static_cast<int>(number);
        break;
      case Datum::kEncodedFieldNumber << 3 | kVarint:
        fields.encoded = number != 0;
        break;
      case Datum::kDataFieldNumber << 3 | kBytes:
        fields.bytes = record.substr(in.CurrentPosition(), number);
        if (fields.bytes.size() != number) return std::nullopt;
        in.Skip(static_cast<int>(number));
        break;
      default:
        return std::nullopt;
    }
  }
  return fields;
}

Sample ViewFields(const DatumFields& fields, Channels channels) {
  const bool in_bytes = !fields.bytes.empty();
  const size_t held = in_bytes ? fields.bytes.size() : fields.floats.size();
  if (held == 0) throw Error("the record is not a Datum with data or float_data");
  Sample sample;
  if (fields.encoded) {
    sample = ViewMatrix(DecodeImage(fields.bytes, channels));
  } else {
    const ImageShape& shape = fields.shape;
    if (1.0 * shape.channels * shape.height * shape.width != static_cast<double>(held)) {
      throw Error("the Datum's shape is ", shape, ", but it holds ", held,
                  in_bytes ? " bytes" : " floats");
    }
    sample = in_bytes ? ViewPlanes(shape, DType::kU8, fields.bytes.data())
                      : ViewPlanes(shape, DType::kF32, fields.floats.data());
  }
  sample.label = fields.label;
  return sample;
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const ImageShape& shape) {
  return out << shape.channels << 'x' << shape.height << 'x' << shape.width;
}

size_t Sample::bytes() const {
  return (strides.At(shape.channels - 1, shape.height - 1, shape.width - 1) + 1) * SizeOf(dtype);
}

Sample ViewPlanes(const ImageShape& shape, DType dtype, const void* values) {
  if (shape.channels <= 0 || shape.height <= 0 || shape.width <= 0) {
    throw Error("the image's shape is ", shape, "; each size must be positive");
  }
  return {shape, Strides::Planar(shape), dtype, values};
}

Sample ViewMatrix(const cv::Mat& image) {
  if (image.empty() || image.dims != 2)
    throw Error("the image is empty, or does not have two axes");
  if (image.depth() != CV_8U && image.depth() != CV_32F) {
    throw Error("the image has OpenCV depth ", image.depth(), "; it must be CV_8U or CV_32F");
  }
  if (image.step1() * image.rows > INT_MAX) {
    throw Error("an image of ", image.rows, "x", image.cols, " pixels is too large");
  }
  return {.shape = {image.channels(), image.rows, image.cols},
          .strides = {1, static_cast<int>(image.step1()), image.channels()},
          .dtype = image.depth() == CV_8U ? DType::kU8 : DType::kF32,
          .values = image.data,
          .owner = std::make_shared<cv::Mat>(image)};
}

Sample ViewDatum(const Datum& datum, Channels channels) {
  const std::span floats(datum.float_data().data(), datum.float_data_size());
  const ImageShape shape{datum.channels(), datum.height(), datum.width()};
  return ViewFields({shape, datum.data(), floats, datum.label(), datum.encoded()}, channels);
}

Sample ParseDatum(std::string_view record, Channels channels) {
  if (record.size() > INT_MAX) throw Error("a record of ", record.size(), " bytes is too large");
  if (const auto fields = ScanByteDatum(record)) return ViewFields(*fields, channels);
  const auto datum = std::make_shared<Datum>();
  if (!datum->ParseFromArray(record.data(), static_cast<int>(record.size()))) {
    throw Error("the record (", record.size(), " bytes) is not a Datum, or is damaged");
  }
  Sample sample = ViewDatum(*datum, channels);
  if (!sample.owner) sample.owner = datum;
  return sample;
}

}  // namespace caffe::core

#include "caffe/data/decode/sample.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <ostream>

#include "caffe/device/memory.hpp"
#include "caffe/error.hpp"
#include "caffe/format/proto/wire_format.hpp"

namespace caffe::core {
namespace {

/// `bytes` stands for the Datum's `data`.
Payload PayloadOf(const Datum& datum, std::string_view bytes) {
  const bool in_bytes = !bytes.empty();
  const size_t held = in_bytes ? bytes.size() : datum.float_data_size();
  if (held == 0) throw Error("the record is not a Datum with data or float_data");
  Payload payload{.label = datum.label(), .labels = {datum.labels().begin(), datum.labels().end()}};
  if (datum.encoded()) {
    if (!in_bytes) throw Error("the Datum is marked as encoded, but its data is empty");
    payload.file = bytes;
  } else {
    const ImageShape shape{datum.channels(), datum.height(), datum.width()};
    if (1.0 * shape.channels * shape.height * shape.width != static_cast<double>(held)) {
      throw Error("the Datum's shape is ", shape, ", but it holds ", held,
                  in_bytes ? " bytes" : " floats");
    }
    payload.pixels = in_bytes ? ViewPlanes(shape, DType::kU8, bytes.data())
                              : ViewPlanes(shape, DType::kF32, datum.float_data().data());
  }
  return payload;
}

template <typename In>
void BoxFilter(const Sample& from, int factor, const Rect& region, In* to) {
  const auto* const values = static_cast<const In*>(from.values);
  for (int y = region.y * factor; y < region.bottom() * factor; y += factor) {
    const int height = std::min(factor, from.shape.height - y);
    for (int x = region.x * factor; x < region.right() * factor; x += factor) {
      const int width = std::min(factor, from.shape.width - x);
      for (int c = 0; c < from.shape.channels; ++c) {
        double sum = 0;
        for (int row = y; row < y + height; ++row) {
          const In* const first = values + from.strides.At(c, row, x);
          for (int i = 0; i < width; ++i) sum += first[i * from.strides.column];
        }
        const double mean = sum / (height * width);
        *to++ = static_cast<In>(std::is_integral_v<In> ? std::rint(mean) : mean);
      }
    }
  }
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const ImageShape& shape) {
  return out << shape.channels << 'x' << shape.height << 'x' << shape.width;
}

size_t Sample::bytes() const {
  return (strides.At(shape.channels - 1, shape.height - 1, shape.width - 1) + 1) * SizeOf(dtype);
}

Sample Sample::Region(const Rect& region) const {
  const size_t offset = strides.At(0, region.y, region.x) * SizeOf(dtype);
  return {{shape.channels, region.height, region.width},
          strides,
          dtype,
          static_cast<const std::byte*>(values) + offset,
          owner};
}

Sample ViewPlanes(const ImageShape& shape, DType dtype, const void* values) {
  if (shape.channels <= 0 || shape.height <= 0 || shape.width <= 0) {
    throw Error("the image's shape is ", shape, "; each size must be positive");
  }
  return {shape, Strides::Planar(shape), dtype, values};
}

Sample ViewDatum(const Datum& datum, Channels channels) {
  return Decode(PayloadOf(datum, datum.data()), channels);
}

Sample Decode(const Payload& payload, Channels channels, DecodeNotes* notes) {
  return payload.file.empty() ? payload.pixels : DecodeSample(payload.file, channels, notes);
}

Payload ParseDatum(std::string_view record) {
  Datum datum;
  const auto bytes = ParseAroundField(record, Datum::kDataFieldNumber, &datum);
  if (!bytes) throw Error("the record (", record.size(), " bytes) is not a Datum, or is damaged");
  if (!bytes->empty() && !datum.has_data()) return PayloadOf(datum, *bytes);
  const auto kept = std::make_shared<Datum>(std::move(datum));
  Payload payload = PayloadOf(*kept, kept->data());
  payload.owner = kept;
  return payload;
}

Sample CopyDensely(const Sample& sample, std::byte* to) {
  const ImageShape& shape = sample.shape;
  const size_t element = SizeOf(sample.dtype);
  const bool planar = sample.strides.column == 1;
  const int row_length = shape.width * sample.strides.column;
  Sample copy{shape, planar ? Strides::Planar(shape) : Strides{1, row_length, shape.channels},
              sample.dtype, to};
  const auto* const values = static_cast<const std::byte*>(sample.values);
  if (sample.bytes() == copy.bytes()) {
    std::memcpy(to, values, copy.bytes());
    return copy;
  }
  for (int c = 0; c < (planar ? shape.channels : 1); ++c) {
    for (int y = 0; y < shape.height; ++y, to += row_length * element) {
      std::memcpy(to, values + sample.strides.At(c, y, 0) * element, row_length * element);
    }
  }
  return copy;
}

Sample ReducedCopy(const Sample& sample, int factor, const Rect& region) {
  const ImageShape shape{sample.shape.channels, region.height, region.width};
  const auto memory = Buffer(Device::kCpu, shape.count() * SizeOf(sample.dtype)).owner();
  if (factor == 1) {
    Sample copy = CopyDensely(sample.Region(region), static_cast<std::byte*>(memory.get()));
    copy.owner = memory;
    return copy;
  }
  WithInputType(sample.dtype, [&]<typename In>(In) {
    BoxFilter(sample, factor, region, static_cast<In*>(memory.get()));
  });
  return {
      shape, {1, shape.width * shape.channels, shape.channels}, sample.dtype, memory.get(), memory};
}

}  // namespace caffe::core

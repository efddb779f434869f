// Max pools, Concats and repeats of channels-last codes.
#include <cstring>

#include "caffe/backend/cpu/loops/parallel.hpp"
#include "caffe/backend/cpu/loops/vectors.hpp"
#include "caffe/backend/kernel.hpp"
#include "caffe/ops/quantize.hpp"

namespace caffe::core::cpu {
namespace {

template <typename OpT>
bool ChooseChannelsLast(const OpT& /*op*/, const Target& /*target*/, Signature& signature) {
  for (auto* operands : {&signature.in, &signature.out}) {
    for (TensorDesc& desc : *operands) desc = desc.ChannelsLast(DType::kU8);
  }
  return true;
}

/// Sets `to` to the maxima of `count` rows of `length` codes, which lie `stride` apart.
void MaxOfRows(const uint8_t* from, int count, int64_t stride, int64_t length, uint8_t* to) {
  using Codes = VectorOf<uint8_t, 32>::Type;
  int64_t at = 0;
  for (; at + sizeof(Codes) <= length; at += sizeof(Codes)) {
    Codes best = {}, codes;
    for (int row = 0; row < count; ++row) {
      LoadLanes(codes, from + row * stride + at);
      best = codes > best ? codes : best;
    }
    StoreLanes(best, to + at);
  }
  for (; at < length; ++at) {
    to[at] = from[at];
    for (int row = 1; row < count; ++row) to[at] = std::max(to[at], from[row * stride + at]);
  }
}

Kernel MakeInt8MaxPool(const Int8MaxPool& op, const Target& /*target*/, const Signature& s) {
  return {[op, x = s.in[0].shape, y = s.out[0].shape](const Launch& launch) {
    const auto height = static_cast<int>(x[2]), width = static_cast<int>(x[3]);
    const int64_t channels = x[1], length = width * channels, results = y[3];
    ParallelFor(y[0] * y[2], x.count(), [&](int64_t begin, int64_t end) {
      const auto [rows, columns] = op.geometry;
      std::vector<uint8_t> maxima(length);
      for (int64_t line = begin; line < end; ++line) {
        const auto row = static_cast<int>(line % y[2]);
        const int count = rows.End(row, height) - rows.Begin(row);
        if (count > 0) {
          MaxOfRows(launch.in<uint8_t>(0) + (line / y[2] * height + rows.Begin(row)) * length,
                    count, length, length, maxima.data());
        }
        for (int column = 0; column < results; ++column) {
          uint8_t* to = launch.out<uint8_t>() + (line * results + column) * channels;
          const int first = columns.Begin(column), across = columns.End(column, width) - first;
          if (count > 0 && across > 0) {
            MaxOfRows(maxima.data() + first * channels, across, channels, channels, to);
          } else {
            std::memset(to, op.zero_point, channels);
          }
        }
      }
    });
  }};
}

Kernel MakeInt8Concat(const Int8Concat& op, const Target& /*target*/, const Signature& s) {
  return {[op, s](const Launch& launch) {
    const Shape& y = s.out[0].shape;
    const int64_t pitch = y.channels();
    ParallelFor(y.batch() * y.pixels(), y.count(), [&](int64_t begin, int64_t end) {
      uint8_t* to = launch.out<uint8_t>();
      for (int part = 0; part < std::ssize(s.in); ++part) {
        const int64_t width = s.in[part].shape.channels();
        const auto& table = op.tables[part];
        for (int64_t pixel = begin; pixel < end && width > 0; ++pixel) {
          const uint8_t* from = launch.in<uint8_t>(part) + pixel * width;
          if (table) {
            std::transform(from, from + width, to + pixel * pitch,
                           [&](uint8_t code) { return (*table)[code]; });
          } else {
            std::memcpy(to + pixel * pitch, from, width);
          }
        }
        to += width;
      }
    });
  }};
}

Kernel MakeInt8Repeat(const Int8Repeat& op, const Target& /*target*/, const Signature& s) {
  const int64_t run = op.Run(s.in[0].shape), count = s.out[0].shape.count();
  const int64_t copies = count / s.in[0].shape.count();
  return {[=](const Launch& launch) {
    ParallelFor(count / run, count, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        std::memcpy(launch.out<uint8_t>() + i * run, launch.in<uint8_t>(0) + i / copies * run, run);
    });
  }};
}

const bool kInt8SelectionsProvided =
    Provide<Int8MaxPool>(Backend::kCpu, ChooseChannelsLast<Int8MaxPool>, MakeInt8MaxPool) &&
    Provide<Int8Concat>(Backend::kCpu, ChooseChannelsLast<Int8Concat>, MakeInt8Concat) &&
    Provide<Int8Repeat>(Backend::kCpu, ChooseChannelsLast<Int8Repeat>, MakeInt8Repeat);

}  // namespace
}  // namespace caffe::core::cpu

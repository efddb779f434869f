// How a tensor lies in memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <type_traits>

#include "caffe/base/host_device.hpp"
#include "caffe/base/shape.hpp"

namespace caffe::core {

/// kNone marks an operand that is left out.
enum class DType : uint8_t { kNone, kF64, kF32, kF16, kBF16, kI32, kU8 };

size_t SizeOf(DType dtype);
constexpr bool IsReal(DType dtype) { return dtype >= DType::kF64 && dtype <= DType::kBF16; }
constexpr bool IsHalf(DType dtype) { return dtype == DType::kF16 || dtype == DType::kBF16; }

template <typename T>
inline constexpr DType kDTypeOf = std::is_same_v<T, double>  ? DType::kF64
                                  : std::is_same_v<T, float> ? DType::kF32
                                  : sizeof(T) == 4           ? DType::kI32
                                                             : DType::kU8;

/// Channels are cut into blocks, and a block is the innermost axis:
/// batch x blocks x pixels x block. A block of 1 is Caffe's NCHW, one of all channels is NHWC,
/// and 8 or 16 are oneDNN's nChw8c and nChw16c. A last block that is not full is padded, and
/// every kernel keeps that padding zero in tensors of real numbers.
struct Layout {
  int block = 1;
  /// If not 0, an arrangement that only the back end that issued this number can read.
  int opaque = 0;
  size_t opaque_bytes = 0;
  /// If not 0, the tensor is a channel view: a range of the channels of a channels-last tensor that
  /// has `pitch` channels. Only compiler/passes/channel_views.cpp makes views, and only for kernels
  /// that support them.
  int pitch = 0;

  bool operator==(const Layout&) const = default;
};

/// Finds an element in a layout that is not opaque. Kernels take it by value.
struct Indexer {
  int64_t batch, channels, pixels, block, blocks;

  CAFFE_HOST_DEVICE int64_t operator()(int64_t n, int64_t c, int64_t pixel) const {
    return ((n * blocks + c / block) * pixels + pixel) * block + c % block;
  }
};

struct TensorDesc {
  Shape shape;
  DType dtype = DType::kNone;
  Layout layout;

  bool present() const { return dtype != DType::kNone; }
  bool plain() const { return layout == Layout{}; }
  /// Whether the tensor is a dense matrix with a row for each pixel and a column for each channel.
  bool channels_last() const;
  bool padded() const { return shape.channels() % layout.block != 0; }

  /// Elements in memory, padding included.
  int64_t stored_count() const;
  size_t bytes() const;
  /// How far apart the pixels of a channels-last tensor are.
  int64_t pitch() const { return layout.pitch != 0 ? layout.pitch : shape.channels(); }
  Indexer indexer() const;

  /// The same tensor in another format. Layouts that place every element alike compare equal,
  /// because all of them come out as plain. An absent operand stays absent.
  TensorDesc Blocked(int64_t block, DType type) const;
  TensorDesc Plain(DType type) const { return Blocked(1, type); }
  TensorDesc ChannelsLast(DType type) const { return Blocked(shape.channels(), type); }

  /// For a channel view, the tensor that it is a part of. Otherwise this tensor itself.
  TensorDesc Whole() const;

  bool operator==(const TensorDesc&) const = default;
};

std::ostream& operator<<(std::ostream& out, DType dtype);
/// Writes "8x64x14x14 bf16 nhwc".
std::ostream& operator<<(std::ostream& out, const TensorDesc& desc);

}  // namespace caffe::core

#include "caffe/base/tensor_desc.hpp"

#include <array>
#include <ostream>

namespace caffe::core {

size_t SizeOf(DType dtype) {
  constexpr std::array<size_t, 7> kSizes = {0, 8, 4, 2, 2, 4, 1};
  return kSizes.at(static_cast<size_t>(dtype));
}

bool TensorDesc::channels_last() const {
  if (layout.opaque != 0) return false;
  return layout.block == shape.channels() || (layout.block == 1 && shape.pixels() == 1);
}

int64_t TensorDesc::stored_count() const {
  return shape.batch() * RoundUp(shape.channels(), layout.block) * shape.pixels();
}

size_t TensorDesc::bytes() const {
  return layout.opaque != 0 ? layout.opaque_bytes : stored_count() * SizeOf(dtype);
}

Indexer TensorDesc::indexer() const {
  return {shape.batch(), shape.channels(), shape.pixels(), layout.block,
          CeilDiv(shape.channels(), layout.block)};
}

TensorDesc TensorDesc::Blocked(int64_t block, DType type) const {
  if (!present()) return {};
  const bool same_as_plain = block < 1 || (shape.pixels() == 1 && shape.channels() % block == 0);
  return {shape, type, {.block = same_as_plain ? 1 : static_cast<int>(block)}};
}

TensorDesc TensorDesc::Whole() const {
  if (layout.pitch == 0) return *this;
  TensorDesc whole = *this;
  whole.shape[1] = layout.pitch;
  return whole.ChannelsLast(dtype);
}

std::ostream& operator<<(std::ostream& out, DType dtype) {
  constexpr std::array kNames = {"none", "fp64", "fp32", "fp16", "bf16", "int32", "uint8"};
  return out << kNames.at(static_cast<size_t>(dtype));
}

std::ostream& operator<<(std::ostream& out, const TensorDesc& desc) {
  if (!desc.present()) return out << "-";
  out << desc.shape << ' ' << desc.dtype;
  if (desc.layout.opaque != 0) return out << " packed";
  if (desc.layout.pitch != 0) return out << " of " << desc.layout.pitch;
  if (desc.plain()) return out;
  return desc.channels_last() ? out << " nhwc" : out << " block" << desc.layout.block;
}

}  // namespace caffe::core

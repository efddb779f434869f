#include "caffe/backend/cpu/onednn/formats.hpp"

#include <algorithm>
#include <array>
#include <mutex>
#include <vector>

#include "caffe/error.hpp"

namespace caffe::core::cpu {
namespace {

constexpr std::array kDefiniteFormats = {Format::kPlain, Format::kChannelsLast, Format::kBlock4,
                                         Format::kBlock8, Format::kBlock16};

// Entry i has the opaque number i + 1.
struct PackedTable {
  std::mutex mutex;
  std::vector<MemoryDesc> descs;
};

PackedTable& ThePackedTable() {
  static auto* const table = new PackedTable;  // Never destroyed: static blobs may need it.
  return *table;
}

}  // namespace

dnnl::memory::data_type LibraryType(DType dtype) {
  if (dtype == DType::kU8) return dnnl::memory::data_type::u8;
  return dtype == DType::kBF16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

DType DTypeOf(const MemoryDesc& desc) {
  return TypeOf(desc) == dnnl::memory::data_type::bf16 ? DType::kBF16 : DType::kF32;
}

MemoryDesc ImageDesc(const Dims& dims, Format format, DType dtype) {
  using Tag = dnnl::memory::format_tag;
  constexpr std::array<std::array<Tag, 3>, 6> kTags = {
      {{Tag::any, Tag::any, Tag::any},
       {Tag::ncw, Tag::nchw, Tag::ncdhw},
       {Tag::nwc, Tag::nhwc, Tag::ndhwc},
       {Tag::nCw4c, Tag::nChw4c, Tag::nCdhw4c},
       {Tag::nCw8c, Tag::nChw8c, Tag::nCdhw8c},
       {Tag::nCw16c, Tag::nChw16c, Tag::nCdhw16c}}};
  const Tag tag = kTags.at(static_cast<size_t>(format)).at(dims.size() - 3);
  return {dims, LibraryType(dtype), tag};
}

MemoryDesc DenseDesc(const Dims& dims, DType dtype) {
  Dims strides(dims.size(), 1);
  for (size_t axis = dims.size() - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * dims[axis];
  }
  return {dims, LibraryType(dtype), strides};
}

std::optional<Format> FormatOf(const TensorDesc& desc) {
  for (const Format format : kDefiniteFormats) {
    if (InFormat(desc.shape, format).layout == desc.layout) return format;
  }
  return std::nullopt;
}

std::optional<Format> FormatOf(const MemoryDesc& image) {
  for (const Format format : kDefiniteFormats) {
    if (ImageDesc(DimsOf(image), format, DTypeOf(image)) == image) return format;
  }
  return std::nullopt;
}

TensorDesc InFormat(const Shape& shape, Format format, DType dtype) {
  const std::array<int64_t, 6> blocks = {0, 1, shape.channels(), 4, 8, 16};
  return TensorDesc{shape, dtype}.Blocked(blocks.at(static_cast<size_t>(format)), dtype);
}

TensorDesc PackedFormat(const Shape& shape, const MemoryDesc& desc) {
  const DType dtype = DTypeOf(desc);
  if (desc == DenseDesc(DimsOf(desc), dtype)) return {shape, dtype};
  PackedTable& table = ThePackedTable();
  const std::scoped_lock lock(table.mutex);
  const auto index = std::find(table.descs.begin(), table.descs.end(), desc) - table.descs.begin();
  if (index == std::ssize(table.descs)) table.descs.push_back(desc);
  return {shape, dtype, {.opaque = static_cast<int>(index + 1), .opaque_bytes = desc.get_size()}};
}

TensorDesc PackedFormat(const Shape& shape, dnnl::memory::format_tag tag) {
  return PackedFormat(shape, MemoryDesc(shape.dims(), dnnl::memory::data_type::f32, tag));
}

MemoryDesc PackedDesc(const Layout& layout) {
  PackedTable& table = ThePackedTable();
  const std::scoped_lock lock(table.mutex);
  if (layout.opaque < 1 || layout.opaque > std::ssize(table.descs)) {
    throw Error("the packed layout ", layout.opaque, " is not one of the CPU back end's");
  }
  return table.descs[layout.opaque - 1];
}

}  // namespace caffe::core::cpu

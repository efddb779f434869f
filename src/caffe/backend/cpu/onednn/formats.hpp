// Translates between TensorDesc and oneDNN's memory descriptors. Tensors are fp32, bf16 or uint8.
#pragma once

#include <optional>

#include "caffe/backend/cpu/onednn/versions.hpp"
#include "caffe/base/tensor_desc.hpp"

namespace caffe::core::cpu {

/// The ways to lay out an image that both sides have a name for.
enum class Format { kAny, kPlain, kChannelsLast, kBlock4, kBlock8, kBlock16 };

dnnl::memory::data_type LibraryType(DType dtype);
DType DTypeOf(const MemoryDesc& desc);

/// For batch x channels x one to three spatial axes.
MemoryDesc ImageDesc(const Dims& dims, Format format, DType dtype);
/// For any number of axes, in row-major order.
MemoryDesc DenseDesc(const Dims& dims, DType dtype);

/// Nothing if the layout is opaque, or has a block that oneDNN lacks.
std::optional<Format> FormatOf(const TensorDesc& desc);
std::optional<Format> FormatOf(const MemoryDesc& image);
/// `format` must not be kAny.
TensorDesc InFormat(const Shape& shape, Format format, DType dtype = DType::kF32);

/// The format of weights that oneDNN wants as `desc`, whose axes may split those of `shape`.
/// Unless that is plain, it gets an opaque number that holds for the life of the process.
TensorDesc PackedFormat(const Shape& shape, const MemoryDesc& desc);
TensorDesc PackedFormat(const Shape& shape, dnnl::memory::format_tag tag);
/// The descriptor behind such a number.
MemoryDesc PackedDesc(const Layout& layout);

}  // namespace caffe::core::cpu

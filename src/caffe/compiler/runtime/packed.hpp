// A Storage's copies, as the kernels that work on all parameters at once take them.
#pragma once

#include <optional>

#include "caffe/backend/update.hpp"
#include "caffe/compiler/runtime/storage.hpp"

namespace caffe::core {

/// Throws Error for a layout that is opaque.
PackedTensor DescribePacked(const void* data, const TensorDesc& desc);
/// The format of a valid native copy that those kernels can use. The CPU has none, as its native
/// layouts are oneDNN's own.
std::optional<TensorDesc> PackedFormat(const Storage& storage, Device device, const Shape& shape);
/// Reads the copy that PackedFormat names, or else the canonical one. Zeros have a null pointer.
PackedTensor ReadPacked(Storage& storage, Device device, const Shape& shape);

}  // namespace caffe::core

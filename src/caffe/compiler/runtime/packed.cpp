#include "caffe/compiler/runtime/packed.hpp"

#include <limits>

#include "caffe/error.hpp"

namespace caffe::core {

PackedTensor DescribePacked(const void* data, const TensorDesc& desc) {
  if (desc.layout.opaque != 0 || desc.stored_count() > std::numeric_limits<uint32_t>::max()) {
    throw Error("the solver cannot update a parameter that is held as ", desc);
  }
  const Indexer at = desc.indexer();
  return {const_cast<void*>(data),
          desc.dtype,
          static_cast<uint32_t>(at.block),
          static_cast<uint32_t>(at.blocks),
          static_cast<uint32_t>(at.channels),
          static_cast<uint32_t>(at.pixels)};
}

std::optional<TensorDesc> PackedFormat(const Storage& storage, Device device, const Shape& shape) {
  return device == Device::kGpu ? storage.NativeFormat(device, shape) : std::nullopt;
}

PackedTensor ReadPacked(Storage& storage, Device device, const Shape& shape) {
  if (storage.zero()) return {};
  const TensorDesc format =
      PackedFormat(storage, device, shape).value_or(TensorDesc{shape, storage.dtype()});
  return DescribePacked(storage.Read(device, format), format);
}

}  // namespace caffe::core

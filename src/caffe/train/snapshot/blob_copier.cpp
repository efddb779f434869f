#include "caffe/train/snapshot/blob_copier.hpp"

#include <cstring>

#include "caffe/compiler/runtime/storage.hpp"

namespace caffe::core {

void* BlobCopier::Array::Destination() const {
  const auto grow = [&](auto* field) -> void* {
    field->Reserve(count);
    return field->AddNAlreadyReserved(count);
  };
  if (doubles) return grow(diff ? proto->mutable_double_diff() : proto->mutable_double_data());
  return grow(diff ? proto->mutable_diff() : proto->mutable_data());
}

void BlobCopier::Add(const BlobBase& blob, bool with_diff, BlobProto& proto) {
  proto.mutable_shape()->mutable_dim()->Add(blob.shape().begin(), blob.shape().end());
  if (blob.count() == 0) return;
  const bool doubles = blob.data_storage().dtype() == DType::kF64;
  arrays_.push_back({&blob.data_storage(), doubles, /*diff=*/false, blob.count(), &proto});
  if (!with_diff) return;
  arrays_.push_back({&blob.diff_storage(), doubles, /*diff=*/true, blob.count(), &proto});
}

bool BlobCopier::Reserve() {
  constexpr size_t kAlignment = 256;
  constexpr size_t kMostPinned = size_t{8} << 20;
  size_t bytes = 0;
  for (Array& array : arrays_) {
    array.offset = bytes;
    bytes += (array.bytes() + kAlignment - 1) / kAlignment * kAlignment;
  }
  try {
    held_.Reserve(Device::kGpu, bytes);
  } catch (const OutOfGpuMemory& shortage) {
    LOG_FIRST_N(WARNING, 1) << "Training will wait while snapshots are copied to the host, as the "
                            << "GPU has no room for a copy (" << shortage.what() << ')';
    return false;
  }
  if (const size_t piece = std::min(bytes, kMostPinned); pinned_.size() < piece) {
    pinned_ = Buffer::Pinned(piece);
  }
  if (!stream_) {
    gpu_ = CurrentGpu();
    stream_ = MakeStream();
    captured_.emplace();
  }
  return true;
}

void BlobCopier::Capture(bool on_gpu) {
  const auto is_here = [](const Array& array) { return array.source->gpu() == CurrentGpu(); };
  if (on_gpu && std::ranges::any_of(arrays_, is_here) && Reserve()) {
    for (const Array& array : arrays_) {
      CopyBytes(Device::kGpu, held_.data<std::byte>() + array.offset,
                array.source->Read(Device::kGpu), array.bytes());
    }
    captured_->Record();
    return;
  }
  for (const Array& array : arrays_) {
    std::memcpy(array.Destination(), array.source->Read(Device::kCpu), array.bytes());
  }
  Clear();
}

void BlobCopier::Deliver() {
  if (arrays_.empty()) return;
  SelectGpu(gpu_);
  captured_->Block(stream_.get());
  // A copy to pageable memory would hold up the launches of other threads.
  for (const Array& array : arrays_) {
    auto* to = static_cast<std::byte*>(array.Destination());
    for (size_t done = 0; done < array.bytes(); done += pinned_.size()) {
      const size_t piece = std::min(pinned_.size(), array.bytes() - done);
      CopyBytes(Device::kGpu, pinned_.data(), held_.data<std::byte>() + array.offset + done, piece,
                stream_.get());
      Synchronize(stream_.get());
      std::memcpy(to + done, pinned_.data(), piece);
    }
  }
  Clear();
}

}  // namespace caffe::core

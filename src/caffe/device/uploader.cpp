#include "caffe/device/uploader.hpp"

#include <algorithm>
#include <cstring>

namespace caffe::core {

static void CopyOnThreads(char* to, const char* from, size_t bytes) {
  constexpr size_t kPiece = 256 << 10;
#pragma omp parallel for schedule(dynamic)
  for (size_t at = 0; at < bytes; at += kPiece)
    std::memcpy(to + at, from + at, std::min(kPiece, bytes - at));
}

void Uploader::Send(const void* from, size_t bytes, const std::function<void(const void*)>& use) {
  constexpr size_t kPart = 8 << 20;
  (mapped_ ? used_ : sent_).Wait();
  if (pinned_.size() < bytes) {
    pinned_ = {};
    pinned_ = Buffer::Pinned(bytes);
  }
  mapped_ = bytes <= kMostMapped;
  if (mapped_) {
    std::memcpy(pinned_.data(), from, bytes);
    use(pinned_.data());
    return used_.Record();
  }
  if (!stream_) stream_ = MakeStream();
  staged_.Reserve(Device::kGpu, bytes);
  used_.Block(stream_.get());
  for (size_t at = 0; at < bytes; at += kPart) {
    const size_t part = std::min(kPart, bytes - at);
    CopyOnThreads(pinned_.data<char>() + at, static_cast<const char*>(from) + at, part);
    Upload(staged_.data<char>() + at, pinned_.data<char>() + at, part, stream_.get());
  }
  sent_.Record(stream_.get());
  sent_.Block();
  use(staged_.data());
  used_.Record();
}

}  // namespace caffe::core

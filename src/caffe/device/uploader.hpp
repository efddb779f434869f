#pragma once

#include <functional>

#include "caffe/device/memory.hpp"

namespace caffe::core {

/// Takes ordinary host memory to the current GPU at the speed of the bus, without waiting for the
/// main stream. Several threads copy it to pinned memory, each part of which is uploaded on another
/// stream while they copy the next. It keeps one buffer on each side.
class Uploader {
 public:
  /// Up to this, kernels read the pinned memory itself, which costs less than a transfer's events.
  static constexpr size_t kMostMapped = 1 << 20;

  /// `use` gets the bytes where the GPU can address them, and must enqueue their readers on the
  /// main stream. On return `from` has been read.
  void Send(const void* from, size_t bytes, const std::function<void(const void*)>& use);

 private:
  std::shared_ptr<CUstream_st> stream_;
  Event sent_, used_;
  /// Whether the last readers took their bytes from `pinned_`.
  bool mapped_ = false;
  Buffer pinned_, staged_;
};

}  // namespace caffe::core

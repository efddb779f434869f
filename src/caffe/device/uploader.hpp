#pragma once

#include <functional>

#include "caffe/device/memory.hpp"

namespace caffe::core {

/// Takes ordinary host memory to the current GPU at the speed of the bus, and beside the work on
/// the main stream. Several threads copy it to pinned memory, each part of which is uploaded while
/// they copy the next. It keeps one buffer on each side.
class Uploader {
 public:
  /// Below this, the driver's own copy is faster.
  static constexpr size_t kLeastBytes = 256 << 10;

  /// `use` gets the bytes on the GPU, and must enqueue their readers on the main stream. On return
  /// `from` has been read.
  void Send(const void* from, size_t bytes, const std::function<void(const void*)>& use);

 private:
  std::shared_ptr<CUstream_st> stream_ = MakeStream();
  Event sent_, used_;
  Buffer pinned_, staged_;
};

}  // namespace caffe::core

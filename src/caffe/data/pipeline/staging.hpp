// The memory in which a batch waits, and its upload on a stream of its own.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "caffe/device/memory.hpp"

namespace caffe::core {

/// Event::Wait would spin, and take a core for the whole of a run that is bound by the GPU.
void SleepUntil(const Event& event);

/// On a GPU, pinned memory and a buffer on the device; on the CPU, ordinary memory. A producer
/// calls Reserve, fills host() and calls Send. A consumer then works between BeginUse and EndUse.
/// The GPU that was current when it was made must be current for each call.
class Staging {
 public:
  /// `uploads` is null for the CPU.
  explicit Staging(std::shared_ptr<CUstream_st> uploads);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  /// Waits until the GPU has finished with the memory.
  ~Staging();

  /// Waits until the last Send has read host(), and makes room. The contents are lost.
  void Reserve(size_t host_bytes, size_t device_bytes);
  std::byte* host() const { return host_.data<std::byte>(); }
  /// Waits until the last use is over, and returns the GPU's memory, for a decoder to write.
  std::byte* AwaitDevice() const;
  /// Uploads the start of host(), once the last use is over.
  void Send(size_t bytes);
  bool arrived() const { return !sent_ || sent_->Done(); }

  /// Orders the main stream after the upload, and returns the batch on its device.
  const std::byte* BeginUse();
  void EndUse();

 private:
  std::shared_ptr<CUstream_st> uploads_;
  Buffer host_, device_;
  std::optional<Event> sent_, used_;
  /// Freeing waits for the whole GPU, so it is left to the consumer, where it cannot fall within
  /// the capture of a CUDA graph.
  std::vector<Buffer> retired_;
};

}  // namespace caffe::core

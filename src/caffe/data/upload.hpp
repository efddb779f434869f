// Gets batches to a GPU beside the work on its main stream.
#pragma once

#include <memory>
#include <stop_token>

#include "caffe/device/memory.hpp"

namespace caffe::core {

/// A stream for uploads, on the GPU that is current when it is made.
struct UploadLane {
  int gpu = CurrentGpu();
  std::shared_ptr<CUstream_st> stream = MakeStream();
};

/// Pinned memory and its twin on a GPU. The cycle is: AwaitHost, fill host(), Send, BeginUse,
/// enqueue a kernel, EndUse. Only AwaitHost makes the host wait.
class Staging {
 public:
  /// The lane's GPU must be current.
  Staging(std::shared_ptr<UploadLane> lane, size_t bytes);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  /// Waits until the GPU has finished with the memory.
  ~Staging();

  const UploadLane* lane() const { return lane_.get(); }
  size_t capacity() const { return host_.size(); }
  std::byte* host() const { return host_.data<std::byte>(); }

  /// Waits until the last Send has read host(). Returns false if `stop` is requested first.
  bool AwaitHost(const std::stop_token& stop) const;
  /// Uploads the start of host(), once the last use is over. Makes the lane's GPU current.
  void Send(size_t bytes);
  /// Orders the main stream after the upload, and returns the GPU's copy.
  const std::byte* BeginUse() const;
  void EndUse() { used_.Record(); }
  /// Whether the GPU has got past EndUse.
  bool used() const { return used_.Done(); }

 private:
  std::shared_ptr<UploadLane> lane_;
  Buffer host_, device_;
  Event sent_, used_;
};

}  // namespace caffe::core

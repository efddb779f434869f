#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "caffe/base/tensor_desc.hpp"
#include "caffe/comm/place.hpp"
#include "caffe/device/device.hpp"

namespace caffe::core {

/// The ranks of a job, as one of them sees them. All must make the same calls in the same order,
/// and all get the same bits. Pointers are to the memory of device().
///
/// Exchanges run beside the computation: on a GPU on a stream of their own, where they may be
/// captured, and on the CPU whenever Poll is called.
class Communicator {
 public:
  /// Waits for the other ranks: over NCCL on the current GPU, or over MPI. Throws RankError.
  static std::unique_ptr<Communicator> Join(const RankPlace& place, Device device);
  /// CUDA graphs that hold its exchanges must be gone first.
  virtual ~Communicator() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }
  Device device() const { return device_; }

  /// Makes the exchanges' stream wait for what `stream` holds so far, and returns it.
  virtual Stream Follow(Stream stream) { return stream; }
  /// Each works in place. Broadcasts come from rank 0.
  virtual void StartSum(void* values, size_t count, DType dtype) = 0;
  virtual void StartBroadcast(void* bytes, size_t count) = 0;
  virtual void Poll() {}
  /// Makes `stream`, or on the CPU the caller, wait for all that has been started.
  virtual void Finish(Stream stream) = 0;
  /// All three steps of a sum, in the order of `stream`.
  void Sum(void* values, size_t count, DType dtype, Stream stream);

  /// Must surround any launch on the main stream that holds exchanges, so that the time-out
  /// applies until the GPU has finished it.
  virtual void Watch(const std::function<void()>& launch) { launch(); }

  // NCCL requires that all ranks launch an exchange directly, or all from CUDA graphs that they
  // captured together. So work that may hold exchanges goes through these two, inside Watch.

  /// Offers to launch the next `exchanges` from a graph of the work that this rank numbers `work`.
  /// If all ranks offer as many, each gets the same digest of all their numbers, and all must make
  /// the same use of it.
  virtual std::optional<uint64_t> ProposeGraph(uint64_t /*work*/, int /*exchanges*/) { return 0; }
  /// Calls `enqueue`, whose exchanges no rank can then launch from a graph, and returns their
  /// number. `proposed` says that ProposeGraph has just been called for them.
  virtual int LaunchDirectly(const std::function<void()>& enqueue, bool /*proposed*/) {
    enqueue();
    return 0;
  }

  // For a few bytes on the host. Each waits for the other ranks.

  void SumOnHost(std::span<double> values);
  std::string BroadcastText(const std::string& text);
  /// Every rank's text, by rank.
  std::vector<std::string> GatherTexts(const std::string& text);

 protected:
  Communicator(int rank, int size, Device device) : rank_(rank), size_(size), device_(device) {}

 private:
  void ExchangeOnHost(void* bytes, size_t count, const std::function<void(void*)>& start);

  int rank_, size_;
  Device device_;
};

/// What Join calls for a GPU.
std::unique_ptr<Communicator> JoinOverNccl(const RankPlace& place);

/// 22809 is 2.28.9. It is 0 in a build without NCCL.
int CompiledNcclVersion();
/// Loads NCCL. Throws DeviceError if that fails.
int LoadedNcclVersion();

}  // namespace caffe::core

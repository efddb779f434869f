// Devices, streams and events. A build without CUDA has the same interface, and throws
// DeviceError when asked for a GPU.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

struct CUstream_st;
struct CUevent_st;
struct CUgraphExec_st;

namespace caffe::core {

/// kGpu is the calling thread's current GPU.
enum class Device { kCpu, kGpu };

using Stream = CUstream_st*;

/// Where GPU work is ordered: CUDA's legacy default stream, which users' kernels also use.
inline constexpr Stream kMainStream = nullptr;

struct GpuInfo {
  std::string name;
  int capability = 0;  ///< 90 for an H100.
  int multiprocessors = 0;
  std::string uuid;  ///< 16 bytes, the same in every process.
};

/// 0 without CUDA, a driver or a card. Starts the CUDA driver, so it must not precede a fork.
int GpuCount();
/// Makes GPU `id` current for this thread. Throws DeviceError, with the reason, if there is none.
void SelectGpu(int id);
int CurrentGpu();
const GpuInfo& CurrentGpuInfo();
/// Bytes in use on the current GPU, by every process and library.
size_t GpuBytesInUse();
size_t GpuBytesFree();
/// Whether kernels on the current GPU can use the pointer: its own, managed or pinned memory.
bool GpuCanAddress(const void* pointer);

/// Waits until the work on `stream` is done.
void Synchronize(Stream stream = kMainStream);

/// A stream that does not wait for the main one; order them with Events.
std::shared_ptr<CUstream_st> MakeStream(bool urgent = false);

class Event {
 public:
  explicit Event(bool timed = false);

  void Record(Stream stream = kMainStream);
  /// Makes later work on `stream` wait for the recorded point. The host does not wait.
  void Block(Stream stream = kMainStream) const;
  void Wait() const;
  bool Done() const;
  /// Waits for this event. Both must be timed.
  double MillisecondsSince(const Event& start) const;

 private:
  std::shared_ptr<CUevent_st> raw_;
};

/// Orders streams through one event, which it makes on first use.
class StreamOrder {
 public:
  /// Makes later work on `later` wait for what is on `earlier` now. The host does not wait.
  void Follow(Stream later, Stream earlier) {
    if (later == earlier) return;
    if (!event_) event_.emplace();
    event_->Record(earlier);
    event_->Block(later);
  }

 private:
  std::optional<Event> event_;
};

/// GPU work recorded once, to be launched with one call.
class CapturedWork {
 public:
  /// Records, without running it, what `enqueue` puts on the stream that it is given.
  explicit CapturedWork(const std::function<void(Stream)>& enqueue);
  void Launch(Stream stream = kMainStream) const;

 private:
  std::shared_ptr<CUgraphExec_st> raw_;
};

}  // namespace caffe::core

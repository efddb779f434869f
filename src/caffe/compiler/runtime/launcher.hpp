#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "caffe/device/device.hpp"

namespace caffe::core {

class Communicator;
class Trace;

/// Everything that decides what a piece of Work enqueues: its identity, pointers and flags.
class Fingerprint {
 public:
  void Add(uint64_t word) { words_.push_back(word); }
  void Add(const void* pointer) { Add(reinterpret_cast<uintptr_t>(pointer)); }
  /// A number that no other call returns, to identify one configuration of one piece of work.
  static uint64_t NewSerial();

  bool operator==(const Fingerprint&) const = default;

 private:
  std::vector<uint64_t> words_;
};

/// Device work, split into what the host must do every time and what a CUDA graph can repeat.
class Work {
 public:
  virtual ~Work() = default;

  /// Gets pointers from Storages, writes the numbers that change from run to run into device
  /// memory, and adds to `fingerprint`. On a GPU this precedes the Enqueue of earlier Work in the
  /// same launch, so it must not make a Storage convert anything that such Work writes.
  virtual void Bind(Fingerprint& fingerprint) = 0;
  /// Runs the kernels, or enqueues them on `stream`. It is skipped when a graph is replayed, so
  /// it must change nothing on the host, and must neither allocate nor wait. `trace` may be null.
  virtual void Enqueue(Stream stream, Trace* trace) = 0;
  /// Host work after the kernels have been enqueued, every time.
  virtual void Finish() {}
};

/// Runs sequences of Work. On a GPU, a sequence whose fingerprint has been seen before is captured
/// as one CUDA graph, and replayed from then on.
class Launcher {
 public:
  /// `ranks` must be given if the sequence may exchange values with them. Its exchanges are then
  /// captured only when all ranks repeat what they have run together before. What may be captured
  /// runs on `stream`, after the work on the main one.
  void Run(Device device, std::span<Work* const> sequence, Trace* trace, bool may_capture = true,
           Communicator* ranks = nullptr, Stream stream = kMainStream);

  /// How many runs were one launch of a CUDA graph.
  int64_t graph_launches() const { return graph_launches_; }

 private:
  struct Seen {
    Fingerprint fingerprint;
    /// How many exchanges with other ranks it holds.
    int exchanges = 0;
    uint64_t serial = Fingerprint::NewSerial();
    /// By the digest of all ranks' serials, or under 0 if it holds no exchange.
    std::map<uint64_t, std::optional<CapturedWork>> graphs;
  };

  /// Where the graph of a repeated sequence is or belongs. Null if it must be launched directly.
  static std::optional<CapturedWork>* GraphOf(Seen& seen, Communicator* ranks);

  std::list<Seen> seen_;  // The most recent first.
  int64_t graph_launches_ = 0;
  StreamOrder order_;
};

}  // namespace caffe::core

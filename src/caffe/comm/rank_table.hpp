#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "caffe/base/open_file.hpp"

namespace caffe::core {

/// A process of this host, told apart from a later one with the same number.
struct ProcessId {
  enum class State { kRunning, kStopped, kGone };

  static ProcessId Of(int pid);

  /// A process in another PID namespace cannot be seen, and counts as running.
  State state() const;
  /// Sends SIGKILL, unless the process is gone, cannot be seen, or is this one.
  void Kill() const;

  int pid = 0;
  uint64_t started = 0;
  uint64_t space = 0;

  bool operator==(const ProcessId&) const = default;
};

/// Shared memory with a slot for each rank, in which the ranks of one host find and watch each
/// other. No training data goes through it. It is in /dev/shm, for its user alone, until all have
/// opened it.
class RankTable {
 public:
  static constexpr size_t kMostNoteBytes = 128;

  /// What a rank's watchdog publishes. A new table holds zeros.
  struct Status {
    std::atomic<uint32_t> heartbeat;
    std::atomic<bool> waiting, left;
    /// The code of the fault for which the rank has given up.
    std::atomic<int32_t> fault;
  };

  /// Opens the job's table, or makes it. Throws RankError.
  RankTable(const std::string& job, int size);
  RankTable(const RankTable&) = delete;
  RankTable& operator=(const RankTable&) = delete;
  ~RankTable() { Unlink(); }

  /// Records that the process `pid` is `rank`. Throws RankError if another process is.
  void Register(int rank, int pid);
  /// Null until the rank has registered. A process of an earlier job of that name does not count.
  const ProcessId* process(int rank) const;
  Status& status(int rank) const { return slots_[rank].status; }

  /// Waits for every rank's note, and returns them end to end. All must have the same size. Throws
  /// RankError if one of them counts another number of ranks.
  std::string AllGather(int own_rank, const std::string& note);

  /// Removes the name. Processes that have the table open keep it.
  void Unlink();

 private:
  struct Slot {
    std::atomic<bool> registered;
    ProcessId process;
    int size;
    Status status;
    /// How many notes the rank has written. No rank gets more than one ahead of another, so two
    /// buffers, used in turn, are enough.
    std::atomic<uint64_t> rounds;
    std::array<std::array<char, kMostNoteBytes>, 2> notes;
  };

  /// Call it with the file locked.
  void ClearIfAbandoned();

  std::string name_;
  int size_;
  std::atomic<bool> linked_ = true;
  OpenFile file_;
  std::shared_ptr<Slot[]> slots_;
};

}  // namespace caffe::core

#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <string>
#include <string_view>

#include "caffe/comm/process_id.hpp"

namespace caffe::core {

/// Shared memory in which the ranks of one host find each other, and see how the others fare. No
/// training data goes through it. It is in /dev/shm, for its user alone, until all have opened it.
class Board {
 public:
  static constexpr size_t kNoteBytes = 128;
  enum Note { kGpu, kNcclId, kNotes };

  /// What a rank's watchdog shows. A new board holds zeros.
  struct Pulse {
    std::atomic<uint32_t> beat;
    std::atomic<bool> waiting, left;
    /// A Fault's code, once the rank has given up.
    std::atomic<int32_t> fault;
  };

  /// Opens the job's board, or makes it. Throws RankError.
  Board(const std::string& job, int size);
  Board(const Board&) = delete;
  Board& operator=(const Board&) = delete;
  ~Board() { Unlink(); }

  /// Says that the process `pid` is `rank`. Throws RankError if another that still runs is.
  void Seat(int rank, int pid);
  /// Null until the rank has a seat. One from an earlier job of the same name does not count.
  const ProcessId* process(int rank) const;
  Pulse& pulse(int rank) const { return seats_[rank].pulse; }

  void Post(int rank, Note note, std::string_view text);
  /// Waits for the note. Throws RankError if that rank counts another number of ranks.
  std::string Read(int rank, Note note) const;

  /// Removes the name. Those who have the board open keep it.
  void Unlink();

 private:
  struct Place {
    std::atomic<bool> taken;
    ProcessId process;
    int size;
    Pulse pulse;
    std::array<std::atomic<bool>, kNotes> posted;
    std::array<std::array<char, kNoteBytes>, kNotes> notes;
  };

  /// Call it with the file locked.
  void ClearIfAbandoned();

  std::string name_;
  int size_;
  std::atomic<bool> linked_ = true;
  std::shared_ptr<int> file_;
  std::shared_ptr<Place[]> seats_;
};

}  // namespace caffe::core

#pragma once

#include <memory>
#include <optional>

#include "caffe/comm/watchdog.hpp"

namespace caffe::core {

/// How ranks first find each other, through MPI or their host's Board, and the Watchdog that looks
/// after them from then on.
class Meeting {
 public:
  /// Uses MPI if `need_mpi`, or if the place names no job. Throws RankError if it cannot.
  Meeting(const RankPlace& place, bool need_mpi);

  /// Null without MPI.
  Mpi* mpi() { return mpi_.get(); }
  Watchdog& watchdog() { return watchdog_; }

  /// Whether the next two reach all ranks. If not, NCCL has to find those of other hosts itself.
  bool reaches_all() const { return mpi_ != nullptr || place_.one_host(); }
  /// Every rank's note, padded with zeros.
  std::vector<std::string> Gather(Board::Note note, const std::string& text);
  /// That of rank 0.
  std::string Broadcast(Board::Note note, const std::string& text);

  /// For when all ranks are known to have met.
  void Close() { board_->Unlink(); }

 private:
  RankPlace place_;
  std::unique_ptr<Mpi> mpi_;
  std::optional<Board> board_;
  Watchdog watchdog_;
};

}  // namespace caffe::core

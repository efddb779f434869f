#pragma once

#include <memory>
#include <optional>

#include "caffe/comm/tcp_links.hpp"
#include "caffe/comm/watchdog.hpp"

namespace caffe::core {

/// How ranks find each other and exchange a few bytes without NCCL: through MPI, their host's
/// RankTable or TCP. It also holds the Watchdog that looks after them from then on.
class Rendezvous {
 public:
  /// Uses MPI if `need_mpi`, or if the place names no job. Throws RankError if the ranks cannot
  /// meet.
  Rendezvous(const RankPlace& place, bool need_mpi);

  /// Each is null unless the ranks have met through it.
  Mpi* mpi() { return mpi_.get(); }
  TcpLinks* tcp() { return tcp_.get(); }
  Watchdog& watchdog() { return watchdog_; }

  /// Every rank's value, by rank. Call it during one of the watchdog's waits.
  template <typename T>
  std::vector<T> AllGather(const T& value) {
    static_assert(std::is_trivially_copyable_v<T> && sizeof(T) <= RankTable::kMostNoteBytes);
    const std::string all = AllGatherBytes({reinterpret_cast<const char*>(&value), sizeof(T)});
    std::vector<T> values(place_.size);
    all.copy(reinterpret_cast<char*>(values.data()), all.size());
    return values;
  }

  /// For when all ranks are known to have met.
  void UnlinkTable() { table_->Unlink(); }

 private:
  std::string AllGatherBytes(const std::string& note);

  RankPlace place_;
  std::unique_ptr<Mpi> mpi_;
  std::unique_ptr<TcpLinks> tcp_;
  std::optional<RankTable> table_;
  Watchdog watchdog_;
};

}  // namespace caffe::core

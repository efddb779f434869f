#pragma once

#include <atomic>
#include <optional>
#include <thread>
#include <vector>

#include "caffe/base/scope_guards.hpp"
#include "caffe/comm/mpi.hpp"
#include "caffe/comm/place.hpp"
#include "caffe/comm/rank_table.hpp"

namespace caffe::core {

/// A thread that ends the process, naming the rank at fault, when a wait for the other ranks cannot
/// end: one of them is gone, or the time-out has passed. A rank that hangs or is stopped holds up
/// all the others, so it is the one that is not waiting.
///
/// It sees the ranks of this host in their RankTable, and hears from the rest over MPI if there is
/// one.
class Watchdog {
 public:
  explicit Watchdog(const RankPlace& place);
  ~Watchdog();

  /// Gives it a source of news about the ranks, which must outlive it.
  void Use(RankTable& table) { table_ = &table; }
  void Use(Mpi& mpi) { mpi_ = &mpi; }
  /// A second counter that ends waits, which a GPU writes.
  void Use(const volatile uint64_t& ended_on_gpu) { ended_on_gpu_ = &ended_on_gpu; }

  /// Returns the number of the wait. It lasts until a counter has reached that.
  uint64_t BeginWait() { return ++begun_; }
  void EndWait(uint64_t number) { ended_ = number; }
  /// Calls `wait` between BeginWait and EndWait.
  template <typename Call>
  void During(Call wait) {
    const ScopeExit end([this, number = BeginWait()] { EndWait(number); });
    wait();
  }

 private:
  enum class Cause { kNone, kExited, kLeft, kStopped, kLate, kSilent, kCauses };
  struct Fault {
    int rank;
    Cause cause;

    int32_t code() const { return rank * int{kCodes} + static_cast<int>(cause); }
    static Fault Of(int32_t code) { return {code / kCodes, static_cast<Cause>(code % kCodes)}; }
    static constexpr int kCodes = static_cast<int>(Cause::kCauses);
  };
  /// Times are on the watchdog's own clock, which stands still while the process is stopped.
  struct Peer {
    uint32_t heartbeat = 0;
    std::optional<double> waited_at, gone_at;
  };

  void Run(const std::stop_token& stop);
  void Tick();
  std::optional<Fault> CheckMessages();
  std::optional<Fault> CheckTable(RankTable& table);
  [[noreturn]] void TimeOut();
  std::string Describe(const Fault& fault) const;
  [[noreturn]] void GiveUp(const std::vector<Fault>& faults, const std::string& reason);

  int rank_;
  bool one_host_;
  double timeout_;
  std::atomic<RankTable*> table_ = nullptr;
  std::atomic<Mpi*> mpi_ = nullptr;
  std::atomic<uint64_t> begun_ = 0, ended_ = 0;
  std::atomic<const volatile uint64_t*> ended_on_gpu_ = nullptr;

  double now_ = 0, stalled_at_ = 0, sent_at_ = 0;
  uint64_t last_ended_ = 0;
  std::vector<Peer> peers_;
  std::jthread thread_;
};

}  // namespace caffe::core

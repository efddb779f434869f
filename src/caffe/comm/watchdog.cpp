#include "caffe/comm/watchdog.hpp"

#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <utility>

#include "caffe/base/log.hpp"
#include "caffe/base/text.hpp"
#include "caffe/error.hpp"

namespace caffe::core {

constexpr std::chrono::milliseconds kWatchdogTick(50);
// A rank may go as soon as its part of the last exchange is done, a little before the others'.
constexpr double kSecondsAfterExit = 0.5;
constexpr double kSecondsAfterLeaving = 5;

Watchdog::Watchdog(const RankPlace& place)
    : rank_(place.rank),
      one_host_(place.one_host()),
      timeout_(place.timeout),
      peers_(place.size),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

Watchdog::~Watchdog() {
  thread_.request_stop();
  thread_.join();
  if (RankTable* table = table_) {
    table->status(rank_).waiting = false;
    table->status(rank_).left = true;
  }
}

void Watchdog::Run(const std::stop_token& stop) {
  using Clock = std::chrono::steady_clock;
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any alarm;
  for (Clock::time_point last = Clock::now();
       !alarm.wait_for(lock, stop, kWatchdogTick, [&] { return stop.stop_requested(); });) {
    const Clock::time_point before = std::exchange(last, Clock::now());
    const std::chrono::duration<double> passed = last - before;
    // A long gap means that the job was suspended, which is no rank's fault.
    now_ += std::min(passed.count(), 0.25);
    Tick();
  }
}

void Watchdog::Tick() {
  const volatile uint64_t* on_gpu = ended_on_gpu_;
  const uint64_t ended = std::max<uint64_t>(ended_, on_gpu != nullptr ? *on_gpu : 0);
  const bool waiting = ended < begun_;
  if (std::exchange(last_ended_, ended) != ended || !waiting) stalled_at_ = now_;
  RankTable* table = table_;
  if (table != nullptr) {
    table->status(rank_).waiting = waiting;
    ++table->status(rank_).heartbeat;
  }
  if (now_ == stalled_at_) return;

  std::optional<Fault> fault = CheckMessages();
  if (!fault && table != nullptr) fault = CheckTable(*table);
  if (fault) GiveUp({*fault}, Describe(*fault));
  if (now_ - stalled_at_ >= timeout_) TimeOut();
}

std::optional<Watchdog::Fault> Watchdog::CheckMessages() {
  Mpi* mpi = mpi_;
  if (mpi == nullptr) return std::nullopt;
  // A rank says that it waits only once the wait is long, since that opens a connection between
  // every two ranks.
  if (now_ - stalled_at_ >= timeout_ / 2 && now_ - sent_at_ >= timeout_ / 8) {
    mpi->SendToOthers(0);
    sent_at_ = now_;
  }
  while (const std::optional<Mpi::Message> message = mpi->TryReceive()) {
    if (message->word != 0) return Fault::Of(message->word);
    peers_[message->sender].waited_at = now_;
  }
  return std::nullopt;
}

std::optional<Watchdog::Fault> Watchdog::CheckTable(RankTable& table) {
  std::optional<Fault> gone;
  for (int rank = 0; rank < std::ssize(peers_); ++rank) {
    const ProcessId* process = table.process(rank);
    if (rank == rank_ || process == nullptr) continue;
    const bool exited = process->state() == ProcessId::State::kGone;
    const RankTable::Status& status = table.status(rank);
    // A rank that has given up is gone too, but is not the cause.
    if (status.fault != 0) return Fault::Of(status.fault);
    Peer& peer = peers_[rank];
    const uint32_t heartbeat = status.heartbeat;
    if (std::exchange(peer.heartbeat, heartbeat) != heartbeat && status.waiting)
      peer.waited_at = now_;
    if (!exited && !status.left) continue;
    peer.gone_at = std::max(peer.gone_at.value_or(now_), stalled_at_);
    if (!gone && now_ - *peer.gone_at >= (exited ? kSecondsAfterExit : kSecondsAfterLeaving)) {
      gone = {rank, exited ? Cause::kExited : Cause::kLeft};
    }
  }
  return gone;
}

void Watchdog::TimeOut() {
  const RankTable* table = table_;
  std::vector<Fault> faults;
  std::vector<int> unseen;
  for (int rank = 0; rank < std::ssize(peers_); ++rank) {
    if (rank == rank_) continue;
    const ProcessId* process = table != nullptr ? table->process(rank) : nullptr;
    if (process != nullptr && process->state() == ProcessId::State::kStopped) {
      faults.push_back({rank, Cause::kStopped});
    } else if (peers_[rank].waited_at && now_ - *peers_[rank].waited_at < timeout_ / 2) {
      continue;
    } else if (process != nullptr) {
      faults.push_back({rank, Cause::kLate});
    } else if (mpi_ != nullptr || (table != nullptr && one_host_)) {
      faults.push_back({rank, Cause::kSilent});
    } else {
      unseen.push_back(rank);
    }
  }
  if (faults.empty() && unseen.size() == 1) faults.push_back({unseen[0], Cause::kSilent});

  std::string reason = Joined(faults, "; ", [this](const Fault& each) { return Describe(each); });
  if (faults.empty() && unseen.empty()) {
    reason = Text("all ranks have waited ", timeout_, " s, so the network or a GPU is stuck, or ",
                  "the ranks do not make the same calls");
  } else if (faults.empty()) {
    reason = Text("one of ranks ", Joined(unseen, ", "), " has not answered for ", timeout_,
                  " s; the others of its host name it");
  }
  GiveUp(faults, reason);
}

std::string Watchdog::Describe(const Fault& fault) const {
  const RankTable* table = table_;
  const ProcessId* process = table != nullptr ? table->process(fault.rank) : nullptr;
  const std::string who =
      Text("rank ", fault.rank, process != nullptr ? Text(" (process ", process->pid, ")") : "");
  if (fault.cause == Cause::kExited) return who + " has died or exited";
  if (fault.cause == Cause::kLeft) return who + " has left the job";
  const char* what = fault.cause == Cause::kStopped ? " has been stopped by a signal"
                     : fault.cause == Cause::kLate  ? " hangs or is busy"
                                                    : " does not answer";
  return Text(who, what, ", and the time-out of ", timeout_, " s (CAFFE_RANK_TIMEOUT) has passed");
}

void Watchdog::GiveUp(const std::vector<Fault>& faults, const std::string& reason) {
  LOG(ERROR) << "Rank " << rank_ << " gives up: " << reason;
  google::FlushLogFiles(google::GLOG_INFO);
  RankTable* table = table_;
  Mpi* mpi = mpi_;
  if (!faults.empty()) {
    if (table != nullptr) table->status(rank_).fault = faults[0].code();
    if (mpi != nullptr) mpi->SendToOthers(faults[0].code());
  }
  // A launcher may kill the others once one has gone, so they get time to hear of it.
  for (int tick = 0; tick < 6; ++tick) {
    if (table != nullptr) ++table->status(rank_).heartbeat;
    if (mpi != nullptr) mpi->TryReceive();
    std::this_thread::sleep_for(kWatchdogTick);
  }
  if (table != nullptr) {
    for (const Fault& fault : faults) {
      const ProcessId* process = table->process(fault.rank);
      if (process != nullptr && fault.cause != Cause::kLeft) process->Kill();
    }
    table->Unlink();
  }
  _exit(1);
}

}  // namespace caffe::core

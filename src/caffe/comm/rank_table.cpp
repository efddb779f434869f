#include "caffe/comm/rank_table.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <fstream>
#include <optional>
#include <thread>

#include "caffe/base/scope_guards.hpp"
#include "caffe/error.hpp"

namespace caffe::core {
namespace {

struct ProcStat {
  char state = 0;
  uint64_t started = 0;
};

/// See proc_pid_stat(5). The name in brackets, field 2, may hold anything.
std::optional<ProcStat> ReadProcStat(int pid) {
  std::string line;
  std::getline(std::ifstream(Text("/proc/", pid, "/stat")), line, '\0');
  const size_t name_end = line.rfind(')');
  if (name_end == std::string::npos) return std::nullopt;
  constexpr int kStartTimeField = 22;
  std::istringstream fields(line.substr(name_end + 1));
  ProcStat stat;
  fields >> stat.state;
  for (int field = 4; field < kStartTimeField; ++field) fields >> line;
  fields >> stat.started;
  return stat;
}

/// 0 without /proc.
uint64_t OwnPidSpace() {
  struct stat space = {};
  return stat("/proc/self/ns/pid", &space) == 0 ? space.st_ino : 0;
}

bool IsVisible(const ProcessId& process) {
  return process.space != 0 && process.space == OwnPidSpace();
}

}  // namespace

ProcessId ProcessId::Of(int pid) {
  return {pid, ReadProcStat(pid).value_or(ProcStat()).started, OwnPidSpace()};
}

ProcessId::State ProcessId::state() const {
  if (!IsVisible(*this)) return State::kRunning;
  const std::optional<ProcStat> stat = ReadProcStat(pid);
  // A read also fails when this process has no file descriptor left.
  if (!stat) return kill(pid, 0) == 0 ? State::kRunning : State::kGone;
  if (stat->started != started || stat->state == 'Z' || stat->state == 'X') return State::kGone;
  return stat->state == 'T' || stat->state == 't' ? State::kStopped : State::kRunning;
}

void ProcessId::Kill() const {
  if (pid > 0 && pid != getpid() && IsVisible(*this) && state() != State::kGone) kill(pid, SIGKILL);
}

static auto LockTable(const OpenFile& file) {
  flock(file.fd(), LOCK_EX);
  return ScopeExit([&file] { flock(file.fd(), LOCK_UN); });
}

RankTable::RankTable(const std::string& job, int size)
    : name_(Text("/doppio-", geteuid(), '-', std::hex, std::hash<std::string>()(job))),
      size_(size),
      file_(shm_open(name_.c_str(), O_RDWR | O_CREAT, S_IRUSR | S_IWUSR)) {
  const auto refuse = [&](int code) {
    throw RankError("the ranks of a host meet in /dev/shm", name_, ": ", std::strerror(code));
  };
  const int file = file_.fd();
  if (file < 0) refuse(errno);
  struct stat status = {};
  if (fstat(file, &status) != 0 || status.st_uid != geteuid()) refuse(EPERM);

  const auto lock = LockTable(file_);
  const size_t bytes = size * sizeof(Slot);
  if (const int code = posix_fallocate(file, 0, static_cast<off_t>(bytes)); code != 0) refuse(code);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) refuse(errno);
  slots_ = {static_cast<Slot*>(memory), [bytes](Slot* slots) { munmap(slots, bytes); }};
  ClearIfAbandoned();
}

void RankTable::ClearIfAbandoned() {
  for (int rank = 0; rank < size_; ++rank) {
    if (process(rank) != nullptr && process(rank)->state() != ProcessId::State::kGone) return;
  }
  std::memset(static_cast<void*>(slots_.get()), 0, size_ * sizeof(Slot));
}

void RankTable::Register(int rank, int pid) {
  const auto lock = LockTable(file_);
  Slot& slot = slots_[rank];
  const ProcessId newcomer = ProcessId::Of(pid);
  if (slot.registered && slot.process.pid == pid) return;
  if (slot.registered) {
    throw RankError("processes ", slot.process.pid, " and ", pid, " are both rank ", rank,
                    "; each needs a rank of its own");
  }
  slot.process = newcomer;
  slot.size = size_;
  slot.registered = true;
}

const ProcessId* RankTable::process(int rank) const {
  return slots_[rank].registered ? &slots_[rank].process : nullptr;
}

std::string RankTable::AllGather(int own_rank, const std::string& note) {
  const uint64_t round = slots_[own_rank].rounds + 1;
  std::ranges::copy(note, slots_[own_rank].notes[round % 2].begin());
  slots_[own_rank].rounds = round;
  std::string all;
  for (int rank = 0; rank < size_; ++rank) {
    const Slot& slot = slots_[rank];
    // Ranks that train arrive close together, so this sleeps only once a rank is plainly late.
    for (int64_t polls = 0; slot.rounds < round; ++polls) {
      polls < 200 ? std::this_thread::yield()
                  : std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    if (slot.size != size_) {
      throw RankError("rank ", rank, " counts ", slot.size, " ranks, but this one counts ", size_);
    }
    all.append(slot.notes[round % 2].data(), note.size());
  }
  return all;
}

void RankTable::Unlink() {
  if (linked_.exchange(false)) shm_unlink(name_.c_str());
}

}  // namespace caffe::core

#include "caffe/comm/process_id.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <optional>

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

}  // namespace caffe::core

#include "caffe/comm/rank_processes.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstring>
#include <thread>
#include <utility>

#include "caffe/base/scope_guards.hpp"
#include "caffe/device/cpus.hpp"
#include "caffe/error.hpp"

namespace caffe::core {
namespace {

std::vector<char*> NullTerminated(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> EnvironmentWith(std::vector<std::string> settings) {
  const auto changed = static_cast<std::ptrdiff_t>(settings.size());
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view name(*entry, std::strcspn(*entry, "=") + 1);
    const auto sets_it = [&](const std::string& setting) { return setting.starts_with(name); };
    if (std::none_of(settings.begin(), settings.begin() + changed, sets_it)) {
      settings.emplace_back(*entry);
    }
  }
  return settings;
}

std::string DescribeExit(int status) {
  if (WIFEXITED(status)) return Text("exited with status ", WEXITSTATUS(status));
  return Text("was ended by signal ", WTERMSIG(status), " (", strsignal(WTERMSIG(status)), ")");
}

}  // namespace

RankProcesses::RankProcesses(const Command& command, int first, int count, const RankPlace& host)
    : job_(NewJobName()), table_(job_, host.size * count) {
  Command own = command;
  own.environment.insert(own.environment.end(),
                         {Text("CAFFE_JOB=", job_), Text("CAFFE_RANKS=", host.size * count),
                          Text("CAFFE_LOCAL_RANKS=", count)});
  UnbindThread();  // The ranks inherit its mask.
  if (first > 0) table_.Register(0, getpid());
  try {
    for (int local = first; local < count; ++local) Start(own, host.rank * count + local);
  } catch (...) {
    KillAll();
    throw;
  }
}

RankProcesses::~RankProcesses() { KillAll(); }

void RankProcesses::Start(Command command, int rank) {
  command.environment.push_back(Text("CAFFE_RANK=", rank));
  std::vector<std::string> settings = EnvironmentWith(std::move(command.environment));
  const std::vector<char*> arguments = NullTerminated(command.arguments);
  const std::vector<char*> environment = NullTerminated(settings);

  const int pid = fork();
  if (pid < 0) throw RankError("cannot start rank ", rank, ": ", std::strerror(errno));
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    for (const int file : command.files) fcntl(file, F_SETFD, 0);
    execve(command.program.c_str(), arguments.data(), environment.data());
    constexpr int kCannotRun = 127;  // As in a shell.
    _exit(kCannotRun);
  }
  children_.push_back({rank, pid});
  // So that the others notice if it fails before it has met them.
  table_.Register(rank, pid);
}

void RankProcesses::KillAll() {
  for (const Child& child : children_) {
    if (child.pid != 0) kill(child.pid, SIGKILL);
  }
  for (Child& child : children_) {
    if (child.pid != 0) waitpid(std::exchange(child.pid, 0), nullptr, 0);
  }
}

void RankProcesses::Wait() {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::seconds kGrace(10);
  std::string failure;
  Clock::time_point deadline = Clock::time_point::max();
  while (std::ranges::any_of(children_, &Child::pid) && Clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    for (Child& child : children_) {
      int status = 0;
      if (child.pid == 0 || waitpid(child.pid, &status, WNOHANG) == 0) continue;
      child.pid = 0;
      // A rank that has given up is not the cause, and has already named the one that is.
      const bool gave_up = table_.status(child.rank).fault != 0;
      if (status != 0) deadline = std::min(deadline, Clock::now() + kGrace);
      if (status != 0 && failure.empty() && !gave_up) {
        failure = Text("rank ", child.rank, ' ', DescribeExit(status));
      }
    }
  }
  KillAll();
  if (deadline == Clock::time_point::max()) return;
  throw RankError("training has failed", failure.empty() ? "" : ": ", failure);
}

void RankProcesses::Supervise() {
  static std::atomic<int> first_rank;
  first_rank = children_.at(0).pid;
  const SignalScope relay({SIGINT, SIGTERM, SIGHUP}, [](int number) { kill(first_rank, number); });
  Wait();
}

}  // namespace caffe::core

#include "caffe/device/cpus.hpp"

#include <omp.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <vector>

#include "caffe/error.hpp"

namespace caffe::core {
namespace {

namespace fs = std::filesystem;

/// A `pid` of 0 means the calling thread.
cpu_set_t AffinityOf(int pid) {
  cpu_set_t cpus{};
  sched_getaffinity(pid, sizeof(cpus), &cpus);
  return cpus;
}

void SetAffinity(const cpu_set_t& cpus) { sched_setaffinity(0, sizeof(cpus), &cpus); }

int CountCpus(const cpu_set_t& cpus) { return CPU_COUNT(&cpus); }

/// The kernel cuts a request for every CPU down to the cpuset.
cpu_set_t Cpuset() {
  const cpu_set_t own = AffinityOf(0);
  cpu_set_t all;
  std::memset(&all, 0xff, sizeof(all));
  SetAffinity(all);
  all = AffinityOf(0);
  SetAffinity(own);
  return all;
}

/// The process's mask before OpenMP bound the main thread to its first place.
cpu_set_t CpusBeforeOpenMp() {
  if (omp_get_proc_bind() == omp_proc_bind_false || omp_get_num_places() == 0) return AffinityOf(0);
  // OpenMP tells only how many CPUs that mask had, and its places may leave some out.
  if (const cpu_set_t all = Cpuset(); CountCpus(all) == omp_get_num_procs()) return all;
  cpu_set_t cpus{};
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> members(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, members.data());
    for (const int cpu : members) CPU_SET(cpu, &cpus);
  }
  return cpus;
}

bool AreOneCore(const cpu_set_t& cpus) {
  int first = -1;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &cpus)) continue;
    int sibling = cpu;  // The lowest-numbered hardware thread of its core.
    std::ifstream(Text("/sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list")) >>
        sibling;
    if (first >= 0 && sibling != first) return false;
    first = sibling;
  }
  return true;
}

/// Open MPI makes each rank the leader of a process group, so this sees past wrapper scripts.
cpu_set_t CpusOfMpirun() {
  std::ifstream status(Text("/proc/", getpgrp(), "/status"));
  int parent = 0;
  for (std::string key; status >> key && key != "PPid:";) std::getline(status, key);
  status >> parent;
  return AffinityOf(parent);
}

cpu_set_t UnboundCpus() {
  cpu_set_t cpus = CpusBeforeOpenMp();
  if (std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr && AreOneCore(cpus)) {
    const cpu_set_t launchers = CpusOfMpirun();
    CPU_OR(&cpus, &cpus, &launchers);
  }
  return cpus;
}

/// The quota of one cgroup in CPUs, or infinity. Version 2 has the time and its period in one file.
double QuotaOfGroup(const fs::path& group) {
  double time = 0;
  double period = 0;
  std::ifstream(group / "cpu.max") >> time >> period;
  std::ifstream(group / "cpu.cfs_quota_us") >> time;
  std::ifstream(group / "cpu.cfs_period_us") >> period;
  return time > 0 && period > 0 ? time / period : INFINITY;
}

}  // namespace

std::optional<int> CpuQuota(const fs::path& root) {
  double quota = INFINITY;
  // Each line is "ID:CONTROLLERS:PATH", and version 2's has no controllers. See cgroups(7).
  std::ifstream lines(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(lines, id, ':') &&
                                          std::getline(lines, controllers, ':') &&
                                          std::getline(lines, path);) {
    if (!controllers.empty() && Text(',', controllers, ',').find(",cpu,") == std::string::npos) {
      continue;
    }
    // A container may have its own cgroup mounted as the top one, so every level is read.
    fs::path group = root / "sys/fs/cgroup" / (controllers.empty() ? "" : "cpu");
    quota = std::min(quota, QuotaOfGroup(group));
    for (const fs::path& level : fs::path(path).relative_path()) {
      quota = std::min(quota, QuotaOfGroup(group /= level));
    }
  }
  if (quota > CPU_SETSIZE) return std::nullopt;
  return std::max(static_cast<int>(std::ceil(quota)), 1);
}

int CpusPerRank(int ranks) {
  const int shared = std::min(CountCpus(Cpuset()), CpuQuota().value_or(CPU_SETSIZE));
  return std::max(std::min(shared / std::max(ranks, 1), CountCpus(UnboundCpus())), 1);
}

void UnbindThread() {
  const cpu_set_t own = AffinityOf(0);
  if (const cpu_set_t cpus = UnboundCpus(); !CPU_EQUAL(&cpus, &own)) SetAffinity(cpus);
}

}  // namespace caffe::core

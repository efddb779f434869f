// The CPUs that this process may use, as its affinity mask, cpuset and cgroup quota limit them.
#pragma once

#include <filesystem>
#include <optional>

namespace caffe::core {

/// How many CPUs' worth of time the process's cgroup and those above it allow, rounded up. Nothing
/// if they set no quota. `root` holds the `proc` and `sys` folders.
std::optional<int> CpuQuota(const std::filesystem::path& root = "/");

/// How many threads one of `ranks` processes on this host can keep busy: its share of the cpuset
/// and of the quota, within the CPUs that a thread has after UnbindThread. At least 1.
int CpusPerRank(int ranks);

/// Lets the calling thread, and the threads and processes that it starts, use all the CPUs that the
/// process was given. They would otherwise inherit a single core: OMP_PROC_BIND and OMP_PLACES bind
/// the main thread to one, and mpirun binds each rank to one. Wider masks, and those of taskset or
/// a scheduler, are kept.
void UnbindThread();

}  // namespace caffe::core

// Makes OpenMP's threads share a host well. Loading the library also makes them safe to fork.
#pragma once

namespace caffe::core {

/// Lowers the calling thread's team size to the CPUs that its mask and its cgroup's quota allow,
/// unless OMP_NUM_THREADS or the program has chosen a size.
void FitTeamToCpus();

/// Call it between CPU kernels. While other work competes for this thread's CPU, it makes OpenMP's
/// threads sleep at barriers. They spin there otherwise, which is faster for a job that is alone,
/// but takes the CPU from the very thread that they wait for. Team sizes, and so results, stay.
void AdaptSpinning();

}  // namespace caffe::core

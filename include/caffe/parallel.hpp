// Data-parallel training. docs/guides/multi-gpu.md describes it.
#pragma once

#include "caffe/params.hpp"
#include "caffe/solver.hpp"

namespace boost {
class barrier;
}

namespace caffe {

/// If mpirun, srun or torchrun started this process, sets the thread's solver_rank and solver_count
/// and returns true. Given `gpus`, it also selects GPU mode, and the one at this rank's place among
/// those of its host. Call it before making the solver.
bool UseLauncherRank(const vector<int>& gpus = {});

/// Makes a solver one of Caffe::solver_count() ranks that average their gradients: over NCCL in GPU
/// mode, and over MPI in CPU mode. Either call Run, or in each rank call Broadcast, pass this to
/// the solver's add_callback, and then Step or Solve.
///
/// If another rank dies, or keeps this one waiting beyond the time-out, the process logs which one
/// and exits with status 1: a thread that waits for a GPU cannot be made to throw.
///
/// The exchange does not use the arrays of GPUParams, so they are made only if you ask for them.
template <typename Dtype>
class NCCL : public GPUParams<Dtype>, public Solver<Dtype>::Callback, public Net<Dtype>::Callback {
 public:
  /// For Run, or for ranks that a launcher started, which meet at the first use.
  explicit NCCL(shared_ptr<Solver<Dtype>> solver);
  /// Waits for the ranks of this host that were given the same `uid`. Throws RankError if their
  /// solvers or nets differ.
  NCCL(shared_ptr<Solver<Dtype>> solver, const string& uid);
  /// Removes itself from the callbacks of the solver and its net.
  ~NCCL() override;

  /// Names a new job. It starts neither CUDA nor a thread, so the caller may fork afterwards.
  static string new_uid();

  /// Overrides CAFFE_RANK_TIMEOUT, if the ranks have not met yet.
  void set_timeout(double seconds) { timeout_ = seconds; }

  /// Gives every rank the weights, history and iteration of rank 0, and its own part of a state
  /// that rank 0 has restored.
  void Broadcast();

  /// Solves on `gpus`, from the state in the file `restore` unless that is null. The solver is rank
  /// 0, and must have been made on gpus[0] after Caffe::set_solver_count(gpus.size()). Each other
  /// rank is a new process of this program, which runs its static initialisers but not its main.
  /// Under a launcher, this process is just its own rank.
  void Run(const vector<int>& gpus, const char* restore = nullptr);

  /// Joins ranks that are threads of this process, each on a GPU of its own, in the order of
  /// `ranks`. They need no barrier; it is only kept for the caller.
  static void InitSingleProcess(vector<NCCL*>* ranks);
  boost::barrier* barrier() { return barrier_; }
  void set_barrier(boost::barrier* barrier) { barrier_ = barrier; }

  bool needs_each_layer() const override { return false; }

 protected:
  void on_start() override {}
  /// Each leaves the mean of the ranks' gradients in the diffs; `run` does so for layer 0.
  void on_gradients_ready() override;
  void run(int layer) override;
  /// Meets the other ranks, if that is still to do.
  core::Replica* replica() override;

 private:
  void Join(const string& uid);

  shared_ptr<Solver<Dtype>> solver_;
  int rank_ = Caffe::solver_rank();
  int count_ = Caffe::solver_count();
  /// -1 for the CPU.
  int gpu_ = -1;
  /// 0 for the default.
  double timeout_ = 0;
  std::unique_ptr<core::Replica> replica_;
  boost::barrier* barrier_ = nullptr;

  DISABLE_COPY_AND_ASSIGN(NCCL);
};

CAFFE_EXTERN_CLASS(NCCL);

}  // namespace caffe

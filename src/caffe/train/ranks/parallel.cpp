#include "caffe/parallel.hpp"

#include <future>

#include "caffe/format/proto/text_format.hpp"
#include "caffe/sgd_solvers.hpp"
#include "caffe/train/ranks/job.hpp"
#include "caffe/train/ranks/replica.hpp"

namespace caffe {
namespace {

/// All that ranks must agree on, a line for each setting. A line with "# " begins a part.
template <typename Dtype>
string DescribeTraining(const Solver<Dtype>& solver, SolverParameter param) {
  // What may differ, and what is described below by its effect.
  for (const char* name :
       {"device_id", "solver_mode", "snapshot_prefix", "weights", "reinit_mismatched",
        "random_seed", "type", "precision", "net", "net_param", "train_net", "train_net_param",
        "test_net", "test_net_param", "train_state", "test_state"}) {
    SolverParameter::GetReflection()->ClearField(
        &param, SolverParameter::descriptor()->FindFieldByName(name));
  }
  std::ostringstream text;
  text << "# the solver\ntype: " << solver.type() << "\nclass: " << typeid(solver).name()
       << "\nrandom_seed: " << solver.param().random_seed()
       << "\nprecision: " << PrecisionName(solver.net()->precision()) << '\n'
       << core::PrintTextMessage(param);
  const auto describe = [&](const Net<Dtype>& net, const string& title) {
    text << "# " << title << '\n';
    for (const auto& layer : net.layers()) {
      LayerParameter definition = layer->layer_param();
      definition.clear_blobs();
      text << "# layer \"" << definition.name() << "\" of " << title << '\n'
           << core::PrintTextMessage(definition);
      for (const auto& blob : layer->blobs()) text << "weights: " << blob->shape_string() << '\n';
    }
  };
  describe(*solver.net(), "the training net");
  for (size_t i = 0; i < solver.test_nets().size(); ++i) {
    describe(*solver.test_nets()[i], Text("test net ", i));
  }
  return text.str();
}

core::RankPlace FindPlace(const string& uid, int rank, int count, bool on_gpu) {
  if (rank < 0 || rank >= count) {
    throw RankError("solver_rank is ", rank, " but solver_count is ", count,
                    "; ranks are counted from 0");
  }
  const std::optional<core::RankPlace> launched = core::PlaceFromLauncher();
  const bool fits = launched && launched->rank == rank && launched->size == count;
  // A uid reaches only the GPUs of one host, so a launcher that fits does the rest.
  if (fits && (uid.empty() || !on_gpu || !launched->one_host())) return *launched;
  if (!uid.empty()) return core::PlaceOnThisHost(uid, rank, count);
  if (launched) {
    throw RankError("this process was started as rank ", launched->rank, " of ", launched->size,
                    ", but its solver was made as rank ", rank, " of ", count,
                    "; call UseLauncherRank, or use_launcher_rank, first");
  }
  if (count == 1) return core::PlaceOnThisHost(core::NewJobName(), rank, count);
  throw RankError("these ", count, " ranks need a uid from new_uid, as no launcher started them");
}

/// The job of a rank that makes a solver like this one, and takes its state from rank 0.
template <typename Dtype>
core::TrainingJob JobLike(const Solver<Dtype>& solver, SolverParameter param,
                          const vector<int>& gpus, double timeout) {
  param.set_type(solver.type());
  param.set_precision(string(PrecisionName(solver.net()->precision())));
  param.clear_weights();
  core::TrainingJob job;
  job.set_solver(param.SerializeAsString());
  job.set_in_double(std::is_same_v<Dtype, double>);
  job.mutable_gpus()->Add(gpus.begin(), gpus.end());
  if (timeout > 0) job.set_rank_timeout(timeout);
  return job;
}

/// Ranks drift apart only through a fault, or a layer or callback that changes weights on its own.
template <typename Dtype>
void ReportAgreement(core::Replica& replica, const Net<Dtype>& net) {
  vector<BlobBase*> learned;
  for (size_t id = 0; id < net.learnable_params().size(); ++id) {
    if (net.params_lr()[id] != 0) learned.push_back(net.learnable_params()[id]);
  }
  const vector<int> differing = replica.RanksThatDiffer(learned);
  if (replica.ranks().rank() != 0) return;
  LOG_IF(INFO, differing.empty()) << "The learned weights of all ranks are identical.";
  for (const int rank : differing) {
    LOG(WARNING) << "The learned weights of rank " << rank << " differ from those of rank 0.";
  }
}

}  // namespace

bool UseLauncherRank(const vector<int>& gpus) {
  const std::optional<core::RankPlace> place = core::PlaceFromLauncher();
  if (!place) return false;
  Caffe::set_solver_rank(place->rank);
  Caffe::set_solver_count(place->size);
  Caffe::set_multiprocess(true);
  if (!gpus.empty()) {
    Caffe::SetDevice(core::ChooseGpu(*place, gpus));
    Caffe::set_mode(Caffe::GPU);
  }
  return true;
}

template <typename Dtype>
NCCL<Dtype>::NCCL(shared_ptr<Solver<Dtype>> solver)
    : GPUParams<Dtype>(solver ? solver
                              : throw RankError("NCCL needs a solver, but got a null pointer")),
      solver_(std::move(solver)),
      gpu_(Caffe::mode() == Caffe::GPU ? core::CurrentGpu() : -1) {}

template <typename Dtype>
NCCL<Dtype>::NCCL(shared_ptr<Solver<Dtype>> solver, const string& uid) : NCCL(std::move(solver)) {
  Join(uid);
}

template <typename Dtype>
NCCL<Dtype>::~NCCL() {
  solver_->remove_callback(this);
  solver_->net()->remove_callback(this);
}

template <typename Dtype>
string NCCL<Dtype>::new_uid() {
  return core::NewJobName();
}

template <typename Dtype>
void NCCL<Dtype>::Join(const string& uid) {
  core::RankPlace place = FindPlace(uid, rank_, count_, gpu_ >= 0);
  if (timeout_ > 0) place.timeout = timeout_;
  if (gpu_ >= 0) core::SelectGpu(gpu_);
  replica_ = std::make_unique<core::Replica>(
      core::Communicator::Join(place, gpu_ >= 0 ? core::Device::kGpu : core::Device::kCpu),
      *solver_->net(), solver_->param(), DescribeTraining(*solver_, solver_->ConfiguredParam()));
}

template <typename Dtype>
core::Replica* NCCL<Dtype>::replica() {
  if (!replica_) Join("");
  if (const bool on_gpu = Caffe::mode() == Caffe::GPU; on_gpu != (gpu_ >= 0)) {
    throw RankError("the ranks met in ", on_gpu ? "CPU" : "GPU", " mode, and must stay in it");
  }
  return replica_.get();
}

template <typename Dtype>
void NCCL<Dtype>::InitSingleProcess(vector<NCCL*>* ranks) {
  const string uid = new_uid();
  vector<std::future<void>> joined;
  joined.reserve(ranks->size());
  std::set<int> gpus;
  for (const NCCL* each : *ranks) {
    if (each->gpu_ >= 0 && gpus.insert(each->gpu_).second) continue;
    throw RankError("ranks that are threads of one process each need a GPU of their own");
  }
  for (int rank = 0; rank < std::ssize(*ranks); ++rank) {
    NCCL& each = *(*ranks)[rank];
    each.rank_ = rank;
    each.count_ = static_cast<int>(ranks->size());
    joined.push_back(std::async(
        std::launch::async, [&, precision = Caffe::precision(), policy = Caffe::kernel_policy()] {
          Caffe::set_precision(precision);
          Caffe::set_kernel_policy(policy);
          each.Join(uid);
        }));
  }
  for (std::future<void>& each : joined) each.get();
}

template <typename Dtype>
void NCCL<Dtype>::Broadcast() {
  core::Replica& own = *replica();
  const Blobs<Dtype>& weights = solver_->net()->learnable_params();
  vector<BlobBase*> blobs(weights.begin(), weights.end());
  if (const auto* with_history = dynamic_cast<const SGDSolver<Dtype>*>(solver_.get())) {
    for (const auto& blob : with_history->history()) blobs.push_back(blob.get());
  }
  own.Broadcast(blobs);
  const bool root = own.ranks().rank() == 0;
  SolverState progress = root ? solver_->ProgressForRanks() : SolverState();
  if (!progress.ParseFromString(own.ranks().BroadcastText(progress.SerializeAsString()))) {
    throw RankError("rank 0's state has arrived damaged");
  }
  if (!root) solver_->RestoreProgress(progress);
}

template <typename Dtype>
void NCCL<Dtype>::on_gradients_ready() {
  replica()->AverageGradients();
}

template <typename Dtype>
void NCCL<Dtype>::run(int layer) {
  // A solver's own passes are averaged once for all of its `iter_size`.
  if (layer == 0 && !solver_->stepping_with_ranks()) replica()->AverageGradients();
}

template <typename Dtype>
void NCCL<Dtype>::Run(const vector<int>& gpus, const char* restore) {
  if (restore != nullptr && rank_ == 0) {
    LOG(INFO) << "Resuming from " << restore;
    solver_->Restore(restore);
  }
  const std::optional<core::RankPlace> launched = core::PlaceFromLauncher();
  std::unique_ptr<core::JobRanks> others;
  if (!replica_ && !gpus.empty() && (!launched || (launched->size == 1 && count_ > 1))) {
    if (rank_ != 0 || count_ != std::ssize(gpus) || gpu_ != gpus[0]) {
      throw RankError("to run on ", gpus.size(), " GPUs, make the solver in GPU mode after ",
                      "Caffe::SetDevice(", gpus[0], ") and Caffe::set_solver_count(", gpus.size(),
                      ")");
    }
    if (count_ > 1)
      others = core::SpawnRanks(JobLike(*solver_, solver_->ConfiguredParam(), gpus, timeout_));
    Join(others ? others->processes().job() : new_uid());
  }
  Broadcast();
  typename Solver<Dtype>::Callback* const self = this;
  if (std::ranges::count(solver_->callbacks(), self) == 0) solver_->add_callback(self);
  LOG_IF(INFO, rank_ == 0) << "Starting Optimization";
  solver_->Solve();
  ReportAgreement(*replica_, *solver_->net());
  if (!others) return;
  // The other ranks are done for good.
  solver_->remove_callback(self);
  replica_.reset();
  others->processes().Wait();
}

INSTANTIATE_CLASS(NCCL);

}  // namespace caffe
